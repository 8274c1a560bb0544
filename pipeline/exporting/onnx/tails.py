"""Cutting off the NMS, top-k or argmax that ends a graph. ncnn has none of them, and a decoder does their work."""

from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

from pipeline.errors import UsageError
from pipeline.exporting.onnx.graph_tensor import GraphTensor, concat, xyxy_to_cxcywh
from pipeline.exporting.onnx.graphs import onnx_runner, set_outputs, tensor_shapes, upstream_nodes

TAIL_OPS = ("NonMaxSuppression", "TopK", "ArgMax")
LAYER_OPS = ("Conv", "Gemm", "MatMul")
SOFTMAX_OPS = ("Softmax", "LogSoftmax")  # a decoder wants the logits before these


def cut_tail(model: ModelProto, path: Path, box_format: str, *, for_decoder: bool) -> str:
    """Cut the graph's tail off, and return its first node in words; or '' if the graph stays as it was.

    `box_format` is that of a table before the tail: "xyxy", "cxcywh", or '' if it is not known.
    """
    graph = model.graph
    shapes = tensor_shapes(graph)
    producers = {name: node for node in graph.node for name in node.output}
    tail = next((node for node in graph.node if node.op_type in TAIL_OPS), None)
    last = producers.get(graph.output[0].name)
    if tail is None and for_decoder and len(graph.output) == 1 and last and last.op_type in SOFTMAX_OPS:
        tail = last
    if tail is None:
        return ""
    description = f"the {tail.op_type} node {tail.name or tail.output[0]}"

    table = "" if tail.op_type in SOFTMAX_OPS else _find_table(model, tail, shapes)
    new_output = table or tail.input[0]
    while new_output in producers and producers[new_output].op_type in SOFTMAX_OPS:
        new_output = producers[new_output].input[0]
    downstream = _downstream_tensors(graph, tail)
    has_layers_after = any(producers[name].op_type in LAYER_OPS for name in downstream)  # so that is no tail
    first_shape = shapes.get(graph.output[0].name, [])
    if for_decoder and len(first_shape) == 3 and all(first_shape) and (has_layers_after or not table):
        return ""  # a list of objects, which is decoded as it is
    is_decodable = bool(table) or len(shapes.get(new_output, ())) in (2, 4)
    if not for_decoder or not is_decodable or has_layers_after:
        advice = "export the model without it"
        if not for_decoder:
            advice += ", or give a task's config or a decoder"
            if tail.op_type != "NonMaxSuppression":  # whose output has no fixed shape
                advice += ". The targets onnxruntime, openvino and web may take it as it is"
        raise UsageError(f"{path} has {description}, which ncnn can't run; {advice}")
    if not table:
        set_outputs(model, [new_output])
        return description

    prototypes = [out.name for out in graph.output if out.name not in downstream and len(shapes[out.name]) == 4]
    set_outputs(model, [table, *prototypes])
    if box_format == "xyxy" or (not box_format and _looks_like_xyxy(model)):
        tensor = GraphTensor(graph, table)
        set_outputs(model, [concat(*xyxy_to_cxcywh(tensor), tensor.slice(4, shapes[table][1])).name, *prototypes])
    return description


def _find_table(model: ModelProto, tail: NodeProto, shapes: dict[str, list[int]]) -> str:
    """Return the name of the last table of (1, 4 + scores, cells) before the tail, or ''."""
    for node in reversed(upstream_nodes(model, [name for name in tail.input if name])):
        shape = shapes.get(node.output[0], [])
        if node.op_type == "Concat" and len(shape) == 3 and 4 < shape[1] < shape[2]:
            return node.output[0]
    return ""


def _downstream_tensors(graph: GraphProto, first: NodeProto) -> set[str]:
    names = set(first.output)
    for node in graph.node:
        if names.intersection(node.input):
            names.update(node.output)
    return names


def _looks_like_xyxy(model: ModelProto) -> bool:
    """Return whether the table holds corners. With centres and sizes, most cells' sizes are the smaller numbers."""
    grey = np.full(tensor_shapes(model.graph)[model.graph.input[0].name][1:], 0.5, "f4")
    table = onnx_runner(model.SerializeToString())([grey])[0]
    return bool((table[0, 2:4] >= table[0, :2]).all(0).mean() > 0.9)
