"""The self-describing ONNX file, and execution providers."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import BUNDLE_KINDS, assert_same_answers, python, read_json, results, scenes

from pipeline import UsageError, load, main
from pipeline.deploy.infer import BundleError, Model
from pipeline.runtime.backends.providers import find_provider


@pytest.mark.parametrize("kind", BUNDLE_KINDS)
def test_the_file_alone_gives_the_bundle_s_answers(bundle_of, tmp_path, kind):
    bundle, image = bundle_of(kind, "fp32", "onnxruntime"), next(scenes(1, size=(90, 170), seed=9))[0]
    file = shutil.copy(next(bundle.glob("*.onnx")), tmp_path / "alone.onnx")
    actual, expected = dict(load(file)(image)), Model(bundle)(image)
    assert actual["labels"] == expected["labels"]
    assert_same_answers(actual, expected, pixels=0.01, score=1e-4, least=0.05)
    assert "mask" not in expected or np.mean(actual["mask"] == expected["mask"]) > 0.999


@pytest.mark.parametrize(("kind", "metric"), [("poser", "keypoint_AP"), ("binary", "ROC_AUC")])
def test_it_is_tested_with_no_config(request, bundle_of, tmp_path, kind, metric):
    task, file = request.getfixturevalue(kind), next(bundle_of(kind, "fp32", "onnxruntime").glob("*.onnx"))
    main(["--mode", "test", "--weights", str(file), "--data", task.pipe_cfg.DATA.ROOT, "--output", str(tmp_path)])
    expected = read_json(results(task) / "eval/metrics.json")[metric]
    assert read_json(tmp_path / "eval/metrics.json")[metric] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("text", "message"), [("{", "damaged"), ('{"format_version": 2}', "newer format")])
def test_a_description_that_cannot_be_read_is_refused(bundle_of, tmp_path, text, message):
    model = onnx.load(next(bundle_of("classifier", "fp32", "onnxruntime").glob("*.onnx")))
    onnx.helper.set_model_props(model, {"edgepipe": text})
    onnx.save(model, tmp_path / "a.onnx")
    with pytest.raises(UsageError, match=message):
        load(tmp_path / "a.onnx")


def test_providers_go_by_their_short_names():
    available = [f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CoreML", "QNN", "Dml")]
    actual = [find_provider(name, available)[0] for name in ("TensorRT", "cuda", "Core ML", "QNN", "DirectML")]
    assert actual == available
    assert find_provider(("CUDA", {"device_id": 1}), available) == (available[1], {"device_id": 1})


def test_the_self_test_names_what_ran_and_a_missing_provider_is_an_error(bundle_of):
    infer = bundle_of("classifier", "fp32", "onnxruntime") / "infer.py"
    assert "ran on CPUExecutionProvider" in python(infer, "--self-test", check=0).stdout
    assert "has no provider TensorRT" in python(infer, "--self-test", "--provider", "TensorRT", check=2).stderr
    with pytest.raises(BundleError, match="no providers"):
        Model(bundle_of("classifier"), providers=["CUDA"])


@pytest.mark.skipif("AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="it is not built in")
def test_a_provider_that_leaves_all_to_the_processor_fails_the_self_test(bundle_of):
    """That provider starts, but runs only its own operators, and the model has none of them."""
    bundle = bundle_of("classifier", "fp32", "onnxruntime")
    assert "took nothing" in python(bundle / "infer.py", "--self-test", "--provider", "Azure", check=1).stdout
    assert Model(bundle, providers="CPU")(np.zeros((9, 9, 3), np.uint8))["labels"]
