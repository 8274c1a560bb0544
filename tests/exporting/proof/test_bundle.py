"""The built-in tasks' bundles: the same answers as predict, and a proof that notices any broken link."""

import json
import shutil

import cv2
import numpy as np
import pytest
from helpers import (
    SMALL_DETECTOR,
    assert_same_answers,
    dotted,
    from_checkpoint,
    python,
    read_json,
    results,
    scenes,
    write,
)

from pipeline import RunError
from pipeline.exporting.proof.staging import StagedBundle
from pipeline.exporting.targets.ncnn import model_files
from pipeline.tasks import Detection

# Runs infer.py where importing anything but its three packages and the standard library fails.
ALONE = """
import runpy, sys
class Only:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "ncnn", "numpy", "cv2"}:
            raise ImportError(name)
sys.meta_path.insert(0, Only())
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize("name", ["detector", "classifier", "binary"])
def test_a_copied_bundle_gives_predict_s_answers(request, name, tmp_path):
    task, image = request.getfixturevalue(name), next(scenes(1, seed=9))[0]
    bundle = shutil.copytree(results(task) / "deploy", tmp_path / "copy")
    shapes = [(333, 200), (70, 45), (110, 130)]
    photos = [write(tmp_path / f"photos/{n}.png", cv2.resize(image, shape)) for n, shape in enumerate(shapes)]
    actual = json.loads(python("-c", ALONE, bundle / "infer.py", *photos, cwd=tmp_path, check=0).stdout)
    for ours, expected in zip(actual, from_checkpoint(task, tmp_path).predict(tmp_path / "photos"), strict=True):
        assert_same_answers(ours, expected, pixels=0.1, score=1e-3)


@pytest.mark.parametrize(("precision", "size"), [("fp16", 0.51), ("int8", 0.4)])
def test_lower_precision_is_proven_by_the_metric(classifier, tmp_path, precision, size):
    proof = from_checkpoint(classifier, tmp_path, PRECISION=precision, MAX_IMAGES=7, CALIBRATION_IMAGES=9).deploy()
    assert proof["metric"]["samples"] == 7 and proof["metric"]["proves"]
    assert proof["metric"]["allowed_loss"] == {"fp16": 0.003, "int8": 0.01}[precision]
    assert proof["stages"][-1]["bytes"] < size * proof["stages"][-2]["bytes"]
    python(tmp_path / "deploy/infer.py", "--self-test", check=0)


def test_the_number_of_calibration_images_changes_the_scales(classifier, tmp_path):
    for count in (1, 9):
        from_checkpoint(
            classifier, tmp_path / str(count), PRECISION="int8", CALIBRATION_IMAGES=count, INT8=100
        ).deploy()
    assert len({path.read_text() for path in tmp_path.glob("*/deploy/*.table")}) == 2


@pytest.fixture(scope="module")
def untrained(detector, tmp_path_factory):
    keys = dotted(SMALL_DETECTOR | {"EVAL_INTERVAL": 1, "MAX_STEPS": 1, "LEARNING_RATE": 0.0, "MIN_SCORE": 0.5})
    task = Detection.from_config(
        "voc.yml", keys, data=detector.pipe_cfg.DATA.ROOT, output=tmp_path_factory.mktemp("raw")
    )
    task.train()
    return task


def test_a_detector_that_finds_nothing_is_proven_by_outputs_and_candidates(untrained):
    proof = read_json(results(untrained) / "deploy/verification.json")
    assert "proved nothing" in proof["notes"][0] and proof["links"]["decoded_candidates"] > 100


@pytest.mark.parametrize("model", ["detector", "untrained"])
@pytest.mark.parametrize("link", ["channels", "mean", "padding", "weight"])
def test_breaking_a_link_fails_the_proof(request, tmp_path, monkeypatch, model, link):
    task = from_checkpoint(request.getfixturevalue(model), tmp_path)
    manifest, start = StagedBundle.manifest, StagedBundle.start

    def broken_manifest(bundle, converted):
        stages = manifest(bundle, converted)
        stages[0]["inputs"][0] |= {"channels": {"color": "BGR"}, "mean": {"mean": [0.45] * 3}}.get(link, {})
        return stages

    def broken_start(bundle, converted):
        if link == "padding":
            source = (bundle.folder / "infer.py").read_text()
            write(bundle.folder / "infer.py", source.replace("top_left_offset(scaled, self.spec)[::-1]", "0"))
        if link == "weight":
            converted.files["bin"] = converted.files["bin"][:-4] + np.float32(1).tobytes()
        return start(bundle, converted)

    monkeypatch.setattr(StagedBundle, "manifest", broken_manifest)
    monkeypatch.setattr(StagedBundle, "start", broken_start)
    monkeypatch.setattr("pipeline.exporting.torch_reference.TorchReference.routes", ["onnx"])
    with pytest.raises(
        RunError, match={"padding": "decoding", "weight": "differs from PyTorch"}.get(link, "preprocessing")
    ):
        task.deploy()
    assert not (tmp_path / "deploy").exists() and "Refused" in (tmp_path / "report.html").read_text()


def test_the_metric_refuses_what_loses_more_than_is_allowed(classifier, tmp_path, monkeypatch):
    def to_wrong_fp16(layers, right=model_files.weights_to_fp16):
        layers = right(layers)
        layers[-1].arrays[0] = True, -layers[-1].arrays[0][1]
        return layers

    monkeypatch.setattr(model_files, "weights_to_fp16", to_wrong_fp16)
    with pytest.raises(RunError, match=r"top1 is 0[.\d]* against PyTorch's"):
        from_checkpoint(classifier, tmp_path, PRECISION="fp16").deploy()
    with pytest.raises(RunError, match="output out0 differs"):  # with the metric's limit lifted, the output's holds
        from_checkpoint(classifier, tmp_path, PRECISION="fp16", FP16=100).deploy()
