"""Adding arithmetic to the end of an ONNX graph, written as for arrays. Every operator is in opset 11 and in ncnn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, helper, numpy_helper

from pipeline.class_axes import ClassMerge


@dataclass(frozen=True)
class GraphTensor:
    """A tensor of a graph. Each operation on it appends a node."""

    graph: GraphProto
    name: str

    def apply(self, op_type: str, *operands: Operand, **attributes: Any) -> GraphTensor:
        inputs = [self.name, *map(self._name_operand, operands)]
        output = f"edgepipe/{len(self.graph.node)}_{len(self.graph.initializer)}"
        self.graph.node.append(helper.make_node(op_type, inputs, [output], output, **attributes))
        return GraphTensor(self.graph, output)

    def _name_operand(self, operand: Operand) -> str:
        """Return a tensor's name, or add a constant: float32, but for int64 arrays, which are indices and shapes."""
        if isinstance(operand, GraphTensor):
            return operand.name
        if not (isinstance(operand, np.ndarray) and operand.dtype == np.int64):
            operand = np.array(operand, "f4")
        name = f"edgepipe/constant{len(self.graph.node)}_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(operand, name))
        return name

    def __add__(self, other: Operand) -> GraphTensor:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> GraphTensor:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> GraphTensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> GraphTensor:
        return self.apply("Div", other)

    def slice(self, start: int, end: int, axis: int = 1) -> GraphTensor:
        return self.apply("Slice", *np.array([[start], [end], [axis]], np.int64))

    def reduce(self, op_type: str, axis: int, opset: int) -> GraphTensor:
        """Apply ReduceMax or its like, and keep the axis."""
        return self.apply(op_type, axes=[axis]) if opset < 18 else self.apply(op_type, np.array([axis], np.int64))

    def reshape(self, *shape: int) -> GraphTensor:
        return self.apply("Reshape", np.array(shape, np.int64))

    def clip(self, low: float, high: float) -> GraphTensor:
        return self.apply("Clip", low, high)


Operand = GraphTensor | np.ndarray | float


def concat(*tensors: GraphTensor, axis: int = 1) -> GraphTensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=axis) if len(tensors) > 1 else tensors[0]


def merge_classes(tensor: GraphTensor, merge: ClassMerge, rank: int, opset: int) -> GraphTensor:
    if merge.offsets:
        tensor = tensor + np.reshape(merge.offsets, (-1, *[1] * (rank - merge.axis - 1)))
    parts = []
    for spans, is_reduced in merge.pieces:
        part = concat(*(tensor.slice(start, end, merge.axis) for start, end in spans), axis=merge.axis)
        if is_reduced:
            best = part.reduce("ReduceMax", merge.axis, opset)
            part = best + (part - best).reduce("ReduceLogSumExp", merge.axis, opset) if merge.is_softmax else best
        parts.append(part)
    return concat(*parts, axis=merge.axis)


def xyxy_to_cxcywh(table: GraphTensor, axis: int = 1) -> tuple[GraphTensor, GraphTensor]:
    """Return the centres and the sizes of the boxes that start a table."""
    top_left, bottom_right = table.slice(0, 2, axis), table.slice(2, 4, axis)
    return (top_left + bottom_right) * 0.5, bottom_right - top_left
