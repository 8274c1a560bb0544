"""Bringing the channels of an output to one range, since in full int8 they share one scale.

Box edges, points and logits lie in one map, and their ranges differ a hundredfold. The last convolution is divided
by a factor for each channel, and the bundle multiplies by it again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import BuiltinOperator
from ai_edge_litert.tools import flatbuffer_utils

from pipeline.types import Arrays

TO_CHANNELS_FIRST = [0, 3, 1, 2]


def level_outputs(content: bytes, outputs: Sequence[Arrays]) -> tuple[bytes, list[list[float]]]:
    """The changed model, and each output's factors: none where no convolution makes it directly.

    `outputs` are the model's for each calibration sample.
    """
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    tensors = {entry.name.decode(): entry.tensorIndex for entry in model.signatureDefs[0].outputs}
    factors = []
    for number, maps in enumerate(zip(*outputs, strict=True)):
        buffers = _last_convolution(model, tensors[f"output_{number}"])
        # By size, not by range: a class that calibration never met still has room for a high logit.
        peaks = np.abs(maps).max((0, 2, 3)).clip(1e-3) if buffers else np.zeros(0)
        for buffer in buffers:
            rows = np.frombuffer(bytes(buffer.data), "<f4").reshape(len(peaks), -1)
            buffer.data = np.frombuffer((rows / peaks[:, None]).astype("<f4").tobytes(), np.uint8)
        factors.append(peaks.tolist())
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model)), factors


def _last_convolution(model: Any, output: int) -> list[Any]:
    """The buffers of its weights and its bias, if only a transpose follows it and nothing else uses them."""
    graph = model.subgraphs[0]
    makers = {tensor: operator for operator in graph.operators for tensor in operator.outputs}
    uses = [graph.tensors[tensor].buffer for operator in graph.operators for tensor in operator.inputs]
    readers = [*graph.outputs, *(tensor for operator in graph.operators for tensor in operator.inputs)]

    def maker(tensor: int, kind: int) -> Any:
        operator = makers.get(tensor)
        is_kind = operator and model.operatorCodes[operator.opcodeIndex].builtinCode == kind
        return operator if is_kind and readers.count(tensor) == 1 else None

    if not (transpose := maker(output, BuiltinOperator.TRANSPOSE)):
        return []
    order = np.frombuffer(bytes(model.buffers[graph.tensors[transpose.inputs[1]].buffer].data), "<i4")
    convolution = maker(transpose.inputs[0], BuiltinOperator.CONV_2D)
    if not convolution or convolution.builtinOptions.fusedActivationFunction or order.tolist() != TO_CHANNELS_FIRST:
        return []
    own = [graph.tensors[tensor].buffer for tensor in convolution.inputs[1:]]
    is_private = all(uses.count(number) == 1 and model.buffers[number].data is not None for number in own)
    return [model.buffers[number] for number in own] if is_private else []
