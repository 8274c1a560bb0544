"""Common ONNX patterns that the converter gets wrong, written again in operations that it gets right."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxscript import ir, optimizer

ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min")


def rewritten(source: Path) -> Path | None:
    """The same model in a folder of its own, or None if it has none of the patterns."""
    editable = ir.serde.deserialize_model(onnx.load(source))
    try:
        optimizer.optimize(editable)  # so that shapes and steps are known
        model = onnx.shape_inference.infer_shapes(ir.serde.serialize_model(editable))
    except Exception:  # the optimiser's errors share no base class; the model is then refused for its own fault
        return None
    rewriter = Rewriter(model.graph)
    nodes = [new for node in model.graph.node for new in rewriter.replace(node)]
    if len(nodes) == len(model.graph.node):
        return None
    graph = helper.make_graph(nodes, "rewritten", model.graph.input, model.graph.output, model.graph.initializer)
    target = source.parent / "rewritten" / source.name
    target.parent.mkdir()
    onnx.save(helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version), target)
    return target


class Rewriter:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.constants |= {
            node.output[0]: node.attribute[0].t
            for node in graph.node
            if node.op_type == "Constant" and node.attribute[0].name == "value"
        }
        self.constants |= {
            node.output[0]: numpy_helper.from_array(np.array(node.attribute[0].ints, np.int64))
            for node in graph.node
            if node.op_type == "Constant" and node.attribute[0].name == "value_ints"
        }
        self.shapes = {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
            if value.name not in self.constants
        }

    def replace(self, node: Any) -> list[Any]:
        if node.op_type == "Slice" and len(node.input) == 5 and set(node.input[1:]) <= self.constants.keys():
            return self.strided_slice(node)
        if node.op_type in ELEMENTWISE and len(node.input) == 2 and set(node.input) <= self.shapes.keys():
            return self.broadcast(node)
        if node.op_type in ("ReduceSum", "ReduceMean") and node.input[1:] and node.input[1] in self.constants:
            return self.reduction(node)
        return [node]

    def reduction(self, node: Any) -> list[Any]:
        """The converter drops a reduction over one axis, so that becomes a product with a column of ones."""
        axes, name = numpy_helper.to_array(self.constants[node.input[1]]).ravel(), node.output[0]
        shape, result = (self.shapes.get(key, []) for key in (node.input[0], name))
        if len(axes) != 1 or not (shape and result) or (axis := int(axes[0]) % len(shape)) == 0:
            return [node]
        ones = np.full((shape[axis], 1), 1 / shape[axis] if node.op_type == "ReduceMean" else 1, "f4")
        order, rows = [*range(axis), *range(axis + 1, len(shape)), axis], np.array([1, -1, shape[axis]], np.int64)
        return [
            helper.make_node("Transpose", [node.input[0]], [f"{name}/last"], perm=order),
            helper.make_node("Reshape", [f"{name}/last", self.add(f"{name}/flat", rows)], [f"{name}/rows"]),
            helper.make_node("MatMul", [f"{name}/rows", self.add(f"{name}/ones", ones)], [f"{name}/sums"]),
            helper.make_node(
                "Reshape", [f"{name}/sums", self.add(f"{name}/shape", np.array(result, np.int64))], [name]
            ),
        ]

    def strided_slice(self, node: Any) -> list[Any]:
        """x[..., ::2, ::2] is a plain crop, then a depthwise 1x1 convolution of ones with that stride."""
        shape, name = self.shapes.get(node.input[0], []), node.output[0]
        axes, steps = (numpy_helper.to_array(self.constants[key]).tolist() for key in node.input[3:])
        strides = {axis % 4: step for axis, step in zip(axes, steps, strict=True) if step != 1}
        if len(shape) != 4 or not strides or min(strides) < 2 or min(steps) < 1:
            return [node]
        ones, weights = self.add(f"{name}/steps", np.ones(len(steps), np.int64)), np.ones((shape[1], 1, 1, 1), "f4")
        return [
            helper.make_node("Slice", [*node.input[:4], ones], [f"{name}/crop"]),
            helper.make_node(
                "Conv",
                [f"{name}/crop", self.add(f"{name}/ones", weights)],
                [name],
                group=shape[1],
                kernel_shape=[1, 1],
                strides=[strides.get(2, 1), strides.get(3, 1)],
            ),
        ]

    def broadcast(self, node: Any) -> list[Any]:
        """ncnn lines up the leading axes of two tensors, and ONNX the trailing ones; equal ranks leave no doubt."""
        lower, higher = sorted(node.input, key=lambda name: len(self.shapes[name]))
        shape: Sequence[int] = self.shapes[lower]
        missing, name = len(self.shapes[higher]) - len(shape), f"{node.output[0]}/widened"
        if not missing or not shape or 0 in shape:
            return [node]
        target = self.add(f"{name}/shape", np.array([1] * missing + list(shape), np.int64))
        inputs = [name if given == lower else given for given in node.input]
        return [
            helper.make_node("Reshape", [lower, target], [name]),
            helper.make_node(node.op_type, inputs, node.output),
        ]

    def add(self, name: str, array: np.ndarray) -> str:
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name
