"""Why an external detector's outputs can't be decoded, once no known layout has fitted them.

Detectors' tables look much alike, and a guess would decode to wrong boxes with no error.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.errors import UsageError
from pipeline.exporting.onnx.external import ExternalOnnxModel
from pipeline.exporting.onnx.layouts import LAYOUTS, find_strides

SCORE_TOLERANCE = 1e-3


def require_yolo_table(model: ExternalOnnxModel, path: Path, classes: Sequence[str], task: str = "boxes") -> None:
    """Refuse any outputs but YOLOv8's table of (4 + classes, cells). With no `classes`, any count will do."""
    count = len(classes)
    cause = _wrong_task(model, task, count) or _wrong_shape(model, count) or _wrong_values(model)
    if cause:
        shapes = " and ".join(str(tuple(shape[1:])) for shape in model.output_shapes)
        raise UsageError(
            f"{path} gives {shapes}: {cause}. docs/outside.md lists the layouts that are decoded. For another, write "
            "a decoder, or deploy the raw outputs"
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
