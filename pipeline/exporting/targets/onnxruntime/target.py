"""ONNX Runtime as a target."""

import copy
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import onnx

from pipeline.exporting.onnx.description import describe
from pipeline.exporting.onnx.outside import folded
from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.target import Network, Target, refusing
from pipeline.exporting.targets.layers import Layers, Node
from pipeline.runtime.backends.backend import Backend
from pipeline.runtime.backends.onnxruntime import OnnxRuntimeBackend
from pipeline.types import Arrays

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Between layers, these run in int8 too. Others, such as a softmax or a normalisation, need more than 8 bits.
JOINTS = ("Relu", "Clip", "LeakyRelu", "Sigmoid", "Add", "Mul", "Concat", "Split", "Resize", "MaxPool", "AveragePool",
          "GlobalAveragePool", "Reshape", "Transpose")  # fmt: skip
PER_CHANNEL_OPSET = 13
FP16_RANGE = {"min_positive_val": 6e-8, "max_finite_val": 65504.0}  # the converter would clip weights well inside it


class OnnxRuntimeTarget(Target):
    backend: ClassVar[type[Backend]] = OnnxRuntimeBackend
    converter = "onnxruntime"
    suffixes = ("onnx",)

    def convert(self, source: Path, sample: Arrays) -> Network:
        return self.network("fp32", onnx.load(source))

    def to_fp16(self, network: Network) -> Network:
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        with refusing("onnxruntime's fp16 converter"):
            model = convert_float_to_float16(_model_of(network), keep_io_types=True, **FP16_RANGE)
            OnnxModel.graph_topological_sort(model.graph)  # it puts its casts last
        return self.network("fp16", model)

    def calibrate(self, network: Network, child: Child, samples: Sequence[Arrays]) -> "OnnxRuntimeQuantiser":
        with refusing("onnxruntime's calibration"):
            return OnnxRuntimeQuantiser(self, _model_of(network), samples)

    def network(self, precision: str, model: onnx.ModelProto) -> Network:
        describe(model, self.job)
        return Network(precision, {"onnx": model.SerializeToString()}, {})


class OnnxRuntimeQuantiser:
    """Static int8 in the QDQ form, with a scale for each output channel of a layer's weights."""

    def __init__(self, target: OnnxRuntimeTarget, model: onnx.ModelProto, samples: Sequence[Arrays]) -> None:
        self.target, self.model = target, _prepared(model)
        graph = self.model.graph
        weights = {tensor.name for tensor in graph.initializer}
        nodes = [
            Node(node.name, node.input, node.output, node.op_type in LAYERS and node.input[1] in weights)
            for node in graph.node
        ]
        self.graph = Layers(nodes, [value.name for value in graph.output])
        self.layers, self.spared = self.graph.names, self.graph.last()
        self.ranges = _ranges(self.model, samples) if self.layers else None

    def quantise(self, layers: Collection[str]) -> Network:
        from onnxruntime.quantization import QDQQuantizer, QuantType

        with refusing("onnxruntime's quantiser"):
            quantiser = QDQQuantizer(
                copy.deepcopy(self.model),
                per_channel=True,
                reduce_range=False,
                weight_qType=QuantType.QInt8,
                activation_qType=QuantType.QUInt8,
                tensors_range=copy.deepcopy(self.ranges),
                nodes_to_quantize=self._nodes(layers),
                nodes_to_exclude=[],
                op_types_to_quantize=[*LAYERS, *JOINTS],
                extra_options={},
            )
            quantiser.quantize_model()
            quantiser.model.topological_sort()
        return self.target.network("int8", quantiser.model.model)

    def _nodes(self, layers: Collection[str]) -> list[str]:
        """A ReLU goes with the node before it, whose range it cuts in half."""
        chosen = set(self.graph.with_joints(layers))
        made = {tensor for node in self.model.graph.node if node.name in chosen for tensor in node.output}
        cuts = (node for node in self.model.graph.node if node.op_type in ("Relu", "Clip"))
        return [*chosen, *(node.name for node in cuts if node.input[0] in made)]


def _model_of(network: Network) -> onnx.ModelProto:
    return onnx.load_model_from_string(network.files["onnx"])


def _prepared(model: onnx.ModelProto) -> onnx.ModelProto:
    """With its constants folded, its shapes known, and a name of its own on each node."""
    if max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")) < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    model = folded(model, Path("the model"))
    taken: set[str] = set()
    for number, node in enumerate(model.graph.node):
        if not node.name or node.name in taken:
            node.name = f"{node.op_type}#{number}"
        taken.add(node.name)
    return model


def _ranges(model: onnx.ModelProto, samples: Sequence[Arrays]) -> Any:
    """The least and the greatest value of each tensor."""
    from onnxruntime.quantization import create_calibrator

    names = {value.name for value in model.graph.input}
    feeds = ({f"in{n}": array[None] for n, array in enumerate(each) if f"in{n}" in names} for each in samples)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        watched = str(Path(folder, "watched.onnx"))
        calibrator = create_calibrator(Path(folder, "model.onnx"), [*LAYERS, *JOINTS], watched)
        calibrator.collect_data(SimpleNamespace(get_next=lambda: next(feeds, None)))
        return calibrator.compute_data()
