"""Reading an ONNX file from elsewhere, and making its graph plain."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from pipeline.errors import UsageError
from pipeline.exporting.onnx.running import onnxruntime

MAX_BYTES = 2**31 - 1  # protobuf's own limit
PLAIN_OPERATIONS = {"Gemm", "Reshape", "Identity", "Slice", "Split", "Transpose", "LayerNormalization", "Gelu"}


def read_model(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise UsageError(f"there is no model {path}")
    too_large = UsageError(f"{path} is over the limit of 2 GB, with its external data")
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except Exception:  # protobuf has an error class for each of its implementations
        model = onnx.ModelProto()
    if not (model.graph.node and model.graph.input and model.graph.output and model.opset_import):
        raise UsageError(f"{path} is cut short, damaged or not an ONNX model")
    outside = filter(external_data_helper.uses_external_data, _tensors(model.graph))
    places = {entry.value for tensor in outside for entry in tensor.external_data if entry.key == "location"}
    for place in places:
        if not (path.parent / place).resolve().is_relative_to(path.parent.resolve()):
            raise UsageError(f"{path} has external data outside its folder ({place}); put that file beside it")
        if not (path.parent / place).is_file():
            raise UsageError(f"{path} needs its external data, {place}, beside it")
    if sum((path.parent / place).stat().st_size for place in places) + path.stat().st_size > MAX_BYTES:
        raise too_large
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise UsageError(f"the external data of {path} can't be read: {str(error)[:200]}") from None
    return model


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        yield from _tensors(attribute.g) if attribute.HasField("g") else ()


def replace_all(field: Any, items: Sequence[Any]) -> None:
    del field[:]
    field.extend(items)


def put_channels_first(graph: Any) -> None:
    value = graph.input[0]
    graph.node.insert(0, helper.make_node("Transpose", ["channels_first"], [value.name], perm=[0, 2, 3, 1]))
    batch, height, width, channels = (axis.dim_value or None for axis in value.type.tensor_type.shape.dim)
    kind = value.type.tensor_type.elem_type
    value.CopyFrom(helper.make_tensor_value_info("channels_first", kind, [batch, channels, height, width]))


def widen(graph: Any) -> None:
    """fp16 becomes fp32, and the stated shapes go, since they may hold dynamic axes."""
    for tensor in _tensors(graph):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in (attribute for node in graph.node if node.op_type == "Cast" for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for kind in (value.type.tensor_type for value in (*graph.input, *graph.output)):
        kind.elem_type = TensorProto.FLOAT if kind.elem_type == TensorProto.FLOAT16 else kind.elem_type
    del graph.value_info[:]
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")


def folded(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """With all that follows from fixed shapes worked out, such as grids. The converter can't do that itself."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        try:
            onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class
            cause = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
            raise UsageError(f"onnxruntime can't run {path}: {cause[:300]}") from None
        plain = onnx.load(options.optimized_model_filepath)
    if operations_in(plain) - operations_in(model) - PLAIN_OPERATIONS:  # it fuses too, into some that ncnn lacks
        plain = onnxscript.optimizer.optimize(model, input_size_limit=MAX_BYTES, output_size_limit=MAX_BYTES)
    domains = {"", *(node.domain for node in plain.graph.node)}
    replace_all(plain.opset_import, [entry for entry in plain.opset_import if entry.domain in domains])
    return onnx.shape_inference.infer_shapes(plain)


def operations_in(model: onnx.ModelProto) -> set[str]:
    return {node.op_type for node in model.graph.node}


def rename_by_position(graph: Any) -> None:
    """Inputs and outputs get the names by position that a bundle has."""
    names = {
        value.name: f"{kind}{n}"
        for kind, values in (("in", graph.input), ("out", graph.output))
        for n, value in enumerate(values)
    }
    taken = set(names.values())

    def renamed(name: str) -> str:
        return names.get(name, f"{name}_own{len(graph.node)}" if name in taken else name)

    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = renamed(value.name)
    for node in graph.node:
        for field in (node.input, node.output):
            replace_all(field, list(map(renamed, field)))
