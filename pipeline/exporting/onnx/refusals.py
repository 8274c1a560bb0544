"""Why an outside detector's outputs can't be decoded, once no layout that is known has fitted them.

Detectors' tables look much alike, and a guess would decode to wrong boxes with no error.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.errors import UsageError
from pipeline.exporting.onnx.outside import OutsideModel

FURTHER_ROWS = {"instances": "masks", "keypoints": "keypoints", "rotated": "angles"}
STRIDES = ((8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (16, 32))  # of the YOLO models' levels
SLACK = 1e-3  # of a score's range


def require_table(model: OutsideModel, path: Path, classes: Sequence[str], task: str = "boxes") -> None:
    """Only boxes can still be decoded: from a table of (4 + classes, cells). With no `classes`, any count will do."""
    if cause := _other_task(model, task, classes) or _other_shape(model, classes) or _wrong_table(model, classes):
        shapes = " and ".join(str(tuple(shape[1:])) for shape in model.output_shapes)
        raise UsageError(
            f"{path} gives {shapes}: {cause}. docs/outside.md lists the layouts that are decoded. For another, write "
            "a decoder, or deploy the raw outputs"
        )


def _other_task(model: OutsideModel, task: str, classes: Sequence[str]) -> str:
    if model.task not in ("", task):
        table = f"YOLO's table with {FURTHER_ROWS[model.task]}" if model.task in FURTHER_ROWS else "boxes alone"
        return f"{table}, as its metadata says; that is --task {model.task}"
    if task in FURTHER_ROWS:
        return f"that is not YOLO's table with {FURTHER_ROWS[task]}, for {len(classes) or 'any'} classes"
    return ""


def _other_shape(model: OutsideModel, classes: Sequence[str]) -> str:
    shapes = [shape[1:] for shape in model.output_shapes]
    tables = [shape for shape in shapes if len(shape) == 2 and all(shape)]
    if len(shapes) > 1 and any(4 in shape for shape in tables):
        return "boxes and scores as separate outputs"
    rows, columns = shapes[0]
    named = f"{len(classes)} classes are named" if classes else "no classes are named (PIPELINE.DATA.CLASSES)"
    if columns == 6 and ((rows not in _cell_counts(model.image_size) and rows >= 100) or model.is_end_to_end):
        return f"an end-to-end list, whose last column must be the number of a class, and {named}"
    if rows > columns and columns not in _cell_counts(model.image_size):
        return f"a row for each cell, which is not of 4 or 5 numbers and the classes' scores, since {named}"
    return ""


def _wrong_table(model: OutsideModel, classes: Sequence[str]) -> str:
    return _wrong_rows(model, classes) or _wrong_values(model)


def _cell_counts(size: Sequence[int]) -> set[int]:
    return {sum(math.prod(-(-side // stride) for side in size) for stride in strides) for strides in STRIDES}


def _wrong_rows(model: OutsideModel, classes: Sequence[str]) -> str:
    scores = model.output_shapes[0][1] - 4
    if scores > 0 and len(classes) in (0, scores):
        return ""
    more = ", so names are missing, or the further rows are masks, keypoints or an angle" * (scores > len(classes))
    return f"a table with {scores} rows after the box, but {len(classes)} classes are named{more}"


def _wrong_values(model: OutsideModel) -> str:
    shape = model.input_shapes[0][1:]
    for pixels in (np.full(shape, 0.5), np.random.default_rng(0).random(shape)):
        (table,) = model.run([pixels.astype(np.float32)])[0]
        low, high = table[4:].min(), table[4:].max()
        if low < -SLACK or high > 1 + SLACK:
            return f"a table whose rows after the box run from {low:.3g} to {high:.3g}, so they are not all scores"
        if 0 < np.abs(table[:4]).max() <= 2:
            return "a table whose boxes are shares of the input's size, not pixels"
    return ""
