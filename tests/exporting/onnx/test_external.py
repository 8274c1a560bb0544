"""Models that were trained elsewhere."""

import argparse
import shutil

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from helpers import assert_same_answers, dotted, opts, read_json, results, scenes, write, write_classes
from safetensors.torch import save_file
from stand_ins import write_onnx, write_yolo
from torch import nn

from pipeline import Preprocess, UsageError, export, load, main
from pipeline.deploy.infer import Model
from pipeline.tasks import Classification, Detection

IMAGE = next(scenes(1, seed=3))[0]


def small():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)).eval()


def test_a_yolo_export_gets_the_test_the_proof_and_int8(detector, bundle_of):
    proof = read_json(bundle_of("yolo", "int8") / "verification.json")
    expected = read_json(results(detector) / "eval/metrics.json")["AP"]
    assert proof["metric"]["proves"] and proof["metric"]["pytorch"] == pytest.approx(expected, abs=0.03)
    layers = (bundle_of("yolo", "int8") / "detector.param").read_text().splitlines()
    (of_edges,) = (line for line in layers if " 6=16" in line and " 0=1 " in line)
    assert " 8=" not in of_edges
    assert_same_answers(load(bundle_of("yolo"))(IMAGE), load(results(detector))(IMAGE), pixels=1.5)


def test_a_tail_of_nms_is_cut_for_a_decoder_and_refused_without(detector, yolo_file, tmp_path):
    path = write_yolo(tmp_path / "nms.onnx", detector, tail=True)
    main(["--weights", str(path), "--mode", "deploy", "--output", str(tmp_path)])
    assert_same_answers(load(tmp_path / "deploy")(IMAGE), load(yolo_file)(IMAGE), pixels=0.01, score=1e-4)
    with pytest.raises(UsageError, match="the NonMaxSuppression node"):
        export(path, None, tmp_path / "raw")


def test_a_metric_near_chance_names_the_usual_causes(detector, yolo_file, tmp_path, capsys):
    flags = {"weights": yolo_file, "data": detector.pipe_cfg.DATA.ROOT, "output": tmp_path, "mode": "test"}
    Detection.from_config(None, **flags).test()
    assert "near chance" not in capsys.readouterr().out
    Detection.from_config(None, dotted({"STD": [1 / 255] * 3, "COLOR_ORDER": "BGR"}), **flags).test()
    printed = capsys.readouterr().out
    assert "Preprocessing: letterbox to [64, 96], BGR" in printed and "near chance" in printed


class Summed(nn.Module):
    def forward(self, x):
        return x.mean(1) + x.sum(3).sum(1, keepdim=True).transpose(1, 2)


@pytest.mark.parametrize("kind", ["opset 9", "opset 20", "fp16", "external", "dynamic", "one axis"])
def test_onnx_files_as_they_come(tmp_path, kind):
    model, path, x = Summed() if kind == "one axis" else small(), tmp_path / "my model.onnx", torch.rand(3, 3, 8, 12)
    dynamic = {"images": {0: "n", 2: "h", 3: "w"}} if kind == "dynamic" else None
    write_onnx(path, model, (1, 3, 8, 12), opset=int(kind[6:]) if "opset" in kind else 18, dynamic_axes=dynamic)
    if kind == "fp16":
        torch.onnx.export(small().half(), x[:1].half(), path, dynamo=False)
    elif kind == "external":
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert export(path, x if dynamic else None, tmp_path / "out")["passed"]
    (actual,) = Model(tmp_path / "out").forward(x[0].numpy())
    np.testing.assert_allclose(actual.squeeze(), model(x).detach()[0], atol=1e-3 if kind == "fp16" else 1e-5)


def test_a_plain_onnx_file_deploys_from_the_command_line(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", small(), (1, 3, 8, 12))
    main(["--weights", str(path), "--mode", "deploy", "--output", str(tmp_path), *opts(PRECISION="fp16")])
    assert read_json(tmp_path / "deploy/model.json")[1]["task"] == "raw"


def test_bad_onnx_files_get_a_short_message(tmp_path):
    whole = write_onnx(tmp_path / "whole.onnx", small(), (1, 3, 8, 12))
    with write(tmp_path / "huge.onnx", b"").open("wb") as file:
        file.truncate(2**31 + 1)
    onnx.save(
        model := onnx.load(whole), tmp_path / "x.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "../w"
    cases = {
        write(tmp_path / "cut.onnx", whole.read_bytes()[:700]): "cut short",
        write(tmp_path / "foreign.onnx", "<html>"): "not an ONNX model",
        tmp_path / "huge.onnx": "over the limit",
        write(tmp_path / "a/outside.onnx", model.SerializeToString()): "outside its folder",
        shutil.copy(tmp_path / "x.onnx", tmp_path / "a"): "needs its external data",
    }
    for path, message in cases.items():
        with pytest.raises(UsageError, match=message):
            export(path, None, tmp_path / "out")


def test_export_takes_classes_and_a_metric(tmp_path):
    model, x = nn.Sequential(small(), nn.Softmax(1)), torch.randn(40, 3, 1, 1).expand(-1, -1, 8, 12) * 9
    expected = ["abcd"[n] for n in model(x).argmax(1)]

    def accuracy(answers):
        return np.mean([answer["labels"][0] == label for answer, label in zip(answers, expected, strict=True)])

    path = write_onnx(tmp_path / "m.onnx", model, (1, 3, 8, 12))
    proof = export(path, x, tmp_path / "out", classes=list("abcd"), metric=accuracy, preprocess=Preprocess((8, 12)))
    assert (proof["metric"]["name"], proof["metric"]["ncnn"]) == ("accuracy", 1)
    best = model(Preprocess((8, 12))(IMAGE)[None]).max().item()
    assert load(tmp_path / "out")(IMAGE)["scores"][0] == pytest.approx(best, abs=1e-5)  # the softmax is taken once


SAVED = {
    "bare.safetensors": lambda weights: weights,
    "script.pth": lambda weights: {"state_dict": weights, "args": argparse.Namespace(lr=1)},
    "compiled.pth": lambda weights: {"model": {f"module._orig_mod.{name}": value for name, value in weights.items()}},
}


@pytest.mark.parametrize(
    ("name", "arch"), [*((name, "test_resnet") for name in SAVED), ("script.pth", "torchvision/shufflenet_v2_x0_5")]
)
def test_outside_weights_answer_as_their_own_model_and_fine_tune(tmp_path, name, arch):
    original = timm.create_model(arch) if "/" not in arch else torchvision.models.get_model(arch.partition("/")[2])
    (torch.save if name.endswith(".pth") else save_file)(SAVED[name](original.eval().state_dict()), tmp_path / name)
    keys = dotted(
        {"MODEL__ARCH": arch, "INPUT_SIZE": [32, 32], "AFTER_TRAIN": False, "LEARNING_RATE": 0.0, "EMA": False}
    )
    task = Classification.from_config("imagefolder.yml", keys, weights=tmp_path / name, mode="predict")
    (answer,) = task.predict(IMAGE)
    scores = original(Preprocess.from_config(task.cfg)(IMAGE)[None]).softmax(1)[0]
    assert task.classes[0] == "tench" and answer["labels"][0] == task.classes[scores.argmax()]
    assert answer["scores"][0] == pytest.approx(scores.max().item(), rel=1e-5)
    data = write_classes(tmp_path / "data", {"train": 2, "val": 1})
    with pytest.raises(UsageError, match="not among ImageNet's"):
        Classification.from_config(None, keys, weights=tmp_path / name, data=data, output=tmp_path, mode="test").test()
    if name == "script.pth":
        tuned = Classification.from_config(None, keys, weights=tmp_path / name, data=data, output=tmp_path, epochs=0)
        tuned.train()
        assert torch.equal(next(tuned.model.parameters()), next(original.parameters()))


def test_a_channels_last_backbone_is_refused():
    with pytest.raises(UsageError, match="channels-last"):
        _ = Detection.from_config("demo.yml", {"MODEL.BACKBONE": "swin_tiny_patch4_window7_224"}).model
