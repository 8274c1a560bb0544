"""Detectors of transformers, as tiny random models: their answers, fine-tuning, bundles, and what is refused."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from easydict import EasyDict
from formats import write_labelled
from helpers import (
    REPOSITORY,
    assert_same,
    assert_same_answers,
    dotted,
    needs_compiler,
    opts,
    read_json,
    require_target,
    scenes,
    snapshot,
    write,
)
from hub_models import write_detector

from model.detection.hub import HubDetector
from pipeline import Preprocess, UsageError, load, main
from pipeline.decoders import Queries
from pipeline.deploy.infer import Model, self_test
from pipeline.engine.weights import freeze
from pipeline.tasks import Detection

CLASSES = ["N/A", "red", "N/A #2", "blue", "green"]
PHOTO = next(scenes(1, size=(64, 96)))[0]  # of the input's size, so that no one's filter matters
QUICK = {"AMP": "off", "WARMUP_STEPS": 1, "AFTER_TRAIN": False, "EVAL_INTERVAL": -1}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    return lambda kind: root / kind if (root / kind).exists() else write_detector(root / kind, kind)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    names = ("blue", "new", "crimson")
    splits = {"train": scenes(6, names), "val": scenes(3, names, seed=1)}
    return write_labelled(tmp_path_factory.mktemp("data"), "yolo", splits)


@pytest.mark.parametrize("kind", ["detr", "rt_detr", "d_fine"])
def test_the_answers_are_those_of_the_library_s_own_processing(saved, kind):
    transformers = pytest.importorskip("transformers")
    processor = transformers.AutoImageProcessor.from_pretrained(saved(kind))
    model = transformers.AutoModelForObjectDetection.from_pretrained(saved(kind), use_kernels=False)
    with torch.no_grad():
        output = model(pixel_values=processor(PHOTO, return_tensors="pt")["pixel_values"])
    (wanted,) = processor.post_process_object_detection(output, 0.0, [PHOTO.shape[:2]])
    order = wanted["scores"].argsort(descending=True)
    found = load(f"hf://{saved(kind)}", opts=dotted({"SCORE_THRESHOLD": 0.0, "MAX_DETECTIONS": len(order)}))(PHOTO)
    assert found["labels"] == [CLASSES[number] for number in wanted["labels"][order]]
    assert found["scores"] == pytest.approx(wanted["scores"][order].tolist(), abs=1e-5)
    np.testing.assert_allclose(found["boxes"], wanted["boxes"][order].numpy().clip(0, [96, 64] * 2), atol=1e-2)


def test_asking_for_fewer_classes_changes_no_score(saved):
    whole = load(saved("detr"), opts=dotted({"SCORE_THRESHOLD": 0.0}))(PHOTO)
    best = whole["labels"][0]
    alone = load(saved("detr"), opts=dotted({"SCORE_THRESHOLD": 0.0, "CLASSES": [best]}))(PHOTO)
    assert set(alone["labels"]) == {best} and alone["scores"][0] == pytest.approx(whole["scores"][0])


@pytest.mark.parametrize("class_map", [{"red": "crimson"}, {"crimson": "red"}])
def test_classes_keep_their_rows_by_name_and_through_the_map(saved, data, tmp_path, class_map):
    keys = dotted(QUICK | {"CLASS_MAP": class_map, "LEARNING_RATE": 0.0, "MIN_LR": 0.0})
    task = Detection.from_config(None, keys, weights=saved("detr"), data=data, output=tmp_path, epochs=1)
    task.train()
    old = Detection.from_config(None, weights=saved("detr"), mode="predict")
    old.predictor()
    rows, old_rows = (each.model.net.class_labels_classifier.weight for each in (task, old))
    assert task.classes == ["blue", *class_map.values(), "new"]
    assert_same(rows[[0, 1, 3]], old_rows[[3, 1, 5]])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("deimv2", ["net.model.conv_encoder.model"]), ("detr", ["net.model.backbone"]), ("yolos", [])],
)
def test_the_backbone_is_frozen_whatever_its_name_or_class(kind, expected):
    architecture = pytest.importorskip("transformers").CONFIG_MAPPING[kind]().to_json_string(use_diff=False)
    cfg = EasyDict(ARCHITECTURE=architecture, HEAD_CLASSES=["a"], OUTPUT="queries")
    assert HubDetector.recipe(cfg)["TRAIN.FREEZE"] == expected
    with torch.device("meta"):
        freeze({"model": HubDetector(cfg)}, expected)  # which refuses a name that nothing has


@pytest.mark.parametrize(
    "kind", ["rt_detr", *(pytest.param(kind, marks=pytest.mark.matrix) for kind in ("detr", "d_fine", "deimv2"))]
)
def test_fine_tuning_resumes_exactly_and_needs_the_first_files_no_more(saved, data, tmp_path, kind):
    first = shutil.copytree(saved(kind), tmp_path / "first")
    keys = opts(**QUICK, LR_SCHEDULE="step")
    train = ["--mode", "train", "--data", str(data), "--weights", str(first), *keys, "--output"]
    main([*train, str(tmp_path / "whole"), "--epochs", "2"])
    main([*train, str(tmp_path / "parts"), "--epochs", "1"])
    shutil.rmtree(first)
    main([*train[:4], *train[6:], str(tmp_path / "parts"), "--epochs", "2", "--resume"])
    before, whole, parts = (
        snapshot(tmp_path / name, n)["model"] for name, n in (("whole", 1), ("whole", 2), ("parts", 2))
    )
    assert_same(whole, parts)
    assert any(not torch.equal(before[name], whole[name]) for name in whole)
    assert set(load(tmp_path / "parts", opts=dotted({"SCORE_THRESHOLD": 0.0}))(PHOTO)["labels"]) <= {
        "blue",
        "new",
        "crimson",
    }


@pytest.mark.parametrize(
    ("kind", "target"),
    [("rt_detr", ""), ("detr", "web"), pytest.param("detr", "ncnn", marks=needs_compiler)]
    + [
        pytest.param(*case, marks=pytest.mark.matrix)
        for case in [("d_fine", ""), ("rt_detr", "openvino"), ("rt_detr", "web")]
    ],
)
def test_its_bundle_is_proven_and_answers_alike(saved, tmp_path, kind, target):
    require_target(target)
    flags = ["--target", target] * bool(target)
    main(
        [
            "--mode",
            "deploy",
            "--weights",
            str(saved(kind)),
            "--output",
            str(tmp_path),
            *flags,
            *opts(SCORE_THRESHOLD=0.0),
        ]
    )
    folder = tmp_path / ("deploy" if target == "ncnn" else f"deploy_{target or 'onnxruntime'}")
    proof = read_json(folder / "verification.json")
    assert proof["passed"] and (len(proof["languages"]) > 1 or target not in ("web", "ncnn"))
    if not target:
        wanted = load(saved(kind), opts=dotted({"SCORE_THRESHOLD": 0.0}))(PHOTO)
        assert_same_answers(Model(folder)(PHOTO), wanted, least=wanted["scores"][3])
        assert_same_answers(load(folder / "detector.onnx")(PHOTO), wanted, least=wanted["scores"][3])
        assert self_test(folder)


def test_queries_are_decoded_with_no_nms_and_compared_in_any_order():
    boxes, values = np.array([[0.5, 0.5, 0.5, 0.5]] * 2), np.log([[0.6, 0.3], [0.7, 0.1]])
    frame = Preprocess((40, 80)).frame((20, 40))
    answer = Queries(["a", "b"], 0.2, exclusive=True).decode([boxes, values], frame)
    assert answer == {"labels": ["a", "a"], "scores": pytest.approx([0.7, 0.6]), "boxes": [[10, 5, 30, 15]] * 2}
    assert Queries(["a", "b"], 0.2).decode([boxes, values], frame)["labels"] == ["a", "a", "b"]
    assert Queries(["a", "b"]).align_outputs([boxes, values[::-1]], [boxes, values])[1].tolist() == values.tolist()


def test_files_that_could_hold_code_are_never_used(saved, tmp_path):
    pickled = shutil.copytree(saved("detr"), tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    with pytest.raises(UsageError, match="no weights as safetensors"):
        load(pickled)
    remote = shutil.copytree(saved("detr"), tmp_path / "remote")
    write(remote / "own.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    names = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Model"}
    write(remote / "config.json", json.dumps({"model_type": "own", "auto_map": names}))
    with pytest.raises(UsageError, match="with its own code alone"):
        load(remote)
    assert not (tmp_path / "ran").exists()


def test_with_no_network_a_name_gets_a_plain_message(monkeypatch, tmp_path):
    pytest.importorskip("transformers")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UsageError, match=r"could not be fetched.*give that folder"):
        load("hf://someone/detector")


def test_the_plain_install_does_without_transformers(tmp_path):
    photo = write(tmp_path / "photo.png", PHOTO)
    code = f"import sys; sys.modules['transformers'] = None; import edgepipe; edgepipe.load()({str(photo)!r}); "
    done = subprocess.run([sys.executable, "-c", code + "edgepipe.load('hf://a/b')"], capture_output=True, text=True)
    assert "pip install 'edgepipe[hub]'" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(("rows", "passes"), [(lambda count: np.arange(count)[::-1], True), (np.zeros, False)])
def test_a_self_test_takes_the_queries_in_any_order_but_needs_them_all(monkeypatch, rows, passes):
    forward = Model.forward

    def reordered(model, *inputs):
        return [output[rows(len(output)).astype(int)] for output in forward(model, *inputs)]

    monkeypatch.setattr(Model, "forward", reordered)
    assert self_test(REPOSITORY / "tests/v1/queries/bundle", 1) == passes
