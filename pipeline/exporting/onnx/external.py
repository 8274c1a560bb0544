"""An ONNX file from elsewhere, brought to the form of our own exports: fixed shapes, fp32, and no tail of NMS."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from pipeline.class_axes import ClassMerge
from pipeline.errors import UsageError
from pipeline.exporting.onnx import graphs
from pipeline.exporting.onnx.graph_tensor import GraphTensor, merge_classes
from pipeline.exporting.onnx.graphs import onnx_runner
from pipeline.exporting.onnx.layouts import LAYOUTS, DetectorOutputs, find_strides
from pipeline.exporting.onnx.metadata import read_class_names, read_description, read_literal
from pipeline.exporting.onnx.tails import TAIL_OPS, cut_tail
from pipeline.log import log
from pipeline.types import Arrays

MIN_OPSET = 11  # of the nodes that a layout's conversion appends
SCORE_TOLERANCE = 1e-3
COCO_CLASSES = 80


class ExternalOnnxModel:
    """An ONNX file, with what its metadata and its shapes tell. It can be run once its input shapes are fixed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = graphs.read_model(path)
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        graph = self.model.graph
        weights = {tensor.name for tensor in graph.initializer}
        graphs.replace_all(graph.input, [value for value in graph.input if value.name not in weights])
        self.description = read_description(self.metadata, path)
        self.output_names = self.description.get("outputs") or [value.name for value in graph.output]
        self.is_end_to_end = self.metadata.get("end2end", "").lower() in ("true", "1")
        self._is_nms_free = False  # whether a top-k with no NMS was cut off

    @property
    def task(self) -> str:
        """The task with boxes that its metadata states, as --task names it; or ''."""
        stated = self.metadata.get("task")
        return next((task for task, layout in LAYOUTS.items() if layout.ultralytics_name == stated), "")

    @property
    def classes(self) -> list[str]:
        return self.description["decoding"].get("classes", []) if self.description else read_class_names(self.metadata)

    @property
    def may_know_coco(self) -> bool:
        """Whether it names no classes, and has a YOLO's table for as many as COCO has."""
        shape = self.output_shapes[0][1:]
        is_a_table = len(shape) == 2 and self.task in ("", "boxes")
        return is_a_table and not self.classes and (shape[0] == 4 + COCO_CLASSES or shape[1] == 5 + COCO_CLASSES)

    def name_classes(self, names: Sequence[str]) -> None:
        self.metadata["names"] = repr(list(names))

    @property
    def input_shapes(self) -> list[list[int]]:
        """Each input's shape, with 0 for a dynamic axis."""
        shapes = (value.type.tensor_type.shape for value in self.model.graph.input)
        return [[max(axis.dim_value, 0) for axis in shape.dim] for shape in shapes]

    @property
    def output_shapes(self) -> list[list[int]]:
        return [[axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in self.model.graph.output]

    @property
    def output_ranks(self) -> list[int]:
        return list(map(len, self.output_shapes))

    @property
    def channels_last(self) -> bool:
        shape = self.input_shapes[0]
        return len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)

    @property
    def image_size(self) -> list[int]:
        """Its input's height and width or, if those are dynamic, its metadata's. Empty if neither says."""
        size: Sequence[int] = self.input_shapes[0][1:3] if self.channels_last else self.input_shapes[0][2:]
        if not all(size):
            stated = read_literal(self.metadata, "imgsz")
            size = stated if isinstance(stated, list | tuple) else [stated, stated]
        return list(map(int, size)) if len(size) == 2 and all(str(side).isdecimal() for side in size) else []

    def make_static(self, shapes: Sequence[Sequence[int]], for_decoder: bool, keeps_tail: bool = False) -> None:
        """Make the graph static and fp32, for a batch of one, and cut off what a decoder or ncnn has no use for.

        `shapes` have no batch axis. With `keeps_tail` and no decoder, a top-k or an argmax stays: only ncnn lacks them.
        """
        if for_decoder and self.channels_last and shapes[0][0] in (1, 3):
            graphs.make_input_channels_first(self.model.graph)
        self._set_input_shapes(shapes)
        graphs.convert_to_fp32(self.model.graph)
        for value in self.model.graph.input:
            if value.type.tensor_type.elem_type != TensorProto.FLOAT:
                raise UsageError(
                    f"{self.path} takes {value.name} as whole numbers, and a bundle takes floats; export it so"
                )
        self.model = graphs.fold_constants(self.model, self.path)
        op_types = graphs.op_types(self.model)
        has_nms = "NonMaxSuppression" in op_types
        must_cut = for_decoder or has_nms or not keeps_tail
        tail = cut_tail(self.model, self.path, self._box_format(), for_decoder=for_decoder) if must_cut else ""
        if tail:
            log.info(f"The graph is cut before {tail}, where the decoder takes over.")
            self._is_nms_free = "TopK" in op_types and not has_nms
        self._finish_editing(has_new_outputs=bool(tail))

    def _set_input_shapes(self, shapes: Sequence[Sequence[int]]) -> None:
        inputs = self.model.graph.input
        if len(shapes) != len(inputs):
            raise UsageError(f"{self.path} takes {len(inputs)} inputs, not {len(shapes)}")
        for value, stated, shape in zip(inputs, self.input_shapes, shapes, strict=True):
            batched = [1, *shape]
            fits = len(stated) == len(batched) and all(a in (0, b) for a, b in zip(stated, batched, strict=True))
            if stated and not fits:
                takes = [side or "any" for side in stated]
                raise UsageError(
                    f"{self.path} takes {value.name} as {takes}, not {batched}; a bundle runs a batch of 1"
                )
            value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, batched))

    def _box_format(self) -> str:
        """Return the format of the boxes in the table before a tail, or '' if the metadata doesn't tell."""
        if self.task and LAYOUTS[self.task].keeps_centres:
            return "cxcywh"
        return "xyxy" if self.is_end_to_end else ""

    def convert_layout(self, task: str, num_classes: int) -> tuple[int, dict[str, object]]:
        """Rewrite a static detector's outputs into the layout that the task decodes, if theirs is known.

        `num_classes` is 0 if none are named. Returns the model's own count (0 if it stays as it is), and its settings.
        """
        keys: dict[str, object] = {"PIPELINE.TEST.NMS_IOU": 1.0} if self._is_nms_free else {}
        if self.task not in ("", task):
            return 0, keys
        model = graphs.with_min_opset(self.model, MIN_OPSET)
        shape = self.input_shapes[0][1:]
        tensors = [GraphTensor(model.graph, value.name) for value in model.graph.output]
        arrays = [output[0] for output in self.run([np.random.default_rng(0).random(shape, np.float32)])]
        conversion = LAYOUTS[task].convert(DetectorOutputs(tensors, arrays, shape[1:], num_classes, self.metadata))
        if not conversion:
            return 0, keys
        log.info(f"The model gives {conversion.title}.")
        graphs.set_outputs(model, [tensor.name for tensor in conversion.tensors])
        self.model = model
        self._finish_editing(has_new_outputs=True)
        if graphs.op_types(self.model).intersection(TAIL_OPS):  # which ncnn lacks
            keys["PIPELINE.DEPLOY.TARGETS"] = ["onnxruntime"]
        return conversion.num_classes, keys | conversion.keys

    def merge_classes(self, merges: Mapping[int, ClassMerge]) -> None:
        """Give the outputs of those numbers other classes."""
        self.model = graphs.with_min_opset(self.model, MIN_OPSET)
        opset = next(entry.version for entry in self.model.opset_import if entry.domain in ("", "ai.onnx"))
        tensors = [GraphTensor(self.model.graph, value.name) for value in self.model.graph.output]
        for number, merge in merges.items():
            tensors[number] = merge_classes(tensors[number], merge, self.output_ranks[number], opset)
        graphs.set_outputs(self.model, [tensor.name for tensor in tensors])
        self._finish_editing(has_new_outputs=False)

    def _finish_editing(self, has_new_outputs: bool) -> None:
        graphs.rename_by_position(self.model.graph)
        self.model = graphs.fold_constants(self.model, self.path)
        self._forward = onnx_runner(self.model.SerializeToString())
        if has_new_outputs:
            self.output_names = [value.name for value in self.model.graph.output]

    def run(self, sample: Arrays) -> Arrays:
        """Return one sample's outputs, which keep their batch axis."""
        return self._forward(sample)

    def save(self, path: Path, opset: int | None = None) -> None:
        onnx.save(onnx.version_converter.convert_version(self.model, opset) if opset else self.model, path)


def require_yolo_table(model: ExternalOnnxModel, classes: Sequence[str], task: str = "boxes") -> None:
    """Refuse any outputs but YOLOv8's table of (4 + classes, cells). With no `classes`, any count will do.

    Detectors' tables look much alike, and a guess would decode to wrong boxes with no error.
    """
    count = len(classes)
    cause = _wrong_task(model, task, count) or _wrong_shape(model, count) or _wrong_values(model)
    if cause:
        shapes = " and ".join(str(tuple(shape[1:])) for shape in model.output_shapes)
        raise UsageError(
            f"{model.path} gives {shapes}: {cause}. The layouts that are decoded are those of YOLOv5, v8, v10, 11 and "
            "26, YOLOX and RT-DETR, and YOLO's segment, pose and OBB tables. For another, write a decoder, "
            "or deploy the raw outputs"
        )


def _wrong_task(model: ExternalOnnxModel, task: str, num_classes: int) -> str:
    if model.task not in ("", task):
        return f"{LAYOUTS[model.task].title}, as its metadata says; that is --task {model.task}"
    if LAYOUTS[task].extra_rows:
        return f"that is not {LAYOUTS[task].title}, for {num_classes or 'any'} classes"
    return ""


def _wrong_shape(model: ExternalOnnxModel, num_classes: int) -> str:
    shapes = [shape[1:] for shape in model.output_shapes]
    tables = [shape for shape in shapes if len(shape) == 2 and all(shape)]
    if len(shapes) > 1 and any(4 in shape for shape in tables):
        return "boxes and scores as separate outputs"
    rows, columns = shapes[0]
    named = f"{num_classes} classes are named" if num_classes else "no classes are named (PIPELINE.DATA.CLASSES)"
    lists_objects = model.is_end_to_end or (rows >= 100 and not find_strides(model.image_size, rows))
    if columns == 6 and lists_objects:
        return f"an end-to-end list, whose last column must be the number of a class, and {named}"
    if rows > columns and not find_strides(model.image_size, columns):
        return f"a row for each cell, which is not of 4 or 5 numbers and the classes' scores, since {named}"
    score_rows = rows - 4
    if score_rows > 0 and num_classes in (0, score_rows):
        return ""
    cause = f"a table with {score_rows} rows after the box, but {num_classes} classes are named"
    if score_rows > num_classes:
        cause += ", so names are missing, or the further rows are masks, keypoints or an angle"
    return cause


def _wrong_values(model: ExternalOnnxModel) -> str:
    shape = model.input_shapes[0][1:]
    for pixels in (np.full(shape, 0.5), np.random.default_rng(0).random(shape)):
        (table,) = model.run([pixels.astype(np.float32)])[0]
        low, high = table[4:].min(), table[4:].max()
        if low < -SCORE_TOLERANCE or high > 1 + SCORE_TOLERANCE:
            return f"a table whose rows after the box run from {low:.3g} to {high:.3g}, so they are not all scores"
        if 0 < np.abs(table[:4]).max() <= 2:
            return "a table whose boxes are shares of the input's size, not pixels"
    return ""
