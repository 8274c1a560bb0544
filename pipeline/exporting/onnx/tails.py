"""Cutting off the NMS, top-k or argmax that ends a graph. ncnn has none of them, and a decoder does their work."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from pipeline.errors import UsageError
from pipeline.exporting.onnx.running import onnx_runner
from pipeline.exporting.onnx.values import Value, end_at, joined, needed_for

TAILS = ("NonMaxSuppression", "TopK", "ArgMax")
LAYERS = ("Conv", "Gemm", "MatMul")
OF_SCORES = ("Softmax", "LogSoftmax")  # a decoder wants the logits before these


def shapes_in(model: onnx.ModelProto) -> dict[str, list[int]]:
    values = (*model.graph.input, *model.graph.value_info, *model.graph.output)
    return {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}


def cut_tail(model: onnx.ModelProto, for_decoder: bool, path: Path, form: str) -> str:
    """Returns the node that was cut off, in words; nothing if the graph is as it was.

    `form` says what the boxes of a table before the tail are: `corners`, `centres`, or '' if that is not known.
    """
    graph, shapes = model.graph, shapes_in(model)
    makers = {name: node for node in graph.node for name in node.output}
    tail = next((node for node in graph.node if node.op_type in TAILS), None)
    last = makers.get(graph.output[0].name)
    if tail is None and for_decoder and len(graph.output) == 1 and last and last.op_type in OF_SCORES:
        tail = last
    if tail is None:
        return ""
    described, before = f"the {tail.op_type} node {tail.name or tail.output[0]}", needed_for(graph, tail.input)
    tables = [
        node.output[0] for node in before if node.op_type == "Concat" and _is_table(shapes.get(node.output[0], []))
    ]
    is_table = bool(tables) and tail.op_type not in OF_SCORES
    kept = tables[-1] if is_table else tail.input[0]
    while kept in makers and makers[kept].op_type in OF_SCORES:
        kept = makers[kept].input[0]
    after = _following(graph, tail)
    goes_on = any(makers[name].op_type in LAYERS for name in after)  # so that is no tail
    first = shapes.get(graph.output[0].name, [])
    if for_decoder and len(first) == 3 and all(first) and (goes_on or not is_table):
        return ""  # a list of objects, which is decoded as it is
    if not for_decoder or len(shapes.get(kept, ())) not in ((3,) if is_table else (2, 4)) or goes_on:
        advice = "export the model without it" + ", or give a task's config or a decoder" * (not for_decoder)
        if not for_decoder and tail.op_type != "NonMaxSuppression":  # whose output has no fixed shape
            advice += ". The targets onnxruntime, openvino and web may take it as it is"
        raise UsageError(f"{path} has {described}, which ncnn can't run; {advice}")
    prototypes = [v.name for v in graph.output if is_table and v.name not in after and len(shapes[v.name]) == 4]
    end_at(graph, [kept, *prototypes])
    if is_table and (form == "corners" or (not form and _has_corners(model))):
        table = Value(graph, kept)
        start, end = table.part(0, 2), table.part(2, 4)
        end_at(graph, [joined((start + end) * 0.5, end - start, table.part(4, shapes[kept][1])).name, *prototypes])
    return described


def _is_table(shape: list[int]) -> bool:
    return len(shape) == 3 and 4 < shape[1] < shape[2]


def _following(graph: Any, first: Any) -> set[str]:
    """The tensors that depend on that node."""
    names = set(first.output)
    for node in graph.node:
        if names.intersection(node.input):
            names.update(node.output)
    return names


def _has_corners(model: onnx.ModelProto) -> bool:
    """Before a tail, a table may hold corners. With centres and sizes, most cells' sizes are the smaller figures."""
    table, *_ = onnx_runner(model.SerializeToString())(
        [np.full(shapes_in(model)[model.graph.input[0].name][1:], 0.5, "f4")]
    )
    return bool((table[0, 2:4] >= table[0, :2]).all(0).mean() > 0.9)
