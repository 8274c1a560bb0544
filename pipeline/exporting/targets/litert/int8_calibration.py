"""int8 for LiteRT, with ai-edge-quantizer. It is imported only once the extra is known to be installed."""

import copy
import re
from collections.abc import Collection, Sequence

from ai_edge_quantizer import Quantizer, qtyping
from ai_edge_quantizer.calibrator import Calibrator
from ai_edge_quantizer.recipe_manager import RecipeManager
from ai_edge_quantizer.utils import tfl_flatbuffer_utils as flatbuffer
from ai_edge_quantizer.utils.qsv_utils import min_max_update

from pipeline.exporting.proof.target import ConvertedModel, Quantiser, refuse_on_error
from pipeline.exporting.targets.int8_graph import GraphNode, LayerGraph
from pipeline.exporting.targets.litert.output_scaling import equalise_output_channels
from pipeline.types import Arrays

Op = qtyping.TFLOperationName
LAYER_OPS = (Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.CONV_2D_TRANSPOSE, Op.FULLY_CONNECTED)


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
