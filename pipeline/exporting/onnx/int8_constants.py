"""Giving each reader of an int8 constant its own copy.

On x86 without VNNI, onnxruntime converts them to uint8 against overflow, and fails on one that it meets twice.
"""

import copy

from onnx import GraphProto, NodeProto, TensorProto


def unshare_int8_constants(graph: GraphProto) -> None:
    tensors = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}

    def dequantisers() -> list[NodeProto]:
        return [node for node in graph.node if node.op_type == "DequantizeLinear" and node.input[0] in tensors]

    for node in dequantisers():
        _repeat_for_each_reader(graph, node)
    taken = set()
    for node in dequantisers():
        for index, name in enumerate(node.input):
            if name in taken and name in tensors:
                graph.initializer.append(tensors[name])
                node.input[index] = graph.initializer[-1].name = f"{name}_for_{node.output[0]}"
            taken.add(name)


def _repeat_for_each_reader(graph: GraphProto, node: NodeProto) -> None:
    reads = [(other, index) for other in graph.node for index, name in enumerate(other.input) if name == node.output[0]]
    for number, (reader, index) in enumerate(reads[1:], 1):
        twin = copy.deepcopy(node)
        reader.input[index] = twin.output[0] = twin.name = f"{node.output[0]}_copy{number}"
        graph.node.insert(list(graph.node).index(node), twin)
