"""Running and reading an ONNX model, and the edits that make a graph from elsewhere plain."""

import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, external_data_helper, helper, numpy_helper
from onnx.utils import Extractor

from pipeline.errors import UsageError
from pipeline.exporting.onnx.int8_constants import unshare_int8_constants
from pipeline.exporting.proof.job import Forward, ProofError
from pipeline.runtime.backends.onnxruntime import SESSION_CONFIG, import_onnxruntime
from pipeline.types import Arrays

onnxruntime = import_onnxruntime()
MAX_BYTES = 2**31 - 1  # protobuf's own limit
# What onnxruntime may put into a graph while folding it. It fuses others too, into operators that ncnn lacks.
SAFE_FUSIONS = {"Gemm", "Reshape", "Identity", "Slice", "Split", "Transpose", "LayerNormalization", "Gelu"}


def open_session(model: Path | bytes, folded_file: Path | None = None) -> Any:
    """Return a silent session on one CPU thread. With `folded_file`, it saves the model there with constants folded."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    for key, value in SESSION_CONFIG.items():
        options.add_session_config_entry(key, value)
    if folded_file:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded_file)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_runner(model: Path | bytes) -> Forward:
    """Return a function that runs the model on one sample. Its outputs keep their batch axis."""
    with _refuse_on_error():
        session = open_session(model)
    # An exporter leaves out an input that is not used, so ours go by their names.
    names = [entry.name for entry in session.get_inputs()]
    indices = {name: int(name[2:]) if re.fullmatch(r"in\d+", name) else n for n, name in enumerate(names)}

    def run(sample: Arrays) -> Arrays:
        with _refuse_on_error():
            return session.run(None, {name: sample[index][None] for name, index in indices.items()})

    return run


@contextmanager
def _refuse_on_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class
        raise ProofError(f"onnxruntime: {str(error)[:300]}") from None


def read_model(path: Path) -> ModelProto:
    """Load a file with its external data, which must lie in its folder."""
    if not path.is_file():
        raise UsageError(f"there is no model {path}")
    too_large = UsageError(f"{path} is over the limit of 2 GB, with its external data")
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except Exception:  # protobuf has an error class for each of its implementations
        model = ModelProto()
    if not (model.graph.node and model.graph.input and model.graph.output and model.opset_import):
        raise UsageError(f"{path} is cut short, damaged or not an ONNX model")
    external = filter(external_data_helper.uses_external_data, _all_tensors(model.graph))
    locations = {entry.value for tensor in external for entry in tensor.external_data if entry.key == "location"}
    for location in locations:
        if not (path.parent / location).resolve().is_relative_to(path.parent.resolve()):
            raise UsageError(f"{path} has external data outside its folder ({location}); put that file beside it")
        if not (path.parent / location).is_file():
            raise UsageError(f"{path} needs its external data, {location}, beside it")
    if sum((path.parent / location).stat().st_size for location in locations) + path.stat().st_size > MAX_BYTES:
        raise too_large
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise UsageError(f"the external data of {path} can't be read: {str(error)[:200]}") from None
    return model


def _all_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            if attribute.HasField("g"):
                yield from _all_tensors(attribute.g)


def op_types(model: ModelProto) -> set[str]:
    return {node.op_type for node in model.graph.node}


def tensor_shapes(graph: GraphProto) -> dict[str, list[int]]:
    """Return the stated shapes by their tensors' names, with 0 for a dynamic axis."""
    values = (*graph.input, *graph.value_info, *graph.output)
    return {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}


def replace_all(repeated_field: Any, items: Sequence[object]) -> None:
    del repeated_field[:]
    repeated_field.extend(items)


def with_min_opset(model: ModelProto, opset: int) -> ModelProto:
    current = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    return onnx.version_converter.convert_version(model, opset) if current < opset else model


def make_input_channels_first(graph: GraphProto) -> None:
    value = graph.input[0]
    graph.node.insert(0, helper.make_node("Transpose", ["channels_first"], [value.name], perm=[0, 2, 3, 1]))
    batch, height, width, channels = (axis.dim_value or None for axis in value.type.tensor_type.shape.dim)
    dtype = value.type.tensor_type.elem_type
    value.CopyFrom(helper.make_tensor_value_info("channels_first", dtype, [batch, channels, height, width]))


def convert_to_fp32(graph: GraphProto) -> None:
    """Turn fp16 into fp32, and drop all stated shapes but the inputs', since they may hold dynamic axes."""
    for tensor in _all_tensors(graph):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")


def fold_constants(model: ModelProto, name: str | Path) -> ModelProto:
    """Return the model with all that follows from fixed shapes worked out, such as grids. pnnx can't do that itself."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "folded.onnx")
        try:
            open_session(model.SerializeToString(), folded_file=file)
        except Exception as error:  # onnxruntime's errors share no base class
            cause = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
            raise UsageError(f"onnxruntime can't run {name}: {cause[:300]}") from None
        folded = onnx.load(file)
    if op_types(folded) - op_types(model) - SAFE_FUSIONS:
        folded = onnxscript.optimizer.optimize(model, input_size_limit=MAX_BYTES, output_size_limit=MAX_BYTES)
    unshare_int8_constants(folded.graph)
    domains = {"", *(node.domain for node in folded.graph.node)}
    replace_all(folded.opset_import, [entry for entry in folded.opset_import if entry.domain in domains])
    return onnx.shape_inference.infer_shapes(folded)


def upstream_nodes(model: ModelProto, names: Sequence[str]) -> Sequence[NodeProto]:
    """Return the nodes that those tensors are computed from, in the graph's order."""
    # Only the nodes go in: Extractor would drop the metadata, and the weights that only a subgraph reads.
    graph = helper.make_graph(model.graph.node, "nodes", [], list(map(helper.make_empty_tensor_value_info, names)))
    extractor = Extractor(helper.make_model(graph, opset_imports=model.opset_import))
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + len(graph.node))  # onnx 1.17 recurses at each node of a path
    try:
        return extractor.extract_model([], list(names)).graph.node
    finally:
        sys.setrecursionlimit(limit)


def set_outputs(model: ModelProto, names: Sequence[str]) -> None:
    """Make those tensors the outputs, and drop the nodes that they don't need."""
    replace_all(model.graph.node, upstream_nodes(model, names))
    replace_all(model.graph.output, [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names])
    del model.graph.value_info[:]


def rename_by_position(graph: GraphProto) -> None:
    """Name the inputs in0, in1... and the outputs out0, out1..., as a bundle does."""
    names = {value.name: f"in{index}" for index, value in enumerate(graph.input)}
    names |= {value.name: f"out{index}" for index, value in enumerate(graph.output)}
    taken = set(names.values())

    def rename(name: str) -> str:
        return names.get(name, f"{name}_own{len(graph.node)}" if name in taken else name)

    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = rename(value.name)
    for node in graph.node:
        replace_all(node.input, list(map(rename, node.input)))
        replace_all(node.output, list(map(rename, node.output)))
