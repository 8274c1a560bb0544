"""From the nodes of a static ONNX graph to layers that torch can train, at any batch and any input size."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from pipeline.errors import UsageError
from pipeline.exporting.onnx.graphs import tensor_shapes
from pipeline.networks.graph import Layer

FAMILIES = "The detectors that can be trained from ONNX are YOLOX, and YOLOv5, v8, v10, 11 and 26"
PLAIN_OPS = ("Add", "HardSwish", "MatMul", "Relu", "Sigmoid")  # which have no settings


class UnsupportedNodeError(Exception):
    """An operator that we lack, or one of ours with settings that we lack."""


class LayerReader:
    """`numbers` gives each tensor's number among the layers, and `convs` each convolution's weight and bias."""

    def __init__(self, model: ModelProto, path: Path) -> None:
        graph = model.graph
        self.path, self.image = path, graph.input[0].name
        self.shapes = tensor_shapes(graph)
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.layers: list[Layer] = []
        self.numbers = {self.image: 0}
        self.flattened: set[str] = set()  # inside an attention, where a shape may be a map's by chance
        self.convs: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def stride(self, name: str) -> int:
        """Return how many pixels of the image lie between a map's cells, or 0 for a tensor that is no map."""
        size, shape = self.shapes[self.image][2:], self.shapes.get(name, [])
        strides = () if name in self.flattened else (2**power for power in range(8))
        return next((stride for stride in strides if [side * stride for side in shape[2:]] == size), 0)

    def weight_and_bias(self, conv: NodeProto) -> tuple[np.ndarray, np.ndarray]:
        weight, *bias = (self.constants[name] for name in conv.input[1:] if name)
        return weight, bias[0] if bias else np.zeros(len(weight), np.float32)

    def read(self, nodes: Sequence[NodeProto]) -> None:
        """Add a layer for each of those nodes, which are in the graph's order."""
        for node in nodes:
            if self._focus_offsets(node.output[0]):
                continue  # a part of the convolution that follows
            try:
                self._read_node(node)
            except (UnsupportedNodeError, KeyError):  # the latter: a constant where we take a tensor, or the reverse
                where = f", in the node {node.name}" if node.name else ""
                form = "a form of the operator" if self._is_known(node.op_type) else "the operator"
                cause = f"it has {form} {node.op_type}{where}"
                raise UsageError(f"{self.path} can't be trained: {cause}. {FAMILIES}") from None

    def _is_known(self, op_type: str) -> bool:
        return op_type in PLAIN_OPS or hasattr(self, f"_read_{op_type.lower()}")

    def _read_node(self, node: NodeProto) -> None:
        _require(self._is_known(node.op_type))
        if node.op_type in PLAIN_OPS:
            self._add(node.output[0], node.op_type, node.input)
        else:
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            getattr(self, f"_read_{node.op_type.lower()}")(node, **attributes)

    def _add(self, output: str, op: str, inputs: Sequence[str], *args: object) -> None:
        self.layers.append(Layer(op, [self.numbers[name] for name in inputs], args))
        self.numbers[output] = len(self.layers)
        if op == "Flatten" or (op != "Unflatten" and inputs[0] in self.flattened):
            self.flattened.add(output)

    def _read_conv(self, node: NodeProto, group: int = 1, **window: Any) -> None:
        source, (weight, bias) = node.input[0], self.weight_and_bias(node)
        window["kernel_shape"] = weight.shape[2:]
        kernel, stride, pad = _square_window(**window)
        if offsets := self._focus_offsets(source):
            # Its slices are slow in every runtime, and one operator does the same with the channels in another order.
            _require(group == 1 and sorted(offsets) == [(0, 0), (0, 1), (1, 0), (1, 1)])
            parts = dict(zip(offsets, np.split(weight, 4, axis=1), strict=True))
            weight = np.stack([parts[offset] for offset in sorted(parts)], axis=2).reshape(weight.shape)
            self._add(source, "PixelUnshuffle", [self.image], 2)
        self._add(node.output[0], "Conv", [source], weight.shape[1] * group, len(weight), kernel, stride, pad, group)
        self.convs[len(self.layers)] = weight, bias

    def _focus_offsets(self, name: str) -> list[tuple[int, int]]:
        """For a tensor of a Focus stem, return the first row and column of each of its parts; otherwise nothing."""
        if name == self.image:
            return []
        node = self.producers[name]
        if node.op_type == "Concat":
            parts = [self._focus_offsets(part) if part in self.producers else [] for part in node.input]
            return [offset for part in parts for offset in part] if all(parts) else []
        starts = [0, 0, 0, 0]
        while node.op_type == "Slice" and len(node.input) == 5:
            for start, _, axis, _ in zip(*(self.constants[name] for name in node.input[1:]), strict=True):
                starts[axis] += int(start)
            if node.input[0] == self.image:
                return [(starts[2], starts[3])]
            node = self.producers[node.input[0]]
        return []

    def _read_maxpool(self, node: NodeProto, ceil_mode: int = 0, **window: Any) -> None:
        kernel, stride, pad = _square_window(**window)
        _require(stride == 1 or not ceil_mode)
        self._add(node.output[0], "MaxPool", node.input, kernel, stride, pad)

    def _read_leakyrelu(self, node: NodeProto, alpha: float = 0.01) -> None:
        self._add(node.output[0], "LeakyRelu", node.input, alpha)

    def _read_mul(self, node: NodeProto) -> None:
        for x, other in (node.input, node.input[::-1]):
            gate = self.producers.get(other)
            if gate and gate.op_type == "Sigmoid" and gate.input[0] == x:
                return self._add(node.output[0], "SiLU", [x])
            if other in self.constants:
                _require(self.constants[other].size == 1)
                return self._add(node.output[0], "Mul", [x], self.constants[other].item())
        return self._add(node.output[0], "Mul", node.input)

    def _read_concat(self, node: NodeProto, axis: int) -> None:
        _require(axis % len(self.shapes[node.output[0]]) == 1)
        self._add(node.output[0], "Concat", node.input)

    def _read_split(self, node: NodeProto, axis: int = 0, **_sizes: object) -> None:
        start = 0
        for output in node.output:
            end = start + self.shapes[output][axis]
            self._add_slice(output, node.input[0], axis, start, end)
            start = end

    def _read_slice(self, node: NodeProto) -> None:
        source, *bounds = node.input
        starts, ends, axes, *steps = (self.constants[name].tolist() for name in bounds)
        _require(len(axes) == 1 and steps in ([], [[1]]))
        start, end, _ = slice(starts[0], ends[0]).indices(self.shapes[source][axes[0]])
        self._add_slice(node.output[0], source, axes[0], start, end)

    def _add_slice(self, output: str, source: str, axis: int, start: int, end: int) -> None:
        axis %= len(self.shapes[source])
        _require(axis == 1 or (axis == 2 and source in self.flattened))  # the others follow the batch or the image
        self._add(output, "Slice", [source], axis, start, end)

    def _read_resize(self, node: NodeProto, mode: bytes = b"nearest", **_rounding: object) -> None:
        before, after = self.stride(node.input[0]), self.stride(node.output[0])
        _require(mode == b"nearest" and 0 < after < before)
        self._add(node.output[0], "Resize", node.input[:1], before // after)

    def _read_reshape(self, node: NodeProto, **_zeros: object) -> None:
        """Attention flattens a map's cells into one axis, and later lays them out again."""
        source, output = node.input[0], node.output[0]
        batch, *dims = self.shapes[output]
        _require(batch == 1)
        if source in self.flattened:
            like = [name for name in self.numbers if self.stride(name) == self.stride(output)][-1:]
            _require(self.stride(output) > 0 and bool(like))
            self._add(output, "Unflatten", [source, *like], dims[0])
        else:
            _require(dims[-1] == np.prod(self.shapes[source][2:]))
            self._add(output, "Flatten", [source], *dims[:-1])

    def _read_transpose(self, node: NodeProto, perm: Sequence[int] = ()) -> None:
        _require(list(perm[:1]) == [0])
        self._add(node.output[0], "Transpose", node.input, list(perm))

    def _read_softmax(self, node: NodeProto, axis: int = -1) -> None:
        _require(axis in (-1, len(self.shapes[node.output[0]]) - 1))
        self._add(node.output[0], "Softmax", node.input)


def _square_window(
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (1,),
    pads: Sequence[int] = (0,),
    dilations: Sequence[int] = (1,),
    auto_pad: bytes = b"NOTSET",
    **_others: object,
) -> list[int]:
    """Return the one size, stride and padding that a convolution or a pool has along both axes."""
    settings = kernel_shape, strides, pads
    _require(all(len(set(values)) == 1 for values in settings) and set(dilations) == {1} and auto_pad == b"NOTSET")
    return [int(values[0]) for values in settings]


def _require(condition: bool) -> None:
    if not condition:
        raise UnsupportedNodeError
