"""What a release promises: its files still open, and its names still exist. Never regenerate tests/v1's files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from easydict import EasyDict
from helpers import REPOSITORY, read_json

from pipeline import UsageError, load, read_image
from pipeline.deploy.infer import BundleError, Model, self_test
from pipeline.model.keypoints.pose import PoseDetector
from pipeline.model.segmentation.segmenter import Segmenter
from pipeline.runtime.service.store import Store

V1 = REPOSITORY / "tests/v1"
SAMPLES = ("masks", "keypoints", "tiles", "own_decoder")


def test_a_version_1_config_and_checkpoint_test_and_resume(toy_class, tmp_path):
    tested = toy_class.from_config(
        V1 / "config.yml", weights=V1 / "checkpoint.pth", output=tmp_path, mode="test"
    ).test()
    assert tested == pytest.approx(read_json(V1 / "metrics.json")["checkpoint"], abs=1e-5)
    resumed = toy_class.from_config(V1 / "config.yml", resume=V1 / "checkpoint.pth", output=tmp_path).train()
    wanted = read_json(V1 / "metrics.json")["end"]
    torch.manual_seed(0)
    if torch.nn.functional.dropout(torch.ones(16), 0.3).eq(0).nonzero().flatten().tolist() != [0, 1, 3, 5]:
        assert resumed["accuracy"] == wanted["accuracy"]
        pytest.skip("this torch draws other dropout masks than the one that made the sample, so the loss differs")
    assert resumed == pytest.approx(wanted, abs=1e-4)


def test_a_version_1_state_of_the_service_opens(tmp_path):
    store = Store(Path(shutil.copy(V1 / "state.sqlite", tmp_path)))
    assert store.counts() == {"door": {"car": {"in": 1, "out": 0}}, "bay": {"car": {"in": 1, "out": 0}}}
    assert store.shapes[1].points_in([800, 800]) == [[0, 400], [800, 400]] and store.last_id == 1
    assert [event.name for event in store.events_after(0, 9)] == ["bay", "door"] and store.settings["stays"]


def test_a_version_1_bundle_runs():
    assert self_test(V1 / "bundle")


def assert_stored_answer(answer, sample):
    answer = dict(answer)
    if "mask" in answer:
        assert np.mean(answer.pop("mask") == read_image(sample / "mask.png")[..., 0]) > 0.999
    wanted = read_json(sample / "answer.json")
    assert answer.keys() == wanted.keys()
    for field, value in wanted.items():
        if field in ("labels", "name"):
            assert answer[field] == value
        else:
            np.testing.assert_allclose(answer[field], value, atol=2e-3)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_stored_bundle_gives_its_answer_and_passes_its_self_test(name):
    assert_stored_answer(load(V1 / name / "bundle")(V1 / "photo.png"), V1 / name)
    assert self_test(V1 / name / "bundle")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_stored_checkpoint_gives_its_answer(name, monkeypatch):
    monkeypatch.chdir(V1 / "scripts")
    opts = {"PIPELINE.CLASS": "ripeness_task:RipenessTask"} if name == "own_decoder" else None
    assert_stored_answer(load(V1 / name / "checkpoint.pth", opts=opts)(V1 / "photo.png"), V1 / name)


def test_the_built_in_models_keep_the_layers_that_their_checkpoints_hold():
    cfg = EasyDict(SIZE="small", BACKBONE="", NUM_CLASSES=3, POINTS=["a", "b"])
    layers = [
        f"{model.__name__} {name} {list(tensor.shape)}"
        for model in (Segmenter, PoseDetector)
        for name, tensor in model(cfg).state_dict().items()
    ]
    assert layers == (V1 / "layers.txt").read_text().splitlines()


def test_newer_formats_are_refused(toy, tmp_path):
    torch.save({"format_version": 2}, tmp_path / "new.pth")
    with pytest.raises(UsageError, match="newer checkpoint format 2"):
        toy(weights=tmp_path / "new.pth", mode="test").test()
    manifest = shutil.copytree(V1 / "bundle", tmp_path / "bundle") / "toy.json"
    network, post = read_json(manifest)
    manifest.write_text(json.dumps([network | {"format_version": 2}, post]))
    with pytest.raises(BundleError, match="newer format 2"):
        Model(manifest)
