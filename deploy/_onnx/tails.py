"""Cutting off the NMS, top-k or argmax that ends a graph. ncnn has none of them, and a decoder does their work."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pipeline import UsageError

from .running import onnx_runner

TAILS = ("NonMaxSuppression", "TopK", "ArgMax")
OF_SCORES = ("Softmax", "LogSoftmax")  # a decoder wants the logits before these


def shapes_in(model: onnx.ModelProto) -> dict[str, list[int]]:
    values = (*model.graph.input, *model.graph.value_info, *model.graph.output)
    return {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}


def cut_tail(model: onnx.ModelProto, for_decoder: bool, path: Path, is_end_to_end: bool) -> str:
    """Returns the node that was cut off, in words; nothing if the graph is as it was."""
    graph, shapes = model.graph, shapes_in(model)
    makers = {name: node for node in graph.node for name in node.output}
    tail = next((node for node in graph.node if node.op_type in TAILS), None)
    last = makers.get(graph.output[0].name)
    if tail is None and for_decoder and len(graph.output) == 1 and last and last.op_type in OF_SCORES:
        tail = last
    if tail is None:
        return ""
    described, before = f"the {tail.op_type} node {tail.name or tail.output[0]}", _needed(graph, list(tail.input))
    tables = [
        node.output[0] for node in before if node.op_type == "Concat" and _is_table(shapes.get(node.output[0], []))
    ]
    is_table = bool(tables) and tail.op_type not in OF_SCORES
    kept = tables[-1] if is_table else tail.input[0]
    while kept in makers and makers[kept].op_type in OF_SCORES:
        kept = makers[kept].input[0]
    # If the network goes on after the node, that is no tail.
    later = (
        node for node in graph.node if node.op_type in ("Conv", "Gemm") and tail in _needed(graph, list(node.input))
    )
    if not for_decoder or len(shapes.get(kept, ())) not in ((3,) if is_table else (2, 4)) or any(later):
        advice = "export the model without it" + ", or give a task's config or a decoder" * (not for_decoder)
        if not for_decoder and tail.op_type != "NonMaxSuppression":  # whose output has no fixed shape
            advice += ". The targets onnxruntime, openvino and web may take it as it is"
        raise UsageError(f"{path} has {described}, which ncnn can't run; {advice}")
    _end_at(graph, kept, shapes[kept])
    if is_table and (is_end_to_end or _has_corners(model)):  # an end-to-end head gives corners
        _end_at(graph, _as_centres(graph, kept, shapes[kept]), shapes[kept])
    return described


def _is_table(shape: list[int]) -> bool:
    return len(shape) == 3 and 4 < shape[1] < shape[2]


def _needed(graph: Any, names: list[str]) -> list[Any]:
    """The nodes that those tensors come from, in their order."""
    wanted, nodes = set(names), []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _end_at(graph: Any, name: str, shape: list[int]) -> None:
    nodes = _needed(graph, [name])
    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.node.extend(nodes)
    graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))


def _has_corners(model: onnx.ModelProto) -> bool:
    """Before a tail, a table may hold corners. With centres and sizes, most cells' sizes are the smaller figures."""
    (table,) = onnx_runner(model.SerializeToString())([np.full(next(iter(shapes_in(model).values()))[1:], 0.5, "f4")])
    return bool((table[0, 2:4] >= table[0, :2]).all(0).mean() > 0.9)


def _as_centres(graph: Any, table: str, shape: list[int]) -> str:
    def add(kind: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else constant(each) for each in inputs]
        graph.node.append(helper.make_node(kind, names, [f"{table}/{len(graph.node)}"], **attributes))
        return graph.node[-1].output[0]

    def constant(value: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(value, f"{table}/constant{len(graph.initializer)}"))
        return graph.initializer[-1].name

    start, end, scores = (add("Slice", table, *np.array([[a], [b], [1]])) for a, b in ((0, 2), (2, 4), (4, shape[1])))
    return add(
        "Concat", add("Mul", add("Add", start, end), np.array(0.5, "f4")), add("Sub", end, start), scores, axis=1
    )
