"""Whether an outside detector gives the one table that is decoded: (4 + classes, cells), with scores from 0 to 1.

Other detectors' tables look much alike, and would decode to wrong boxes with no error.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._contracts.scripts import OutsideModel
from .._errors import UsageError

OTHER_TASKS = {"segment": "YOLO's table with masks", "pose": "YOLO's table with keypoints",
               "obb": "YOLO's table with angles"}  # fmt: skip
STRIDES = ((8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (16, 32))  # of the YOLO models' levels
SLACK = 1e-3  # of a score's range


def other_layout(model: OutsideModel) -> str:
    """The name of its layout, if its metadata or its shapes show that to be another. The metadata goes first."""
    if (task := model.metadata.get("task")) in OTHER_TASKS:
        return f"{OTHER_TASKS[task]} (its metadata has task {task})"
    shapes = [shape[1:] for shape in model.output_shapes]
    tables = [shape for shape in shapes if len(shape) == 2 and all(shape)]
    if len(shapes) > 1 and any(4 in shape for shape in tables):
        return "boxes and scores as separate outputs"
    if shapes[0] not in tables:
        return ""
    rows, columns = shapes[0]
    is_transposed = rows > columns and columns not in _cell_counts(model.image_size)
    is_list = columns == 6 and rows not in _cell_counts(model.image_size) and rows in (100, 200, 300, 500, 1000)
    if is_list or (model.is_end_to_end and not model.was_cut):
        return "an end-to-end list of (detections, 6)"
    return "a table of (cells, 5 + classes), as YOLOv5's and YOLOX's, or of (cells, 4 + classes)" * is_transposed


def require_table(model: OutsideModel, path: Path, classes: Sequence[str]) -> None:
    """For a model whose shapes are fixed. With no `classes`, any count will do."""
    if cause := other_layout(model) or _wrong_rows(model, classes) or _wrong_values(model):
        shapes = " and ".join(str(tuple(shape[1:])) for shape in model.output_shapes)
        raise UsageError(
            f"{path} gives {shapes}: {cause}. The one layout that is decoded is YOLOv8's and YOLO11's table of "
            "(4 + classes, cells). For another, write a decoder, or deploy the raw outputs: see docs/outside.md"
        )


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
