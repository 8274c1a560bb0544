"""Every target: its bundle stands alone, answers as predict does, and a failure in one leaves the others be."""

import json
import shutil
from itertools import product

import cv2
import numpy as np
import pytest
import torch
from helpers import (
    BUNDLE_KINDS,
    assert_same_answers,
    from_checkpoint,
    needs_right_pooling,
    python,
    read_json,
    require_target,
    scenes,
    write,
)
from random_networks import export_and_check

from pipeline import Preprocess, RunError, UsageError, export, load, main
from pipeline.exporting.proof import target as target_module
from pipeline.exporting.proof.job import ProofError
from pipeline.exporting.targets import TARGETS
from pipeline.exporting.targets.int8_graph import GraphNode, LayerGraph
from pipeline.exporting.targets.web.process import WebBundleProcess
from pipeline.runtime.manifest import Manifest

OTHERS = ["onnxruntime", "openvino", "litert", "web"]
QUICK = [("detector", "int8", "onnxruntime"), ("poser", "int8", "litert"), ("segmenter", "int8", "openvino"),
         ("classifier", "fp16", "onnxruntime"), ("classifier", "fp16", "openvino"), ("binary", "fp16", "litert"),
         ("classifier", "int8", "web")]  # fmt: skip
ALL = [case for case in product(BUNDLE_KINDS, ["fp32", "fp16", "int8"], OTHERS) if case[::2] != ("yolo", "litert")]
CASES = [case if case in QUICK else pytest.param(*case, marks=pytest.mark.matrix) for case in ALL]
# Runs infer.py where importing the project, torch or another runtime fails.
ALONE = """
import runpy, sys
banned = {"pipeline", "torch", "onnx", "ncnn", "nncf", "onnxruntime", "openvino", "ai_edge_litert"} - {sys.argv[1]}
sys.modules.update(dict.fromkeys(banned))
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize(("kind", "precision", "target"), CASES)
def test_a_copied_bundle_passes_its_self_test_and_answers_as_ncnn_s(bundle_of, tmp_path, kind, precision, target):
    bundle, image = shutil.copytree(bundle_of(kind, precision, target), tmp_path / "copy"), next(scenes(1, seed=9))[0]
    proof = read_json(bundle / "verification.json")
    assert (proof["passed"], proof["runtime"], proof["precision"]) == (True, target, precision)
    actual, expected = dict(load(bundle)(image)), dict(load(bundle_of(kind))(image))
    if "mask" in expected:
        assert np.mean(actual["mask"] == expected["mask"]) > (0.999 if precision == "fp32" else 0.98)
    elif precision == "fp32":
        assert_same_answers(actual, expected, pixels=0.01, score=1e-4)
    else:
        assert_same_answers(actual, expected, pixels=4, score=0.15, least=0.6 * ("boxes" in expected) or 0.3)
    if target == "web":
        assert proof["languages"] == ["python", "javascript"] and not (bundle / "infer.py").exists()
        return
    alone = "-c", ALONE, {"litert": "ai_edge_litert"}.get(target, target), bundle / "infer.py"
    assert "every step gives the proven result" in python(*alone, "--self-test", cwd=tmp_path, check=0).stdout
    (printed,) = json.loads(python(*alone, write(tmp_path / "a.png", image), cwd=tmp_path, check=0).stdout)
    assert printed["labels"] == actual["labels"] and printed["scores"] == pytest.approx(actual["scores"], abs=1e-4)


def test_litert_s_int8_is_whole_numbers_from_input_to_outputs(bundle_of):
    bundle = bundle_of("poser", "int8", "litert")
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(str(next(bundle.glob("*.tflite"))))
    ends = model.get_input_details() + model.get_output_details()
    assert {tensor["dtype"] for tensor in ends} == {np.int8}


def tiny():
    torch.manual_seed(0)
    layers = [layer for inputs in (3, 8, 8) for layer in (torch.nn.Conv2d(inputs, 8, 3), torch.nn.ReLU())]
    return torch.nn.Sequential(*layers, torch.nn.Conv2d(8, 2, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())


def export_tiny(folder, targets, model=None, **settings):
    samples = torch.rand(4, 3, 12, 16, generator=torch.Generator().manual_seed(1))
    settings |= {"preprocess": Preprocess((12, 16)), "classes": ["a", "b"], "calibration": [samples]}
    return export(model or tiny(), samples, folder, targets=targets, **settings)


def test_a_refused_target_leaves_its_old_folder_and_the_others_go_on(tmp_path, monkeypatch, capsys):
    folder = tmp_path / "out"
    assert set(export_tiny(folder, ["onnxruntime", "ncnn"])["targets"]) == {"ncnn", "onnxruntime"}
    before = {path: path.read_bytes() for path in (folder / "deploy_onnxruntime").rglob("*.*")}

    def refuse(*_):
        raise ProofError("no fp16 today")

    monkeypatch.setattr(TARGETS["onnxruntime"], "to_fp16", refuse)
    with pytest.raises(RunError, match=r"(?s)no fp16 today.*Another target may take it: openvino, litert, web"):
        export_tiny(folder, ["onnxruntime", "ncnn"], precision="fp16")
    assert {path: path.read_bytes() for path in (folder / "deploy_onnxruntime").rglob("*.*")} == before
    assert read_json(folder / "verification.json")["precision"] == "fp16"
    table = capsys.readouterr().out
    assert "ncnn fp16" in table and "refused" in table


@needs_right_pooling
def test_a_model_that_ncnn_gets_wrong_goes_to_a_target_that_the_message_names(tmp_path):
    model, example = torch.nn.AvgPool2d(2, ceil_mode=True), torch.rand(2, 3, 5, 7)
    with pytest.raises(RunError, match="Another target may take it: onnxruntime"):
        export(model, example, tmp_path / "out")
    assert export(model, example, tmp_path / "out", targets=["onnxruntime"])["passed"]


@pytest.mark.parametrize("target", ["onnxruntime", "openvino", "litert"])
def test_a_sensitive_layer_stays_in_floating_point(tmp_path, target):
    require_target(target)
    model = tiny()
    with torch.no_grad():  # one channel dwarfs the others, and the next layer reads only those
        model[2].bias[0], model[4].weight[:, 0] = 3000, 0
        model[4].bias.zero_(), model[6].bias.zero_()
    proof = export_tiny(tmp_path, [target], model, precision="int8")
    assert 1 <= len(proof["float_layers"]) < 4 and proof["stages"][-1]["error"] <= 0.05


def test_what_joins_two_layers_in_int8_goes_with_them():
    nodes = [
        GraphNode("a", ["x"], ["1"], True),
        GraphNode("relu", ["1"], ["2"], False),
        GraphNode("b", ["2"], ["3"], True),
    ]
    graph = LayerGraph([*nodes, GraphNode("sigmoid", ["3"], ["y"], False)], ["y"])
    assert graph.output_layers() == ["b"]
    assert (graph.with_connectors(["a"]), graph.with_connectors(["a", "b"])) == (["a"], ["a", "b", "relu"])


def test_a_missing_extra_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(target_module, "find_spec", lambda _: None)
    with pytest.raises(UsageError, match=r"pip install 'edgepipe\[openvino\]'"):
        export_tiny(tmp_path / "out", ["ncnn", "openvino"])
    with pytest.raises(UsageError, match="one or more of ncnn"):
        export_tiny(tmp_path / "out", ["tensorrt"])
    assert not (tmp_path / "out").exists()


def test_litert_says_that_it_needs_the_pytorch_module(yolo_file, tmp_path):
    require_target("litert")
    with pytest.raises(RunError, match="it needs the PyTorch module"):
        export(yolo_file, None, tmp_path / "out", targets=["litert"])


@pytest.mark.parametrize("target", OTHERS)
def test_random_networks_are_right_or_refused(tmp_path, target):
    require_target(target)
    outcomes = [export_and_check(seed, tmp_path / str(seed), target)[0] for seed in range(2)]
    assert "wrong" not in outcomes and "right" in outcomes


def test_the_report_compare_and_latency_know_targets(classifier, tmp_path, capsys):
    task = from_checkpoint(classifier, tmp_path, TARGETS=["onnxruntime"])
    task.deploy()
    assert "onnxruntime" in (tmp_path / "report.html").read_text() and not (tmp_path / "deploy").exists()
    task.test(), capsys.readouterr()
    main(["compare", str(tmp_path)])
    assert "onnxruntime" in capsys.readouterr().out
    task.latency()
    timed = json.loads(python(tmp_path / "latency_onnxruntime/latency.py", "--json", check=0, fresh=True).stdout)
    assert {rung["precision"] for rung in timed} == {"fp32", "fp16", "int8"}


def test_javascript_resizes_as_opencv_does(bundle_of):
    bundle = bundle_of("classifier", "int8", "web")
    model, noise = load(bundle), np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    with WebBundleProcess(manifest := Manifest(bundle / "classifier.json")) as process:
        for size in [(40, 60), (7, 9), (20, 30), (299, 400), (11, 400), (1, 1), (120, 13)]:
            image = cv2.resize(noise, size[::-1], interpolation=cv2.INTER_NEAREST)
            picture = {"data": image, "height": size[0], "width": size[1]}
            levels = process.call_node("preprocess", picture) - process.preprocess(image).ravel()
            assert np.abs(levels).max() <= 1.01 * max(manifest.image["scale"])
            assert process.answer(image, {})["labels"][0] == model(image)["labels"][0]
