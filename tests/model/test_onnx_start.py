"""Fine-tuning a detector from its ONNX file."""

import hashlib

import numpy as np
import pytest
import torch
from formats import write_labelled, write_masks, write_poses
from helpers import (
    COLOURS,
    SHARED,
    SMALL_DETECTOR,
    assert_same,
    assert_same_answers,
    dotted,
    needs_real_data,
    quick_or_matrix,
    read_json,
    require_target,
    scenes,
    snapshot,
)
from onnxruntime.quantization import quantize_dynamic
from rods import write_rods
from stand_ins import write_onnx
from torch import nn
from yolos import FAMILIES, write_tiny_yolo

from pipeline import UsageError, load, read_image
from pipeline.config.choices import TARGETS
from pipeline.modes.audit import _fold_config
from pipeline.tasks import Classification, Detection, Instances, Keypoints, RotatedBoxes, Segmentation

CLASSES = list(COLOURS)
QUIET = SMALL_DETECTOR | {"AFTER_TRAIN": False, "EVAL_INTERVAL": -1, "FIT_THRESHOLD": ""}


@pytest.fixture
def data(tmp_path):
    return write_labelled(tmp_path / "data", "voc", {"train": scenes(8), "test": scenes(2, seed=1)})


def start(file, data, output, epochs=0, kind=Detection, cfg=None, keys=(), **flags):
    return kind.from_config(
        cfg, dotted(QUIET | dict(keys)), data=data, weights=file, output=output, epochs=epochs, **flags
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_before_any_step_it_gives_the_file_s_answers_and_at_another_size(family, data, tmp_path):
    # At 128x128 the attention's shapes are by chance those of a map. The classes are in another order than the data's.
    file = write_tiny_yolo(tmp_path / "square.onnx", family, CLASSES[::-1], size=(128, 128))
    task = start(file, data, tmp_path / "run")
    task.train()
    same_at_the_run_s_size = write_tiny_yolo(
        tmp_path / "wide.onnx", family, CLASSES[::-1], size=(128, 128), at=(64, 96)
    )
    image = next(scenes(1, seed=5))[0]
    options = dotted({"SCORE_THRESHOLD": 0.2, "NMS_IOU": 1.0, "MAX_DETECTIONS": 2000})
    found, wanted = (load(model, opts=options)(image) for model in (tmp_path / "run", same_at_the_run_s_size))
    assert_same_answers(found, wanted, pixels=0.05, score=1e-3, least=0.25)


def test_the_batch_norms_are_set_from_the_training_photos(data, tmp_path):
    task = start(write_tiny_yolo(tmp_path / "a.onnx", "yolox", CLASSES), data, tmp_path / "run")
    task.train()
    images = torch.stack([task.training_data()[n % 8][0] for n in range(64)])
    with torch.no_grad():
        by_running_statistics, by_the_batch_s = task.model.eval()(images)[0], task.model.train()(images)[0]
    assert (by_the_batch_s - by_running_statistics).abs().mean() < 0.1 * by_running_statistics.abs().mean()


@needs_real_data
def test_yolox_nano_keeps_its_answers_for_coco_s_classes(tmp_path):
    file, names = SHARED.parent / "models/yolox_nano.onnx", ["person", "dog", "car"]
    data = write_labelled(tmp_path / "data", "voc", {"train": scenes(4, names), "test": scenes(2, names)})
    start(file, data, tmp_path / "run").train()
    image = read_image(min(SHARED.glob("voc100/voc/JPEGImages/*")))
    found = load(tmp_path / "run", opts=dotted({"INPUT_SIZE": [416, 416]}))(image)
    wanted = load(file)(image)
    known = np.isin(wanted["labels"], names)
    assert_same_answers(found, {key: np.array(wanted[key])[known] for key in found}, pixels=0.05, score=1e-3)


def test_a_run_resumes_exactly_and_needs_the_file_no_more(data, tmp_path):
    file, keys = write_tiny_yolo(tmp_path / "a.onnx", "yolox", ["red", "other"]), {"LR_SCHEDULE": "step"}
    start(file, data, tmp_path / "whole", epochs=2, keys=keys).train()
    start(file, data, tmp_path / "parts", epochs=1, keys=keys).train()
    file.unlink()
    Detection.from_config(output=tmp_path / "parts", epochs=2, resume=True).train()
    whole, parts = (snapshot(tmp_path / name, 2) for name in ("whole", "parts"))
    assert_same(parts["model"], whole["model"])
    assert parts["config"]["PIPELINE"]["TRAIN"]["LEARNING_RATE"] == 0.001
    assert load(tmp_path / "parts").classes == CLASSES
    with pytest.raises(UsageError, match=r"there is no model .*a\.onnx"):  # its config still says how it began
        Detection.from_config(tmp_path / "parts/config.yml", {"TRAIN.RESUME": False}, output=tmp_path / "again").train()
    with pytest.raises(UsageError, match="has no weights of its own"):
        Detection.from_config(
            "voc.yml", {"MODEL.GRAPH": whole["config"]["MODEL"]["GRAPH"]}, data=data, output=tmp_path / "bare"
        ).train()


def test_latency_times_the_file_s_network(tmp_path, monkeypatch):
    monkeypatch.setattr(Detection, "ladder", lambda task: [{"PIPELINE.DATA.INPUT_SIZE": [32, 32]}])
    file = write_tiny_yolo(tmp_path / "a.onnx", "yolov5", CLASSES)
    task = Detection.from_config(weights=file, output=tmp_path / "run", mode="latency", target="onnxruntime")
    assert task.latency()["rungs"][0]["flops"] < 1e6  # the built-in detector has 7e6


@pytest.mark.parametrize("case", quick_or_matrix([f"{f} {t}" for f in FAMILIES for t in TARGETS], ["yolox ncnn"]))
def test_it_deploys_and_the_manifest_names_the_file(case, data, tmp_path):
    family, target = case.split()
    require_target(target)
    file = write_tiny_yolo(tmp_path / "a.onnx", family, CLASSES)
    start(file, data, tmp_path / "run", epochs=1, keys={"AFTER_TRAIN": True}, target=target).train()
    (manifest,) = (tmp_path / "run").glob("deploy*/detector.json")
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    assert read_json(manifest)[0]["started_from"] == {"name": "a.onnx", "sha256": digest, "licence": ""}


@pytest.mark.parametrize(
    ("kind", "write_data", "family"),
    [
        (Segmentation, write_masks, "yolox"),
        (Keypoints, write_poses, "yolov5"),
        (Instances, write_rods, "yolo11"),
        (RotatedBoxes, write_rods, "yolox"),
    ],
)
def test_the_other_tasks_start_from_it_too(kind, write_data, family, tmp_path):
    data = write_data(tmp_path / "data", counts={"train": 4, "test": 2})
    task = start(
        write_tiny_yolo(tmp_path / "a.onnx", family, CLASSES), data, tmp_path / "run", 1, kind, kind.spec.config
    )
    task.train()
    trained = snapshot(tmp_path / "run", 1)
    assert any(key.startswith("backbone.convs.") for key in trained["model"])
    # A layer that no loss reaches would stop training on several processes.
    assert len(trained["optimizer"]["state"]) == len(list(task.model.parameters()))


def test_a_run_s_config_takes_the_file_with_its_preprocessing_and_its_rate(detector, tmp_path):
    file = write_tiny_yolo(tmp_path / "a.onnx", "yolox", CLASSES)
    stored = f"{detector.pipe_cfg.TRAIN.RESULTS_ROOT}/config.yml"
    task = Detection.from_config(stored, dotted(QUIET), weights=file, output=tmp_path / "run", epochs=0)
    task.train()
    pipe = snapshot(tmp_path / "run", 0)["config"]["PIPELINE"]
    assert (pipe["DATA"]["COLOR_ORDER"], pipe["DATA"]["MEAN"]) == ("BGR", [0, 0, 0])
    assert (pipe["TRAIN"]["LEARNING_RATE"], pipe["TRAIN"]["MIN_LR"]) == (0.001, 0.00075)


def test_the_audit_of_such_a_run_starts_from_the_packaged_weights(data, tmp_path):
    start(write_tiny_yolo(tmp_path / "a.onnx", "yolox", CLASSES), data, tmp_path / "run").train()
    run = Detection.from_config(output=tmp_path / "run", mode="audit")._Pipeline__run
    fold = run.child(_fold_config(run, photos=12))
    fold.resolve_config()
    assert (fold.cfg.MODEL.GRAPH, fold.pipe.DATA.COLOR_ORDER, fold.pipe.DATA.STD) == ("", "RGB", [0.25] * 3)
    assert fold.pipe.TRAIN.PRETRAINED and fold.pipe.TRAIN.LEARNING_RATE == 0.002


def test_a_file_on_the_hub_is_fetched_by_its_name(data, tmp_path, monkeypatch):
    files = {("someone/detectors", "onnx/a.onnx"): write_tiny_yolo(tmp_path / "blob.onnx", "yolov5", CLASSES)}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: files[name])
    name = "hf://someone/detectors/onnx/a.onnx"
    task = start(name, data, tmp_path / "run")
    task.train()
    assert task.model_cfg.STARTED_FROM[0] == name and load(name).classes == CLASSES
    with pytest.raises(UsageError, match="hf download someone/detectors b"):
        start("hf://someone/detectors/b.onnx", data, tmp_path / "other").train()


def test_what_cannot_be_trained_is_refused_with_the_cause(data, detector, tmp_path):
    classifier = nn.Sequential(nn.Conv2d(3, 4, 32, 32), nn.Flatten())
    quantize_dynamic(write_tiny_yolo(tmp_path / "a.onnx", "yolox", CLASSES), quantised := tmp_path / "int8.onnx")
    files = {
        "the operator Elu": write_tiny_yolo(tmp_path / "elu.onnx", "yolox", CLASSES, activation=nn.ELU),
        "quantised, by the operator DynamicQuantizeLinear": quantised,
        "no detector's table": write_onnx(tmp_path / "classes.onnx", classifier, (1, 3, 32, 32)),
        "give its run as --weights": f"{detector.pipe_cfg.TRAIN.RESULTS_ROOT}/detector.onnx",
        "download it from its publisher": tmp_path / "yolox_nano.onnx",
    }
    for cause, file in files.items():
        with pytest.raises(UsageError, match=cause):
            start(file, data, tmp_path / "run").train()
    with pytest.raises(UsageError, match="only boxes, masks"):
        start(tmp_path / "elu.onnx", data, tmp_path / "run", kind=Classification, cfg="imagefolder.yml").train()


@pytest.mark.parametrize("graph", ["{", '{"version":1,"layers":[["system",[0],[]]],"fine":[1,8],"heads":[]}'])
def test_a_damaged_graph_is_refused(graph, data, tmp_path):
    with pytest.raises(UsageError, match=r"MODEL\.GRAPH is damaged"):
        Detection.from_config("voc.yml", {"MODEL.GRAPH": graph}, data=data, output=tmp_path / "run").train()
