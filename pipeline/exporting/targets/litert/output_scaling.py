"""Bringing the channels of an output to one range, since in full int8 they share one scale.

Box edges, points and logits lie in one map, and their ranges differ a hundredfold. The last convolution is divided
by a factor for each channel, and the bundle multiplies by it again.
"""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert.schema_py_generated import BufferT, BuiltinOperator, ModelT, OperatorT
from ai_edge_litert.tools import flatbuffer_utils

from pipeline.types import Arrays

TO_CHANNELS_FIRST = [0, 3, 1, 2]


def equalise_output_channels(tflite: bytes, outputs: Sequence[Arrays]) -> tuple[bytes, list[list[float]]]:
    """Return the changed model, and each output's factors: none where no convolution makes it directly.

    `outputs` are the model's for each calibration sample.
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
