"""Symmetric int8 as TensorRT takes it, and the edit that makes the same file quick on a processor.

ONNX Runtime's processor kernels want uint8. It converts an int8 tensor by itself only where one node reads it, and it
fuses a ReLU only where 0 is the lowest level. So the activations share two zero points, which the backend replaces as
it loads the file.
"""

from collections import Counter

import numpy as np
from onnx import GraphProto, TensorProto, numpy_helper

from pipeline.exporting.onnx.graphs import replace_all

QUANTISE, DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
ZERO_POINT, RELU_ZERO_POINT = "edgepipe_zero_point", "edgepipe_relu_zero_point"
UNSIGNED_VALUES = {ZERO_POINT: 128, RELU_ZERO_POINT: 0}


def adapt_for_tensorrt(graph: GraphProto) -> None:
    """Rewrite what the quantiser has made of a graph with symmetric int8 activations."""
    _dequantise_biases(graph)
    _fuse_relus(graph)
    _share_zero_points(graph)
    used = {name for node in graph.node for name in node.input}
    # Only what the quantiser added goes: a subgraph may read any other tensor.
    added = ("_scale", "_zero_point", "_quantized")
    kept = [tensor for tensor in graph.initializer if tensor.name in used or not tensor.name.endswith(added)]
    replace_all(graph.initializer, kept)


def unsigned_replacements() -> list[list[str]]:
    """Return pairs of bytes in hex, each of one length: a zero point as the file holds it, and the same in uint8."""
    pairs = [(_scalar(name, np.int8(0)), _scalar(name, np.uint8(value))) for name, value in UNSIGNED_VALUES.items()]
    return [[tensor.SerializeToString().hex() for tensor in pair] for pair in pairs]


def _scalar(name: str, value: np.generic) -> TensorProto:
    return numpy_helper.from_array(np.array(value), name)


def _dequantise_biases(graph: GraphProto) -> None:
    """Store the int32 biases as floats, since TensorRT dequantises no int32. A processor rounds them again itself."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    int32 = {name for name, tensor in tensors.items() if tensor.data_type == TensorProto.INT32}
    for node in [node for node in graph.node if node.op_type == DEQUANTISE and node.input[0] in int32]:
        levels, scale = (numpy_helper.to_array(tensors[name]) for name in node.input[:2])
        graph.initializer.append(numpy_helper.from_array((levels * scale).astype(scale.dtype), node.output[0]))
        graph.node.remove(node)


def _fuse_relus(graph: GraphProto) -> None:
    """Round only after a ReLU, and not also before it, so that it runs in one kernel with the layer that it follows."""
    producers = {name: node for node in graph.node for name in node.output}
    readers = Counter([*(name for node in graph.node for name in node.input), *(value.name for value in graph.output)])
    rounded = {node.input[0] for node in graph.node if node.op_type == QUANTISE}
    for relu in [node for node in graph.node if node.op_type == "Relu" and node.output[0] in rounded]:
        dequantise = producers.get(relu.input[0])
        if dequantise is None or dequantise.op_type != DEQUANTISE or dequantise.input[0] not in producers:
            continue
        quantise = producers[dequantise.input[0]]
        if readers[quantise.output[0]] == readers[dequantise.output[0]] == 1:
            relu.input[0] = quantise.input[0]
            graph.node.remove(quantise)
            graph.node.remove(dequantise)


def _share_zero_points(graph: GraphProto) -> None:
    """Give each activation one of the two zero points. Pooling or resizing keeps its input's, as it keeps its scale."""
    relus = {node.output[0] for node in graph.node if node.op_type == "Relu"}
    quantisers = [node for node in graph.node if node.op_type == QUANTISE]
    shared = {node.input[2]: ZERO_POINT for node in quantisers}
    shared |= {node.input[2]: RELU_ZERO_POINT for node in quantisers if node.input[0] in relus}
    levels = {node.output[0] for node in quantisers}
    for node in graph.node:
        if node.op_type == QUANTISE or (node.op_type == DEQUANTISE and node.input[0] in levels):
            node.input[2] = shared[node.input[2]]
    graph.initializer.extend(_scalar(name, np.int8(0)) for name in UNSIGNED_VALUES)
    replace_all(graph.value_info, [value for value in graph.value_info if value.name not in levels])
