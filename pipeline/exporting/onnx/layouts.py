"""Other detectors' outputs, rewritten at the end of their graph into a layout that every bundle already decodes.

So a layout needs no code in any bundle's language, and the proof covers the rewriting as a part of the network.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.exporting.onnx.graph_tensor import GraphTensor, concat, xyxy_to_cxcywh
from pipeline.exporting.onnx.metadata import read_keypoint_names

YOLO_STRIDES = ((8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (16, 32))
YOLOV5_ANCHORS = 3  # for each cell
MIN_SCORE = 1e-4  # and the least that one falls short of 1; its logarithm must be finite in fp16 too
OTHER_CLASS_GAP = 20.0  # how far the logarithm of a listed object's other classes lies under its own
MAX_BOX_SIDE = 6e4  # pixels
SHAPE_TERMS = 6  # that follow the mask coefficients in our layout, and that YOLO has no use for
YOLOX_PREPROCESSING = {"PIPELINE.DATA.STD": [1 / 255] * 3, "PIPELINE.DATA.COLOR_ORDER": "BGR"}


class DetectorOutputs(NamedTuple):
    tensors: list[GraphTensor]
    arrays: list[np.ndarray]  # their values for some input, with no batch axis
    input_size: Sequence[int]
    num_classes: int  # 0 if they are not named
    metadata: Mapping[str, str]


class Conversion(NamedTuple):
    """A layout that was recognised, and the outputs in ours."""

    title: str
    tensors: list[GraphTensor]
    num_classes: int
    keys: dict[str, object]  # the settings that follow from it


class TaskLayout(NamedTuple):
    """How other programs lay out one task's outputs. LAYOUTS, below, has one for each task with boxes."""

    ultralytics_name: str
    convert: Callable[[DetectorOutputs], Conversion | None]  # None where the outputs are left as they are
    extra_rows: str = ""  # what follows the class scores in YOLO's table
    keeps_centres: bool = False  # whether even an end-to-end model's table has centres and sizes, not corners

    @property
    def title(self) -> str:
        return f"YOLO's table with {self.extra_rows}" if self.extra_rows else "boxes alone"


def find_strides(input_size: Sequence[int], num_cells: float) -> Sequence[int]:
    """Return the strides of the YOLO model that has so many cells at that input size, or () if there is none."""
    for strides in YOLO_STRIDES:
        if sum(map(math.prod, _grid_sizes(input_size, strides))) == num_cells:
            return strides
    return ()


def _convert_boxes(outputs: DetectorOutputs) -> Conversion | None:
    """Convert a table with a row for each cell or object. YOLOv8's, with a column for each, is decoded as it is."""
    table, *others = outputs.arrays
    if table.ndim != 2 or any(other.ndim < 4 for other in others):  # older YOLOv5 files give their raw maps too
        return None
    rows, columns = table.shape
    if find_strides(outputs.input_size, columns) or columns < 5:
        return None
    if find_strides(outputs.input_size, rows) or find_strides(outputs.input_size, rows / YOLOV5_ANCHORS):
        return _convert_cell_rows(outputs)
    has_class_ids = columns == 6 and np.allclose(table[:, 5], table[:, 5].round(), rtol=0, atol=1e-5)
    if has_class_ids or (rows > columns and _is_normalised(table)):
        return _convert_object_rows(outputs, has_class_ids)
    return None


def _convert_cell_rows(outputs: DetectorOutputs) -> Conversion | None:
    """Convert a row for each cell or anchor: centre, size, in most an objectness, and then the class scores."""
    array = outputs.arrays[0]
    table = outputs.tensors[0].apply("Transpose", perm=[0, 2, 1])
    num_cells, columns = array.shape
    num_classes = outputs.num_classes or columns - 5
    keys: dict[str, object] = {"MODEL.OUTPUT": "yolo"}
    if num_classes == columns - 4:
        return Conversion("a table of (cells, 4 + classes)", [table], num_classes, keys)
    if num_classes != columns - 5 or num_classes < 1:
        return None
    boxes = table.slice(0, 4)
    strides = find_strides(outputs.input_size, num_cells)
    is_yolox = bool(strides) and array[:, 4].min() < 1  # YOLOv6 has its shape, with an objectness of 1
    if is_yolox and np.abs(array[:, :2]).mean() < min(outputs.input_size) / 8:  # offsets from each cell, not pixels
        grid, cell_strides = _make_grid(outputs.input_size, strides)
        boxes = concat((table.slice(0, 2) + grid) * cell_strides, table.slice(2, 4).apply("Exp") * cell_strides)
    converted = concat(boxes, table.slice(5, columns) * table.slice(4, 5))
    if is_yolox:
        return Conversion("YOLOX's table", [converted], num_classes, {**keys, **YOLOX_PREPROCESSING})
    return Conversion("YOLOv5's table", [converted], num_classes, keys)


def _convert_object_rows(outputs: DetectorOutputs, has_class_ids: bool) -> Conversion | None:
    """Convert a row for each object: its box, and then its score and class id, or else a score for each class."""
    array, table = outputs.arrays[0], outputs.tensors[0]
    num_classes = outputs.num_classes if has_class_ids else array.shape[1] - 4
    if not num_classes or outputs.num_classes not in (0, num_classes):
        return None
    if has_class_ids and array[:, 5].max().round() >= num_classes:
        return None
    keys: dict[str, object] = {"MODEL.OUTPUT": "exclusive_queries"}
    boxes = table.slice(0, 4, axis=2)
    if _is_normalised(array):  # RT-DETR's centres and sizes
        keys["PIPELINE.DATA.RESIZE"] = "stretch"
    else:
        boxes = concat(*xyxy_to_cxcywh(table, axis=2), axis=2) / np.tile(outputs.input_size[::-1], 2).astype("f4")
    log_scores = table.slice(4, 5 if has_class_ids else 4 + num_classes, axis=2).clip(MIN_SCORE, 1).apply("Log")
    if has_class_ids:
        is_other_class = (table.slice(5, 6, axis=2) - np.arange(num_classes, dtype="f4")).apply("Abs").clip(0, 1)
        log_scores -= is_other_class * OTHER_CLASS_GAP
    return Conversion("an end-to-end list", [boxes, log_scores], num_classes, keys)


def _convert_instances(outputs: DetectorOutputs) -> Conversion | None:
    """Convert a table whose extra rows are coefficients of the mask prototypes, which are the second output."""
    if len(outputs.arrays) != 2 or outputs.arrays[1].ndim != 3:
        return None

    def pad_coefficients(rows: GraphTensor, _centres: GraphTensor, sizes: GraphTensor) -> GraphTensor:
        return concat(rows, *[sizes * 0] * (SHAPE_TERMS // 2))

    count = len(outputs.arrays[1])
    conversion = _table_to_maps("instances", outputs, pad_coefficients, count, count + SHAPE_TERMS)
    return conversion and conversion._replace(tensors=[*conversion.tensors, outputs.tensors[1]])


def _convert_rotated(outputs: DetectorOutputs) -> Conversion | None:
    """Convert a table whose one extra row is the angle. docs/manifest.md says what our five numbers mean."""

    def encode_angle(angle: GraphTensor, _centres: GraphTensor, sizes: GraphTensor) -> GraphTensor:
        log_aspect = (sizes.slice(0, 1) / sizes.slice(1, 2)).apply("Log")
        twice = [(angle * 2).apply(wave) for wave in ("Cos", "Sin")]
        fourfold = [(angle * 4).apply(wave) for wave in ("Cos", "Sin")]
        return concat(angle * 0, *(log_aspect * wave for wave in twice), *fourfold)

    return _table_to_maps("rotated", outputs, encode_angle, 1, 5)


def _convert_keypoints(outputs: DetectorOutputs) -> Conversion | None:
    """Convert a table whose extra rows are each keypoint's x and y in pixels, and in most a score."""
    names, dims = read_keypoint_names(outputs.metadata, len(outputs.arrays[0]) - 4 - max(outputs.num_classes, 1))
    if not names:
        return None

    def encode_offsets(rows: GraphTensor, centres: GraphTensor, sizes: GraphTensor) -> GraphTensor:
        parts = []
        for start in range(0, len(names) * dims, dims):
            score = rows.slice(start + 2, start + 3) if dims == 3 else sizes.slice(0, 1) * 0 + 1
            parts += [(rows.slice(start, start + 2) - centres) / sizes, _logit(score)]
        return concat(*parts)

    conversion = _table_to_maps("keypoints", outputs, encode_offsets, len(names) * dims, len(names) * 3)
    return conversion and conversion._replace(keys={"MODEL.POINTS": names})


def _table_to_maps(
    task: str,
    outputs: DetectorOutputs,
    encode: Callable[[GraphTensor, GraphTensor, GraphTensor], GraphTensor],
    extra_rows: int,
    extra_channels: int,
) -> Conversion | None:
    """Convert a table of (4 + classes + extra_rows, cells) to our detector's map and an extra map for each stride.

    `encode` takes the extra rows, the boxes' centres and their sizes, and returns the extra maps' channels.
    """
    if outputs.arrays[0].ndim != 2:
        return None
    table = outputs.tensors[0]
    rows, num_cells = outputs.arrays[0].shape
    num_classes = rows - 4 - extra_rows
    strides = find_strides(outputs.input_size, num_cells)
    if not strides or num_classes < 1 or outputs.num_classes not in (0, num_classes):
        return None
    grid, cell_strides = _make_grid(outputs.input_size, strides)
    centres, sizes = table.slice(0, 2), table.slice(2, 4).clip(1, MAX_BOX_SIDE)
    half_sizes = sizes / (2 * cell_strides)
    offsets = centres / cell_strides - (grid + 0.5)
    detections = concat(half_sizes - offsets, half_sizes + offsets, _logit(table.slice(4, 4 + num_classes)))
    extras = encode(table.slice(4 + num_classes, rows), centres, sizes)
    maps = []
    for flat, channels in ((detections, 4 + num_classes), (extras, extra_channels)):
        start = 0
        for height, width in _grid_sizes(outputs.input_size, strides):
            maps.append(flat.slice(start, start + height * width, axis=2).reshape(1, channels, height, width))
            start += height * width
    return Conversion(LAYOUTS[task].title, maps, num_classes, {})


def _logit(scores: GraphTensor) -> GraphTensor:
    return scores.clip(MIN_SCORE, 1).apply("Log") - (scores * -1 + 1).clip(MIN_SCORE, 1).apply("Log")


def _is_normalised(table: np.ndarray) -> bool:
    """Return whether the boxes that start each row are shares of the input's size, not pixels."""
    return bool(np.abs(table[:, :4]).max() <= 2)


def _grid_sizes(input_size: Sequence[int], strides: Sequence[int]) -> list[list[int]]:
    return [[math.ceil(side / stride) for side in input_size] for stride in strides]


def _make_grid(input_size: Sequence[int], strides: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's column and row, and its stride twice: both of shape (1, 2, cells)."""
    grids = [np.indices(size)[::-1].reshape(2, -1) for size in _grid_sizes(input_size, strides)]
    cell_strides = [np.full_like(grid, stride) for grid, stride in zip(grids, strides, strict=True)]
    return np.hstack(grids)[None].astype("f4"), np.hstack(cell_strides)[None].astype("f4")


LAYOUTS = {
    "boxes": TaskLayout("detect", _convert_boxes),
    "instances": TaskLayout("segment", _convert_instances, "masks"),
    "keypoints": TaskLayout("pose", _convert_keypoints, "keypoints"),
    "rotated": TaskLayout("obb", _convert_rotated, "angles", keeps_centres=True),
}
