"""Adding arithmetic to the end of an ONNX graph, written as for arrays. Every operation is in opset 11 and in ncnn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper


@dataclass(frozen=True)
class Value:
    """A tensor of a graph. Each operation on it appends a node."""

    graph: Any
    name: str

    def apply(self, operation: str, *others: Any, **attributes: Any) -> "Value":
        inputs = [self.name, *(other.name if isinstance(other, Value) else self._constant(other) for other in others)]
        output = f"edgepipe/{len(self.graph.node)}_{len(self.graph.initializer)}"
        self.graph.node.append(helper.make_node(operation, inputs, [output], output, **attributes))
        return Value(self.graph, output)

    def _constant(self, value: Any) -> str:
        """Integer arrays are places and shapes; all else is float32."""
        is_place = isinstance(value, np.ndarray) and value.dtype == np.int64
        name = f"edgepipe/constant{len(self.graph.node)}_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(value if is_place else np.array(value, "f4"), name))
        return name

    def __add__(self, other: Any) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("Div", other)

    def part(self, start: int, end: int, axis: int = 1) -> "Value":
        return self.apply("Slice", *np.array([[start], [end], [axis]], np.int64))

    def reshaped(self, *shape: int) -> "Value":
        return self.apply("Reshape", np.array(shape, np.int64))

    def transposed(self) -> "Value":
        return self.apply("Transpose", perm=[0, 2, 1])

    def clipped(self, low: float, high: float) -> "Value":
        return self.apply("Clip", low, high)


def joined(*values: Value, axis: int = 1) -> Value:
    return values[0].apply("Concat", *values[1:], axis=axis)


def needed_for(graph: Any, names: Sequence[str]) -> list[Any]:
    """The nodes that those tensors come from, in their order."""
    wanted, nodes = set(names), []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def end_at(graph: Any, names: Sequence[str]) -> None:
    """Makes those tensors the outputs, and drops the nodes that they don't need."""
    nodes = needed_for(graph, names)
    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.node.extend(nodes)
    graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
