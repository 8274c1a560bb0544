"""An ONNX file from elsewhere, brought to the form of our own exports: fixed shapes, fp32, and no tail of NMS."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, version_converter

from pipeline.errors import UsageError
from pipeline.exporting.onnx.description import description_in
from pipeline.exporting.onnx.graphs import (
    folded,
    operations_in,
    put_channels_first,
    read_model,
    rename_by_position,
    replace_all,
    widen,
)
from pipeline.exporting.onnx.layouts import Outputs, boxes_layout, instances_layout, keypoints_layout, rotated_layout
from pipeline.exporting.onnx.running import onnx_runner
from pipeline.exporting.onnx.tails import TAILS, cut_tail, shapes_in
from pipeline.exporting.onnx.values import Value, end_at
from pipeline.log import log
from pipeline.types import Arrays

PLAIN_OPSET, LEAST_OPSET = 17, 11
TASKS = {"detect": "boxes", "segment": "instances", "pose": "keypoints", "obb": "rotated"}  # by Ultralytics' names


class OutsideModel:
    def __init__(self, path: Path) -> None:
        self.path, self.model = path, read_model(path)
        graph, self.metadata = self.model.graph, {entry.key: entry.value for entry in self.model.metadata_props}
        weights = {tensor.name for tensor in graph.initializer}
        replace_all(graph.input, [value for value in graph.input if value.name not in weights])
        self.description = description_in(self.metadata, path)
        self.output_names = self.description.get("outputs") or [value.name for value in graph.output]
        self.is_end_to_end = self.metadata.get("end2end", "").lower() in ("true", "1")
        self.was_cut = False

    @property
    def task(self) -> str:
        """The task with boxes that its metadata states, as --task names it."""
        return TASKS.get(self.metadata.get("task", ""), "")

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
            put_channels_first(graph)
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
        widen(graph)
        if odd := [value.name for value in graph.input if value.type.tensor_type.elem_type != TensorProto.FLOAT]:
            raise UsageError(f"{self.path} takes {odd[0]} as whole numbers, and a bundle takes floats; export it so")
        self.model = folded(self.model, self.path)
        is_whole = keeps_tail and not for_decoder and "NonMaxSuppression" not in operations_in(self.model)
        self._needs_no_nms = "TopK" in operations_in(self.model) and "NonMaxSuppression" not in operations_in(
            self.model
        )
        form = "centres" if self.task == "rotated" else "corners" * self.is_end_to_end
        if not is_whole and (cut := cut_tail(self.model, for_decoder, self.path, form)):
            log.info(f"The graph is cut before {cut}, where the decoder takes over.")
            self.was_cut = True
        self._finish(has_new_outputs=self.was_cut)

    def adapt(self, task: str, classes: int) -> tuple[int, dict[str, Any]]:
        """After `fix`: rewrites a detector's outputs into a layout that the task decodes, if theirs is known.

        `task` is as --task names it, and `classes` is 0 if none are named. Returns how many classes the model has,
        or 0 if it stays as it is, and the settings that follow.
        """
        keys: dict[str, Any] = {"PIPELINE.TEST.NMS_IOU": 1.0} if self.was_cut and self._needs_no_nms else {}
        if self.task not in ("", task):
            return 0, keys
        model, shape = self.model, self.input_shapes[0][1:]
        if max(entry.version for entry in model.opset_import if not entry.domain) < LEAST_OPSET:
            model = version_converter.convert_version(model, LEAST_OPSET)
        samples = [output[0] for output in self.run([np.random.default_rng(0).random(shape, np.float32)])]
        given = Outputs([Value(model.graph, value.name) for value in model.graph.output], samples, shape[1:], classes)
        if task == "keypoints":
            names, numbers = self._points(len(samples[0]) - 4 - max(classes, 1))
            layout = keypoints_layout(given, len(names), numbers) if names else None
            keys["MODEL.POINTS"] = names
        else:
            layout = {"boxes": boxes_layout, "instances": instances_layout, "rotated": rotated_layout}[task](given)
        if not layout:
            return 0, keys
        log.info(f"The model gives {layout.title}.")
        end_at(model.graph, [value.name for value in layout.values])
        self.model = model
        self._finish(has_new_outputs=True)
        if operations_in(self.model).intersection(TAILS):  # which ncnn lacks
            keys["PIPELINE.DEPLOY.TARGETS"] = ["onnxruntime"]
        return layout.classes, keys | layout.keys

    def _points(self, rows: int) -> tuple[list[str], int]:
        """The keypoints' names, and how many numbers each has. Unless the metadata says, `rows` hold three each."""
        stated, named = self._stated("kpt_shape"), self._stated("kpt_names")
        is_stated = isinstance(stated, list | tuple) and len(stated) == 2 and stated[1] in (2, 3)
        count, numbers = stated if is_stated and stated[0] in range(rows + 1) else (rows // 3 * (rows % 3 == 0), 3)
        names = next(iter(named.values()), ()) if isinstance(named, dict) else ()
        return list(map(str, names if isinstance(names, list) and len(names) == count else range(count))), numbers

    def _finish(self, has_new_outputs: bool) -> None:
        rename_by_position(self.model.graph)
        self.model = folded(self.model, self.path)
        self._run = onnx_runner(self.model.SerializeToString())
        if has_new_outputs:
            self.output_names = [value.name for value in self.model.graph.output]

    @property
    def output_shapes(self) -> list[list[int]]:
        shapes = shapes_in(self.model)
        return [shapes.get(value.name, []) for value in self.model.graph.output]

    def run(self, sample: Arrays) -> Arrays:
        """The outputs keep their batch axis."""
        return self._run(sample)

    def write(self, path: Path, plain_opset: bool) -> None:
        onnx.save(version_converter.convert_version(self.model, PLAIN_OPSET) if plain_opset else self.model, path)
