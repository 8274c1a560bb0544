"""fp16 and int8 for LiteRT, with ai-edge-quantizer. It is imported only once the extra is known to be installed."""

import copy
import re
from collections.abc import Collection, Sequence
from typing import Any

from ai_edge_quantizer import Quantizer, qtyping
from ai_edge_quantizer.algorithm_manager import AlgorithmName
from ai_edge_quantizer.calibrator import Calibrator
from ai_edge_quantizer.recipe_manager import RecipeManager
from ai_edge_quantizer.utils import tfl_flatbuffer_utils as flatbuffer
from ai_edge_quantizer.utils.qsv_utils import min_max_update

from pipeline.exporting.proof.target import Network, refusing
from pipeline.exporting.targets.layers import Layers, Node
from pipeline.exporting.targets.litert.levelling import level_outputs
from pipeline.types import Arrays

OPERATION = qtyping.TFLOperationName
LAYERS = (OPERATION.CONV_2D, OPERATION.DEPTHWISE_CONV_2D, OPERATION.CONV_2D_TRANSPOSE, OPERATION.FULLY_CONNECTED)
SIGNATURE = "serving_default"


def with_fp16_weights(model: bytes) -> bytes:
    quantiser = Quantizer(bytearray(model))
    weights = qtyping.TensorQuantizationConfig(num_bits=16, dtype=qtyping.TensorDataType.FLOAT)
    config = qtyping.OpQuantizationConfig(
        weight_tensor_config=weights, compute_precision=qtyping.ComputePrecision.FLOAT, explicit_dequantize=True
    )
    quantiser.update_quantization_recipe(".*", OPERATION.ALL_SUPPORTED, config, AlgorithmName.FLOAT_CASTING)
    return bytes(quantiser.quantize(enable_progress_report=False).quantized_model)


class LiteRtQuantiser:
    """With all of its layers, the model is in full int8, its inputs and outputs too, as an NPU needs it."""

    def __init__(self, model: bytes, samples: Sequence[Arrays], outputs: Sequence[Arrays]) -> None:
        self.model, self.scales = level_outputs(model, outputs)
        parsed = flatbuffer.read_model(bytearray(self.model))
        graph = parsed.subgraphs[0]
        self.scopes: dict[str, str] = {}  # by which a recipe names each node
        nodes = [self._node(number, operator, parsed) for number, operator in enumerate(graph.operators)]
        self.graph = Layers(nodes, list(map(str, graph.outputs)))
        self.layers = self.graph.names
        self.spared: list[str] = []
        feeds = [{f"args_{n}": array[None] for n, array in enumerate(sample)} for sample in samples]
        calibrator = Calibrator(bytearray(self.model), num_threads=1, qsv_update_func=min_max_update)
        calibrator.calibrate({SIGNATURE: feeds}, _recipe([".*"]))
        self.ranges = calibrator.get_model_qsvs()

    def _node(self, number: int, operator: Any, model: Any) -> Node:
        kind = flatbuffer.TFL_OP_CODE_TO_NAME.get(model.operatorCodes[operator.opcodeIndex].builtinCode)
        name = f"{kind.value.lower() if kind else 'operator'}_{number}"
        self.scopes[name] = flatbuffer.get_op_scope(operator, model.subgraphs[0].tensors)
        return Node(name, list(map(str, operator.inputs)), list(map(str, operator.outputs)), kind in LAYERS)

    def quantise(self, layers: Collection[str]) -> Network:
        is_full = set(layers) == set(self.layers)
        patterns = [f"^{re.escape(self.scopes[name])}$" for name in self.graph.with_joints(layers)]
        with refusing("ai-edge-quantizer"):
            recipe = _recipe([".*"] if is_full else patterns)
            quantiser = Quantizer(bytearray(self.model), recipe.get_quantization_recipe())
            result = quantiser.quantize(copy.deepcopy(self.ranges), enable_progress_report=False)
        return Network("int8", {"tflite": bytes(result.quantized_model)}, {"output_scales": self.scales})


def _recipe(patterns: Sequence[str]) -> RecipeManager:
    """Weights and activations in int8, for the nodes whose scopes match."""
    recipe = RecipeManager()
    for pattern in patterns:
        recipe.add_static_config(pattern, OPERATION.ALL_SUPPORTED, activation_num_bits=8, weight_num_bits=8)
    return recipe
