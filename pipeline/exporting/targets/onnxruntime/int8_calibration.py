"""Static int8 for ONNX Runtime, in the QDQ form, with a scale for each output channel of a layer's weights."""

import copy
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnx import ModelProto

from pipeline.exporting.onnx.graphs import fold_constants, with_min_opset
from pipeline.exporting.onnx.int8_constants import unshare_int8_constants
from pipeline.exporting.proof.target import ConvertedModel, Quantiser, refuse_on_error
from pipeline.exporting.targets.int8_graph import GraphNode, LayerGraph, input_feed
from pipeline.exporting.targets.onnxruntime.symmetric import adapt_for_tensorrt, unsigned_replacements
from pipeline.runtime.backends.providers import UNSIGNED_INT8
from pipeline.types import Arrays

LAYER_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Between layers, these run in int8 too. Others, such as a softmax or a normalisation, need more than 8 bits.
CONNECTOR_OPS = ("Relu", "Clip", "LeakyRelu", "Sigmoid", "Add", "Mul", "Concat", "Split", "Resize", "MaxPool",
                 "AveragePool", "GlobalAveragePool", "Reshape", "Transpose")  # fmt: skip
PER_CHANNEL_OPSET = 13


class OnnxRuntimeQuantiser(Quantiser):
    """Its activations are symmetric int8, which is all that TensorRT takes, or else uint8 with zero points."""

    def __init__(
        self,
        model: ModelProto,
        samples: Sequence[Arrays],
        serialise: Callable[[ModelProto, str], ConvertedModel],
        is_symmetric: bool,
    ) -> None:
        self.serialise, self.is_symmetric = serialise, is_symmetric
        self.model = fold_constants(with_min_opset(model, PER_CHANNEL_OPSET), "the model")
        graph = self.model.graph
        _name_nodes_uniquely(graph)
        weights = {tensor.name for tensor in graph.initializer}
        nodes = [
            GraphNode(node.name, node.input, node.output, node.op_type in LAYER_OPS and node.input[1] in weights)
            for node in graph.node
        ]
        self.graph = LayerGraph(nodes, [value.name for value in graph.output])
        self.layers = self.graph.layers
        self.float_layers = self.graph.output_layers()
        self.ranges = _calibrate_ranges(self.model, samples) if self.layers else None

    def quantise(self, layers: Collection[str]) -> ConvertedModel:
        from onnxruntime.quantization import QDQQuantizer, QuantType

        with refuse_on_error("onnxruntime's quantiser"):
            quantiser = QDQQuantizer(
                copy.deepcopy(self.model),
                per_channel=True,
                reduce_range=False,
                weight_qType=QuantType.QInt8,
                activation_qType=QuantType.QInt8 if self.is_symmetric else QuantType.QUInt8,
                tensors_range=copy.deepcopy(self.ranges),
                nodes_to_quantize=self._nodes_to_quantise(layers),
                nodes_to_exclude=[],
                op_types_to_quantize=[*LAYER_OPS, *CONNECTOR_OPS],
                extra_options={"ActivationSymmetric": self.is_symmetric},
            )
            quantiser.quantize_model()
            quantiser.model.topological_sort()
        model = quantiser.model.model
        unshare_int8_constants(model.graph)
        if not self.is_symmetric:
            return self.serialise(model, "int8")
        adapt_for_tensorrt(model.graph)
        return replace(self.serialise(model, "int8"), options={UNSIGNED_INT8: unsigned_replacements()})

    def choose_float_layers(
        self, prove: Callable[[ConvertedModel], None], measure_error: Callable[[ConvertedModel], float]
    ) -> list[str]:
        """Prove a symmetric file also as TensorRT reads it, where a ReLU's values saturate sooner than in uint8."""

        def prove_both(model: ConvertedModel) -> None:
            prove(replace(model, options={}))
            prove(model)

        return super().choose_float_layers(prove_both if self.is_symmetric else prove, measure_error)

    def _nodes_to_quantise(self, layers: Collection[str]) -> list[str]:
        """Return those layers and their connectors. A ReLU goes with the node before it, whose range it halves."""
        nodes = self.model.graph.node
        chosen = set(self.graph.with_connectors(layers))
        outputs = {tensor for node in nodes if node.name in chosen for tensor in node.output}
        relus = [node.name for node in nodes if node.op_type in ("Relu", "Clip") and node.input[0] in outputs]
        return [*chosen, *relus]


def _name_nodes_uniquely(graph: onnx.GraphProto) -> None:
    taken: set[str] = set()
    for index, node in enumerate(graph.node):
        if not node.name or node.name in taken:
            node.name = f"{node.op_type}#{index}"
        taken.add(node.name)


def _calibrate_ranges(model: ModelProto, samples: Sequence[Arrays]) -> object:
    """Return the minimum and the maximum of each tensor, in the quantiser's own form."""
    from onnxruntime.quantization import create_calibrator

    input_names = {value.name for value in model.graph.input}
    feeds = (input_feed(sample, input_names) for sample in samples)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        onnx.save(model, file)
        calibrator = create_calibrator(file, [*LAYER_OPS, *CONNECTOR_OPS], str(Path(folder, "watched.onnx")))
        calibrator.collect_data(SimpleNamespace(get_next=lambda: next(feeds, None)))
        return calibrator.compute_data()
