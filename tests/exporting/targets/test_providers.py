"""What accelerators are given. Their runtimes are mocks, and their rules are checked on the file."""

import collections
import json
import shutil
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import read_json, write
from onnx import TensorProto, numpy_helper
from torch import nn

from pipeline import UsageError, export
from pipeline.deploy.infer import BundleError, Model
from pipeline.runtime.backends import openvino
from pipeline.runtime.backends.backend import BackendOptions

TENSORRT, COREML, QNN, CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CoreML", "QNN", "CPU"))
REAL_SESSION = onnxruntime.InferenceSession
SAMPLES = torch.rand(4, 3, 12, 16, generator=torch.Generator().manual_seed(1)) - 0.3


class Residual(nn.Module):
    """Its first ReLU, once pooled, has two readers, and so have the weights of one layer."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.body = nn.Sequential(shared := nn.Conv2d(8, 8, 1), nn.ReLU6(), shared)
        self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 2, 1))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.body(x))


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("int8")
    export(Residual(), SAMPLES, folder, targets=["onnxruntime"], precision="int8", calibration=[SAMPLES])
    return folder / "deploy_onnxruntime"


@pytest.fixture
def edited(int8, tmp_path):
    """Returns a copy of the bundle, with those fields in its manifest."""

    def edit(**fields):
        manifest = shutil.copytree(int8, tmp_path / "edited") / next(int8.glob("*.onnx")).with_suffix(".json").name
        network, post = read_json(manifest)
        return write(manifest, json.dumps([network | fields, post]))

    return edit


@pytest.fixture
def session(monkeypatch, tmp_path):
    mock = MagicMock()
    mock.return_value.get_providers.return_value = [TENSORRT, COREML, QNN, CPU]
    monkeypatch.setattr(onnxruntime, "InferenceSession", mock)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, COREML, CPU])
    monkeypatch.setenv("EDGEPIPE_CACHE", str(tmp_path / "cache"))
    return mock


def options_of(session):
    return session.call_args.args[2][0][1]


def optimised(session, file, level):
    """Return the graph that onnxruntime makes on the processor, from the model and the settings that the mock got."""
    model, settings, _ = session.call_args.args
    settings.optimized_model_filepath = str(file)
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    REAL_SESSION(model, settings, [CPU])
    return onnx.load(file).graph


def assert_tensorrt_parses(graph):
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")]
    assert nodes
    for node in nodes:
        scale, zero_point = (numpy_helper.to_array(tensors[name]) for name in node.input[1:])
        assert zero_point.dtype == np.int8 and not zero_point.any() and (scale > 0).all()
        assert tensors[node.input[0]].data_type == TensorProto.INT8 if node.input[0] in tensors else scale.size == 1


def test_int8_is_symmetric_with_float_biases_and_reaches_tensorrt_so(int8, session, tmp_path):
    model = onnx.load(next(int8.glob("*.onnx")))
    onnx.checker.check_model(model, full_check=True)
    assert_tensorrt_parses(model.graph)
    Model(int8, providers="TensorRT")
    assert options_of(session)["trt_int8_enable"]
    assert_tensorrt_parses(optimised(session, tmp_path / "basic.onnx", "BASIC"))  # which is what a provider is offered


@pytest.mark.skipif(int(onnxruntime.__version__.split(".")[1]) < 23, reason="it can't fuse a layer with a float bias")
def test_on_the_processor_every_int8_layer_is_fused_with_its_relu(int8, session, tmp_path):
    Model(int8)
    counts = collections.Counter(node.op_type for node in optimised(session, tmp_path / "a.onnx", "EXTENDED").node)
    assert (counts["QLinearConv"], counts["QLinearAdd"], counts["Relu"]) == (4, 1, 0)


def test_int8_with_zero_points_runs_on_the_processor_and_is_refused_on_tensorrt(edited, session):
    manifest = edited(options={})
    assert Model(manifest)
    with pytest.raises(BundleError, match=r"only symmetric int8.*Deploy the model again"):
        Model(manifest, providers="TensorRT,CPU")


@pytest.mark.parametrize(
    ("precision", "fp16", "expected"),
    [("fp32", None, False), ("fp16", None, True), ("fp32", True, True), ("fp16", False, False)],
)
def test_tensorrt_gets_fp16_when_asked(edited, session, precision, fp16, expected):
    Model(edited(precision=precision, options={}), fp16=fp16, providers=[("TensorRT", {"device_id": 1})])
    assert options_of(session).items() >= {"trt_fp16_enable": expected, "device_id": 1}.items()


def test_tensorrt_s_cache_is_named_by_the_model_s_content(int8, session, tmp_path, monkeypatch, capsys):
    digest = Model(int8, providers="TensorRT").network["files"]["onnx"]["sha256"]
    (folder,) = (tmp_path / "cache/tensorrt").iterdir()
    assert folder.name == digest and options_of(session)["trt_engine_cache_path"] == str(folder)
    assert options_of(session)["trt_engine_cache_enable"]
    monkeypatch.setenv("EDGEPIPE_CACHE", str(write(tmp_path / "file", "")))
    Model(int8, providers="TensorRT")
    assert "trt_engine_cache_enable" not in options_of(session) and "EDGEPIPE_CACHE" in capsys.readouterr().err


def test_core_ml_gets_the_format_that_has_fp16(int8, session):
    Model(int8, providers=[("CoreML", {"MLComputeUnits": "ALL"})])
    assert options_of(session) == {"ModelFormat": "MLProgram", "MLComputeUnits": "ALL"}


def test_qnn_s_plugin_is_registered_once_and_chosen_by_its_devices(int8, session, monkeypatch):
    plugin = SimpleNamespace(get_library_path=lambda: "qnn.so", get_qnn_htp_path=lambda: "htp.so")
    plugin.__spec__ = ModuleSpec("onnxruntime_qnn", None)
    devices, settings = [SimpleNamespace(ep_name=CPU)], MagicMock()
    mocks = {
        "register_execution_provider_library": lambda name, path: devices.append(SimpleNamespace(ep_name=name)),
        "get_ep_devices": lambda: devices,
        "SessionOptions": lambda: settings,
    }
    for name, mock in mocks.items():
        monkeypatch.setattr(onnxruntime, name, mock, raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", plugin)
    Model(int8, providers="QNN")
    settings.add_provider_for_devices.assert_called_with(devices[1:], {"backend_path": "htp.so"})
    Model(int8, providers=[("QNN", {"backend_type": "gpu"}), "CPU"])
    settings.add_provider_for_devices.assert_called_with(devices[1:], {"backend_type": "gpu"})
    assert len(devices) == 2 and session.call_args.args[2] is None


def start_openvino(monkeypatch, device, precision, fp16):
    library, manifest = MagicMock(), MagicMock(options={}, network={"precision": precision})
    monkeypatch.setattr(openvino, "import_openvino", lambda: library)
    backend = openvino.OpenVinoBackend(manifest, BackendOptions(0, fp16, [device]))
    return library.Core().compile_model.call_args.args[2].get("INFERENCE_PRECISION_HINT"), backend.arithmetic


@pytest.mark.parametrize(
    ("device", "precision", "fp16", "expected"),
    [
        ("GPU", "fp16", False, ("f32", "fp32")),
        ("AUTO", "fp32", False, ("f32", "fp32")),
        ("GPU.1", "fp32", None, ("f32", "fp32")),
        ("GPU", "fp32", True, ("f16", "fp16")),
        ("GPU", "fp16", None, (None, "fp16")),
        ("NPU", "fp32", None, (None, "fp16")),
    ],
)
def test_openvino_computes_in_the_precision_that_was_asked_for(monkeypatch, device, precision, fp16, expected):
    assert start_openvino(monkeypatch, device, precision, fp16) == expected


def test_openvino_s_npu_refuses_to_do_without_fp16(monkeypatch):
    with pytest.raises(BundleError, match="only in fp16"):
        start_openvino(monkeypatch, "NPU", "fp32", fp16=False)


def test_a_bundle_lists_what_it_needs_and_a_user_s_own_list_stays(int8, tmp_path):
    assert (int8 / "requirements.txt").read_text().split() == ["onnxruntime", "numpy", "opencv-python-headless>=4.5.1"]
    assert "requirements.txt" in read_json(int8 / "verification.json")["files"]
    mine = write(tmp_path / "requirements.txt", "flask\n")
    with pytest.raises(UsageError, match=r"holds requirements\.txt"):
        export(Residual(), SAMPLES, tmp_path)
    assert mine.read_text() == "flask\n"
