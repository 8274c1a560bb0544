"""Common ONNX patterns that the converter gets wrong, written again in operators that it gets right."""

from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper
from onnxscript import ir, optimizer

from pipeline.exporting.onnx.graphs import tensor_shapes

ELEMENTWISE_OPS = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min")


def rewrite_patterns(source: Path) -> Path | None:
    """Write the rewritten model into a folder of its own, and return it; or None if it has none of the patterns."""
    editable = ir.serde.deserialize_model(onnx.load(source))
    try:
        optimizer.optimize(editable)  # so that shapes and steps are known
        model = onnx.shape_inference.infer_shapes(ir.serde.serialize_model(editable))
    except Exception:  # the optimiser's errors share no base class; the model is then refused for its own fault
        return None
    rewriter = Rewriter(model.graph)
    nodes = [new for node in model.graph.node for new in rewriter.rewrite(node)]
    if len(nodes) == len(model.graph.node):
        return None
    graph = helper.make_graph(nodes, "rewritten", model.graph.input, model.graph.output, model.graph.initializer)
    path = source.parent / "rewritten" / source.name
    path.parent.mkdir()
    onnx.save(helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version), path)
    return path


class Rewriter:
    def __init__(self, graph: GraphProto) -> None:
        self.graph = graph
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Constant" and node.attribute[0].name == "value_ints":
                self.constants[node.output[0]] = numpy_helper.from_array(np.array(node.attribute[0].ints, np.int64))
        self.shapes = {name: shape for name, shape in tensor_shapes(graph).items() if name not in self.constants}

    def rewrite(self, node: NodeProto) -> list[NodeProto]:
        """Return the nodes that replace it, or the node itself."""
        if node.op_type == "Slice" and len(node.input) == 5 and set(node.input[1:]) <= self.constants.keys():
            return self._strided_slice(node)
        if node.op_type in ELEMENTWISE_OPS and len(node.input) == 2 and set(node.input) <= self.shapes.keys():
            return self._broadcast(node)
        if node.op_type in ("ReduceSum", "ReduceMean") and node.input[1:] and node.input[1] in self.constants:
            return self._reduction(node)
        return [node]

    def _reduction(self, node: NodeProto) -> list[NodeProto]:
        """Write a reduction over one axis, which the converter drops, as a product with a column of ones."""
        name = node.output[0]
        axes = numpy_helper.to_array(self.constants[node.input[1]]).ravel()
        shape, output_shape = self.shapes.get(node.input[0]), self.shapes.get(name)
        if len(axes) != 1 or not shape or not output_shape or axes[0] % len(shape) == 0:
            return [node]
        axis = int(axes[0]) % len(shape)
        order = [*range(axis), *range(axis + 1, len(shape)), axis]
        weight = 1 / shape[axis] if node.op_type == "ReduceMean" else 1
        as_rows = self._add_constant(f"{name}/flat", np.array([1, -1, shape[axis]], np.int64))
        ones = self._add_constant(f"{name}/ones", np.full((shape[axis], 1), weight, "f4"))
        as_output = self._add_constant(f"{name}/shape", np.array(output_shape, np.int64))
        return [
            helper.make_node("Transpose", [node.input[0]], [f"{name}/last"], perm=order),
            helper.make_node("Reshape", [f"{name}/last", as_rows], [f"{name}/rows"]),
            helper.make_node("MatMul", [f"{name}/rows", ones], [f"{name}/sums"]),
            helper.make_node("Reshape", [f"{name}/sums", as_output], [name]),
        ]

    def _strided_slice(self, node: NodeProto) -> list[NodeProto]:
        """Write x[..., ::2, ::2] as a plain crop, and then a depthwise 1x1 convolution of ones with that stride."""
        name = node.output[0]
        shape = self.shapes.get(node.input[0], [])
        axes, steps = (numpy_helper.to_array(self.constants[key]).tolist() for key in node.input[3:])
        step_by_axis = {axis % 4: step for axis, step in zip(axes, steps, strict=True) if step != 1}
        if len(shape) != 4 or not step_by_axis or min(step_by_axis) < 2 or min(steps) < 1:
            return [node]
        unit_steps = self._add_constant(f"{name}/steps", np.ones(len(steps), np.int64))
        ones = self._add_constant(f"{name}/ones", np.ones((shape[1], 1, 1, 1), "f4"))
        crop, strides = f"{name}/crop", [step_by_axis.get(2, 1), step_by_axis.get(3, 1)]
        return [
            helper.make_node("Slice", [*node.input[:4], unit_steps], [crop]),
            helper.make_node("Conv", [crop, ones], [name], group=shape[1], kernel_shape=[1, 1], strides=strides),
        ]

    def _broadcast(self, node: NodeProto) -> list[NodeProto]:
        """Give both operands one rank, since ncnn lines up their leading axes, and ONNX their trailing ones."""
        lower, higher = sorted(node.input, key=lambda name: len(self.shapes[name]))
        shape = self.shapes[lower]
        missing_axes = len(self.shapes[higher]) - len(shape)
        if not missing_axes or not shape or 0 in shape:
            return [node]
        widened = f"{node.output[0]}/widened"
        new_shape = self._add_constant(f"{widened}/shape", np.array([1] * missing_axes + shape, np.int64))
        inputs = [widened if name == lower else name for name in node.input]
        return [
            helper.make_node("Reshape", [lower, new_shape], [widened]),
            helper.make_node(node.op_type, inputs, node.output),
        ]

    def _add_constant(self, name: str, array: np.ndarray) -> str:
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name
