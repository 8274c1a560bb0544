"""int8 for LiteRT, with ai-edge-quantizer. It is imported only once the extra is known to be installed."""

import copy
import re
from collections.abc import Collection, Sequence

import numpy as np
from ai_edge_litert.schema_py_generated import BufferT, BuiltinOperator, ModelT, OperatorT
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import Quantizer, qtyping
from ai_edge_quantizer.calibrator import Calibrator
from ai_edge_quantizer.recipe_manager import RecipeManager
from ai_edge_quantizer.utils import tfl_flatbuffer_utils as flatbuffer
from ai_edge_quantizer.utils.qsv_utils import min_max_update

from pipeline.exporting.proof.target import ConvertedModel, Quantiser, refuse_on_error
from pipeline.exporting.targets.int8_graph import GraphNode, LayerGraph
from pipeline.types import Arrays

Op = qtyping.TFLOperationName
LAYER_OPS = (Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.CONV_2D_TRANSPOSE, Op.FULLY_CONNECTED)
TO_CHANNELS_FIRST = [0, 3, 1, 2]


class LiteRtQuantiser(Quantiser):
    """With all of its layers, the model is in full int8, its inputs and outputs too, as an NPU needs it."""

    def __init__(self, tflite: bytes, samples: Sequence[Arrays], outputs: Sequence[Arrays]) -> None:
        self.tflite, self.output_scales = equalise_output_channels(tflite, outputs)
        model = flatbuffer.read_model(bytearray(self.tflite))
        graph = model.subgraphs[0]
        self.scopes: dict[str, str] = {}  # by which a recipe names each node
        nodes = []
        for index, operator in enumerate(graph.operators):
            op = flatbuffer.TFL_OP_CODE_TO_NAME.get(model.operatorCodes[operator.opcodeIndex].builtinCode)
            name = f"{op.value.lower() if op else 'operator'}_{index}"
            self.scopes[name] = flatbuffer.get_op_scope(operator, graph.tensors)
            inputs, results = list(map(str, operator.inputs)), list(map(str, operator.outputs))
            nodes.append(GraphNode(name, inputs, results, is_layer=op in LAYER_OPS))
        self.graph = LayerGraph(nodes, list(map(str, graph.outputs)))
        self.layers = self.graph.layers
        feeds = [{f"args_{index}": array[None] for index, array in enumerate(sample)} for sample in samples]
        calibrator = Calibrator(bytearray(self.tflite), num_threads=1, qsv_update_func=min_max_update)
        calibrator.calibrate({"serving_default": feeds}, _int8_recipe([".*"]))
        self.ranges = calibrator.get_model_qsvs()

    def quantise(self, layers: Collection[str]) -> ConvertedModel:
        is_full = set(layers) == set(self.layers)
        patterns = [f"^{re.escape(self.scopes[name])}$" for name in self.graph.with_connectors(layers)]
        with refuse_on_error("ai-edge-quantizer"):
            recipe = _int8_recipe([".*"] if is_full else patterns)
            quantiser = Quantizer(bytearray(self.tflite), recipe.get_quantization_recipe())
            result = quantiser.quantize(copy.deepcopy(self.ranges), enable_progress_report=False)
        return ConvertedModel("int8", {"tflite": bytes(result.quantized_model)}, {"output_scales": self.output_scales})


def _int8_recipe(patterns: Sequence[str]) -> RecipeManager:
    """Return a recipe with weights and activations in int8, for the nodes whose scopes match."""
    recipe = RecipeManager()
    for pattern in patterns:
        recipe.add_static_config(pattern, Op.ALL_SUPPORTED, activation_num_bits=8, weight_num_bits=8)
    return recipe


def equalise_output_channels(tflite: bytes, outputs: Sequence[Arrays]) -> tuple[bytes, list[list[float]]]:
    """Bring each output's channels to one range, since in full int8 they share one scale.

    Box edges, points and logits lie in one map, and their ranges differ a hundredfold. The last convolution is divided
    by a factor for each channel, and the bundle multiplies by it again. `outputs` are the calibration samples'.
    Returns the changed model, and each output's factors: none where no convolution makes it directly.
    """
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(tflite))
    tensors = {entry.name.decode(): entry.tensorIndex for entry in model.signatureDefs[0].outputs}
    factors = []
    for index, maps in enumerate(zip(*outputs, strict=True)):
        buffers = _last_convolution_buffers(model, tensors[f"output_{index}"])
        # By size, not by range: a class that calibration never met still has room for a high logit.
        peaks = np.abs(maps).max((0, 2, 3)).clip(1e-3) if buffers else np.zeros(0)
        for buffer in buffers:
            rows = np.frombuffer(bytes(buffer.data), "<f4").reshape(len(peaks), -1)
            buffer.data = np.frombuffer((rows / peaks[:, None]).astype("<f4").tobytes(), np.uint8)
        factors.append(peaks.tolist())
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model)), factors


def _last_convolution_buffers(model: ModelT, output: int) -> list[BufferT]:
    """Return the weights and bias of an output's convolution, if only a transpose follows it and they aren't shared."""
    graph = model.subgraphs[0]
    producers = {tensor: operator for operator in graph.operators for tensor in operator.outputs}
    inputs = [tensor for operator in graph.operators for tensor in operator.inputs]
    buffer_uses = [graph.tensors[tensor].buffer for tensor in inputs]
    tensor_uses = [*graph.outputs, *inputs]

    def sole_producer(tensor: int, opcode: int) -> OperatorT | None:
        operator = producers.get(tensor)
        matches = operator and model.operatorCodes[operator.opcodeIndex].builtinCode == opcode
        return operator if matches and tensor_uses.count(tensor) == 1 else None

    transpose = sole_producer(output, BuiltinOperator.TRANSPOSE)
    if not transpose:
        return []
    order = np.frombuffer(bytes(model.buffers[graph.tensors[transpose.inputs[1]].buffer].data), "<i4")
    convolution = sole_producer(transpose.inputs[0], BuiltinOperator.CONV_2D)
    if not convolution or convolution.builtinOptions.fusedActivationFunction or order.tolist() != TO_CHANNELS_FIRST:
        return []
    indices = [graph.tensors[tensor].buffer for tensor in convolution.inputs[1:]]
    is_private = all(buffer_uses.count(index) == 1 and model.buffers[index].data is not None for index in indices)
    return [model.buffers[index] for index in indices] if is_private else []
