"""The weights in the package."""

from importlib.resources import files

import pytest
import torch
from helpers import dotted, read_json, write

from pipeline import UsageError, load, main
from pipeline.results.checkpoint import PRETRAINED_DETECTOR, Checkpoint
from pipeline.tasks import Detection, Keypoints, Segmentation

PORTRAIT = files("matplotlib") / "mpl-data/sample_data/grace_hopper.jpg"


def test_with_no_data_and_no_weights_it_finds_a_person_and_deploys(tmp_path):
    assert PRETRAINED_DETECTOR.stat().st_size <= 3e6
    main(["--mode", "predict", "--source", str(PORTRAIT), "--output", str(tmp_path)])
    main(["--mode", "deploy", "--output", str(tmp_path)])
    for answer in (*read_json(tmp_path / "predict/predictions.json"), load(tmp_path / "deploy")(PORTRAIT)):
        x1, y1, x2, y2 = answer["boxes"][0]
        assert answer["labels"][0] == "person" and (x2 - x1) * (y2 - y1) > 512 * 600 / 2


def test_known_classes_keep_their_rows_and_new_ones_differ():
    model, packaged = (
        Detection.from_config("demo.yml", dotted({"CLASSES": list("0123")})).model,
        Checkpoint.load(PRETRAINED_DETECTOR),
    )
    model.load_pretrained("", ["Car", "widget", "gadget", "Traffic_Light"])
    rows, old = model.heads[0].out.weight, packaged.weights["heads.0.out.weight"].float()
    assert torch.equal(rows[[0, 4, 7]], old[[0, 4 + 2, 4 + 9]]) and not torch.equal(rows[5], rows[6])


def test_its_fp16_file_can_be_fine_tuned_like_any_checkpoint(detector, tmp_path):
    keys, data = dotted({"INPUT_SIZE": [64, 64], "MAX_STEPS": 1, "AFTER_TRAIN": False}), detector.pipe_cfg.DATA.ROOT
    task = Detection.from_config("voc.yml", keys, weights=PRETRAINED_DETECTOR, data=data, output=tmp_path)
    task.train()
    stem = Checkpoint.load(PRETRAINED_DETECTOR).weights["backbone.stem.0.weight"].float()
    assert torch.allclose(task.model.backbone.stem[0].weight, stem, atol=1e-2)


@pytest.mark.parametrize(
    ("keys", "pretrained", "optimizer"),
    [
        ({}, True, "muon"),
        ({"OPTIMIZER": "sgd"}, True, "sgd"),
        ({"PRETRAINED": False}, False, "adamw"),
        ({"MODEL__BACKBONE": "test_resnet"}, False, "adamw"),
    ],
)
def test_the_recipe_follows_the_start(keys, pretrained, optimizer):
    task = Detection.from_config("voc.yml", dotted(keys | {"CLASSES": ["a"]}), mode="test")
    train = task.model and task.pipe_cfg.TRAIN
    assert (pretrained, optimizer) == (train.PRETRAINED, train.OPTIMIZER)
    assert pretrained or (train.LEARNING_RATE, train.WEIGHT_DECAY) == (0.006, 0.3)


@pytest.mark.parametrize(
    ("config", "keys", "mosaic"),
    [("voc.yml", {}, 0.3), ("voc.yml", {"MOSAIC": 1}, 1), ("voc.yml", {"PRETRAINED": False}, 0.8), ("demo.yml", {}, 0)],
)
def test_fine_tuning_has_fewer_mosaics_unless_they_are_asked_for(config, keys, mosaic):
    task = Detection.from_config(config, dotted(keys | {"CLASSES": ["a"]}), mode="test")
    assert task.model and mosaic == task.cfg.PIPELINE.AUGMENT.MOSAIC


@pytest.mark.parametrize(
    ("keys", "floor", "ramp"),
    [
        ({}, 0.0015, 2),
        ({"LEARNING_RATE": 0.001}, 1e-5, 10),
        ({"LR_SCHEDULE": "plateau"}, 1e-5, 10),
        ({"EMA": False}, 1e-5, 10),
        ({"MIN_LR": 0.0}, 0.0, 10),
        ({"PRETRAINED": False}, 1e-5, 10),
    ],
)
def test_the_rate_stays_high_only_where_the_average_settles_it(keys, floor, ramp):
    task = Detection.from_config("voc.yml", dotted(keys | {"CLASSES": ["a"]}), mode="test")
    train = task.model and task.pipe_cfg.TRAIN
    assert (floor, ramp) == (train.MIN_LR, train.EMA_RAMP)


@pytest.mark.parametrize(("kind", "config"), [(Segmentation, "segment.yml"), (Keypoints, "pose.yml")])
def test_the_rate_falls_for_masks_and_keypoints(kind, config):
    task = kind.from_config(config, dotted({"CLASSES": ["a"]}), mode="latency")
    train = task.model and task.pipe_cfg.TRAIN
    assert (train.OPTIMIZER, train.MIN_LR) == ("muon", 1e-5)


def test_a_foreign_file_is_no_pretrained_detector():
    with pytest.raises(UsageError, match="not a pretrained detector"):
        Detection.from_config("demo.yml").model.load_pretrained(__file__)


MINE = """
from torch import nn
from pipeline.model.detection.detector import Detector

class Mine(Detector):
    pass

class Wider(Detector):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.backbone.stem[0] = nn.Conv2d(3, 16, 5, 2, 2, bias=False)
"""


def test_a_subclass_of_the_detector_keeps_its_weights_and_its_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "model/detection/mine.py", MINE).parents[2])
    keys = {"PIPELINE.DATA.CLASSES": ["person"], "PIPELINE.MODEL.SCRIPT": "mine"}
    ours = Detection.from_config("demo.yml", {"PIPELINE.DATA.CLASSES": ["person"]}, mode="test")
    ours.model.load_pretrained("")
    for name in ("Mine", "Wider"):
        task = Detection.from_config("demo.yml", keys | {"PIPELINE.MODEL.NAME": name}, mode="test")
        task.model.load_pretrained("")
        assert task.pipe_cfg.TRAIN == ours.pipe_cfg.TRAIN
        assert task.pipe_cfg.TRAIN.PRETRAINED and task.pipe_cfg.TRAIN.OPTIMIZER == "muon"
        assert torch.equal(task.model.pyramid.blend[0][0].weight, ours.model.pyramid.blend[0][0].weight)
