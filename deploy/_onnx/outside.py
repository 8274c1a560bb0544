"""An ONNX file from elsewhere, brought to the form of our own exports: fixed shapes, fp32, and no tail of NMS."""

import ast
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
from onnx import TensorProto, external_data_helper, helper, numpy_helper, version_converter

from pipeline import UsageError, log
from pipeline.proof import Arrays

from .description import description_in
from .running import onnx_runner, onnxruntime
from .tails import cut_tail, shapes_in

MAX_BYTES = 2**31 - 1  # protobuf's own limit
PLAIN_OPSET = 17
PLAIN_OPERATIONS = {"Gemm", "Reshape", "Identity", "Slice", "Split", "Transpose", "LayerNormalization", "Gelu"}


class OutsideModel:
    def __init__(self, path: Path) -> None:
        self.path, self.model = path, _read(path)
        graph, self.metadata = self.model.graph, {entry.key: entry.value for entry in self.model.metadata_props}
        weights = {tensor.name for tensor in graph.initializer}
        _keep(graph.input, [value for value in graph.input if value.name not in weights])
        self.description = description_in(self.metadata, path)
        self.output_names = self.description.get("outputs") or [value.name for value in graph.output]
        self.is_end_to_end = self.metadata.get("end2end", "").lower() in ("true", "1")
        self.was_cut = False

    @property
    def input_shapes(self) -> list[list[int]]:
        """With 0 for an axis that is dynamic."""
        return [[max(axis.dim_value, 0) for axis in v.type.tensor_type.shape.dim] for v in self.model.graph.input]

    @property
    def output_ranks(self) -> list[int]:
        """As the file states them."""
        return [len(value.type.tensor_type.shape.dim) for value in self.model.graph.output]

    @property
    def channels_last(self) -> bool:
        shape = self.input_shapes[0]
        return len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)

    @property
    def image_size(self) -> list[int]:
        """Its input's height and width or, if those are dynamic, its metadata's. Empty if neither says."""
        size, stated = (
            self.input_shapes[0][1:3] if self.channels_last else self.input_shapes[0][2:],
            self._stated("imgsz"),
        )
        sides: Any = size if all(size) else stated if isinstance(stated, list | tuple) else [stated] * 2
        return list(map(int, sides)) if len(sides) == 2 and all(str(side).isdecimal() for side in sides) else []

    @property
    def classes(self) -> list[str]:
        if self.description:
            return self.description["decoding"].get("classes", [])
        names: Any = next(filter(None, map(self._stated, ("names", "classes", "class_names", "labels"))), [])
        if isinstance(names, dict) and all(str(number).isdecimal() for number in names):
            names = [names[number] for number in sorted(names, key=int)]
        names = names.split(",") if isinstance(names, str) else names
        return [str(name).strip() for name in names] if isinstance(names, list | tuple) else []

    def _stated(self, key: str) -> Any:
        """A Python or JSON literal, which is never run; or else the text."""
        text = self.metadata.get(key, "")[:1_000_000]
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return text

    def fix(self, shapes: Sequence[Sequence[int]], for_decoder: bool, keeps_tail: bool = False) -> None:
        """Settle the graph for one sample of those shapes, which have no batch axis.

        With `keeps_tail`, a top-k or an argmax stays where no decoder takes over: every runtime but ncnn has them.
        """
        graph = self.model.graph
        if for_decoder and self.channels_last and shapes[0][0] in (1, 3):
            _put_channels_first(graph)
        if len(shapes) != len(graph.input):
            raise UsageError(f"{self.path} takes {len(graph.input)} inputs, not {len(shapes)}")
        for value, own, shape in zip(graph.input, self.input_shapes, shapes, strict=True):
            if own and (
                len(own) != 1 + len(shape) or any(a not in (0, b) for a, b in zip(own, [1, *shape], strict=True))
            ):
                takes = [side or "any" for side in own]
                raise UsageError(
                    f"{self.path} takes {value.name} as {takes}, not {[1, *shape]}; a bundle runs a batch of 1"
                )
            value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, [1, *shape]))
        _widen(graph)
        if odd := [value.name for value in graph.input if value.type.tensor_type.elem_type != TensorProto.FLOAT]:
            raise UsageError(f"{self.path} takes {odd[0]} as whole numbers, and a bundle takes floats; export it so")
        self.model = folded(self.model, self.path)
        is_whole = keeps_tail and not for_decoder and "NonMaxSuppression" not in _operations(self.model)
        if not is_whole and (cut := cut_tail(self.model, for_decoder, self.path, self.is_end_to_end)):
            log.info(f"The graph is cut before {cut}, where the decoder takes over.")
            self.output_names, self.was_cut = ["out0"], True
        _rename(self.model.graph)
        self.model = folded(self.model, self.path)
        self._run = onnx_runner(self.model.SerializeToString())

    @property
    def output_shapes(self) -> list[list[int]]:
        shapes = shapes_in(self.model)
        return [shapes.get(value.name, []) for value in self.model.graph.output]

    def run(self, sample: Arrays) -> Arrays:
        """The outputs keep their batch axis."""
        return self._run(sample)

    def write(self, path: Path, plain_opset: bool) -> None:
        onnx.save(version_converter.convert_version(self.model, PLAIN_OPSET) if plain_opset else self.model, path)


def _read(path: Path) -> onnx.ModelProto:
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


def _keep(field: Any, items: Sequence[Any]) -> None:
    del field[:]
    field.extend(items)


def _put_channels_first(graph: Any) -> None:
    value = graph.input[0]
    graph.node.insert(0, helper.make_node("Transpose", ["channels_first"], [value.name], perm=[0, 2, 3, 1]))
    batch, height, width, channels = (axis.dim_value or None for axis in value.type.tensor_type.shape.dim)
    kind = value.type.tensor_type.elem_type
    value.CopyFrom(helper.make_tensor_value_info("channels_first", kind, [batch, channels, height, width]))


def _widen(graph: Any) -> None:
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
    if _operations(plain) - _operations(model) - PLAIN_OPERATIONS:  # it fuses too, into some that ncnn lacks
        plain = onnxscript.optimizer.optimize(model, input_size_limit=MAX_BYTES, output_size_limit=MAX_BYTES)
    domains = {"", *(node.domain for node in plain.graph.node)}
    _keep(plain.opset_import, [entry for entry in plain.opset_import if entry.domain in domains])
    return onnx.shape_inference.infer_shapes(plain)


def _operations(model: onnx.ModelProto) -> set[str]:
    return {node.op_type for node in model.graph.node}


def _rename(graph: Any) -> None:
    """Inputs and outputs get the names by position that a bundle has."""
    names = {
        value.name: f"{kind}{n}"
        for kind, values in (("in", graph.input), ("out", graph.output))
        for n, value in enumerate(values)
    }
    taken = set(names.values())

    def renamed(name: str) -> str:
        return names.get(name, f"{name}_own" if name in taken else name)

    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = renamed(value.name)
    for node in graph.node:
        for field in (node.input, node.output):
            _keep(field, list(map(renamed, field)))
