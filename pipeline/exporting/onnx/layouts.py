"""Other detectors' outputs, rewritten at the end of their graph into a layout that every bundle already decodes.

So a layout needs no code in any bundle's language, and the proof covers the rewriting as a part of the network.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.exporting.onnx.values import Value, joined

STRIDES = ((8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (16, 32))  # of the YOLO models' levels
ANCHORS = 3  # for each cell in YOLOv5
LEAST_SCORE = 1e-4  # and the least that one falls short of 1; its logarithm must be finite in fp16 too
OTHER_CLASS = 20.0  # how far the logarithm of a listed object's other classes lies under its own
WIDEST = 6e4  # pixels
SHAPE_TERMS = 6  # that follow the weights of the prototypes in our layout, and that YOLO has no use for
BYTES_IN_BGR = {"PIPELINE.DATA.STD": [1 / 255] * 3, "PIPELINE.DATA.COLOR_ORDER": "BGR"}


class Outputs(NamedTuple):
    """What a model gives, and what is known of it."""

    values: list[Value]
    samples: list[np.ndarray]  # for some input, with no batch axis
    size: Sequence[int]  # the input's height and width
    classes: int  # 0 if they are not named


class Layout(NamedTuple):
    title: str
    values: list[Value]
    classes: int
    keys: dict[str, Any]  # the settings that follow from it


def boxes_layout(given: Outputs) -> Layout | None:
    """None for YOLOv8's table, which is decoded as it is, and for what is not known."""
    table, *others = given.samples
    if table.ndim != 2 or any(other.ndim < 4 for other in others):  # older YOLOv5 files give their raw maps too
        return None
    cells, columns = table.shape
    if _strides(given.size, columns) or columns < 5:
        return None
    if _strides(given.size, cells) or _strides(given.size, cells / ANCHORS):
        return _from_cells(given)
    is_list = columns == 6 and np.allclose(table[:, 5], table[:, 5].round(), 0, 1e-5)
    return _from_queries(given, is_list) if is_list or (cells > columns and _in_shares(table)) else None


def _from_cells(given: Outputs) -> Layout | None:
    """A row for each cell or anchor: centre, size, in most an objectness, and then the classes' scores."""
    sample, table = given.samples[0], given.values[0].transposed()
    cells, columns = sample.shape
    classes = given.classes or columns - 5
    if classes == columns - 4:
        return Layout("a table of (cells, 4 + classes)", [table], classes, {"MODEL.OUTPUT": "yolo"})
    if classes != columns - 5 or classes < 1:
        return None
    boxes, strides = table.part(0, 4), _strides(given.size, cells)
    is_yolox = bool(strides) and sample[:, 4].min() < 1  # YOLOv6 has its shape, with an objectness of 1
    if is_yolox and np.abs(sample[:, :2]).mean() < min(given.size) / 8:  # offsets from each cell, not yet pixels
        corners, steps = _cells(given.size, strides)
        boxes = joined((table.part(0, 2) + corners) * steps, table.part(2, 4).apply("Exp") * steps)
    scores = table.part(5, columns) * table.part(4, 5)
    keys = {"MODEL.OUTPUT": "yolo"} | (BYTES_IN_BGR if is_yolox else {})
    return Layout("YOLOX's table" if is_yolox else "YOLOv5's table", [joined(boxes, scores)], classes, keys)


def _from_queries(given: Outputs, is_list: bool) -> Layout | None:
    """A row for each object: its box, and then its score and class, or else a score for each class."""
    sample, table = given.samples[0], given.values[0]
    classes = given.classes if is_list else sample.shape[1] - 4
    if not classes or given.classes not in (0, classes) or (is_list and sample[:, 5].max().round() >= classes):
        return None
    keys: dict[str, Any] = {"MODEL.OUTPUT": "exclusive_queries"}
    boxes = table.part(0, 4, axis=2)
    if _in_shares(sample):  # RT-DETR's centres and sizes
        keys["PIPELINE.DATA.RESIZE"] = "stretch"
    else:
        start, end = table.part(0, 2, axis=2), table.part(2, 4, axis=2)
        boxes = joined((start + end) * 0.5, end - start, axis=2) / np.tile(given.size[::-1], 2).astype("f4")
    values = table.part(4, 5 if is_list else 4 + classes, axis=2).clipped(LEAST_SCORE, 1).apply("Log")
    if is_list:
        is_other = (table.part(5, 6, axis=2) - np.arange(classes, dtype="f4")).apply("Abs").clipped(0, 1)
        values -= is_other * OTHER_CLASS
    return Layout("an end-to-end list", [boxes, values], classes, keys)


def instances_layout(given: Outputs) -> Layout | None:
    """The further rows weigh the prototypes, which are the second output."""
    if len(given.samples) != 2 or given.samples[1].ndim != 3:
        return None

    def weights(rows: Value, _centres: Value, sizes: Value) -> Value:
        return joined(rows, *[sizes * 0] * (SHAPE_TERMS // 2))

    layout = _as_maps("YOLO's table with masks", given, len(given.samples[1]), weights, SHAPE_TERMS)
    return layout and layout._replace(values=[*layout.values, given.values[1]])


def rotated_layout(given: Outputs) -> Layout | None:
    """The one further row is the angle. docs/manifest.md says what our five numbers mean."""

    def turns(angle: Value, _centres: Value, sizes: Value) -> Value:
        stretch = (sizes.part(0, 1) / sizes.part(1, 2)).apply("Log")
        twice, fourfold = ([(angle * times).apply(wave) for wave in ("Cos", "Sin")] for times in (2, 4))
        return joined(angle * 0, *(stretch * wave for wave in twice), *fourfold)

    return _as_maps("YOLO's table with angles", given, 1, turns, 4)


def keypoints_layout(given: Outputs, points: int, numbers: int) -> Layout | None:
    """Each point has `numbers` further rows: x and y in pixels, and in most a score."""

    def offsets(rows: Value, centres: Value, sizes: Value) -> Value:
        parts = []
        for first in range(0, points * numbers, numbers):
            sureness = rows.part(first + 2, first + 3) if numbers == 3 else sizes.part(0, 1) * 0 + 1
            parts += [(rows.part(first, first + 2) - centres) / sizes, _logits(sureness)]
        return joined(*parts)

    return _as_maps("YOLO's table with keypoints", given, points * numbers, offsets, points * (3 - numbers))


def _as_maps(
    title: str, given: Outputs, further: int, convert: Callable[[Value, Value, Value], Value], added: int
) -> Layout | None:
    """From a table of (4 + classes + further, cells), to our detector's maps and a further map for each stride.

    `convert` takes the further rows, the centres and the sizes, and gives those rows in our form, with `added` more.
    """
    if given.samples[0].ndim != 2:
        return None
    (rows, cells), table = given.samples[0].shape, given.values[0]
    classes, strides = rows - 4 - further, _strides(given.size, cells)
    if not strides or classes < 1 or given.classes not in (0, classes):
        return None
    corners, steps = _cells(given.size, strides)
    centres, sizes = table.part(0, 2), table.part(2, 4).clipped(1, WIDEST)
    halves, shifts = sizes / (2 * steps), centres / steps - (corners + 0.5)
    ours = joined(halves - shifts, halves + shifts, _logits(table.part(4, 4 + classes)))
    more = convert(table.part(4 + classes, rows), centres, sizes)
    maps = []
    for whole, channels in ((ours, 4 + classes), (more, further + added)):
        first = 0
        for height, width in _grids(given.size, strides):
            maps.append(whole.part(first, first + height * width, axis=2).reshaped(1, channels, height, width))
            first += height * width
    return Layout(title, maps, classes, {})


def _logits(scores: Value) -> Value:
    return scores.clipped(LEAST_SCORE, 1).apply("Log") - (scores * -1 + 1).clipped(LEAST_SCORE, 1).apply("Log")


def _in_shares(table: np.ndarray) -> bool:
    return bool(np.abs(table[:, :4]).max() <= 2)


def _grids(size: Sequence[int], strides: Sequence[int]) -> list[list[int]]:
    return [[math.ceil(side / stride) for side in size] for stride in strides]


def _strides(size: Sequence[int], cells: float) -> Sequence[int]:
    """Those that give an input of that size so many cells. Empty if none do."""
    return next((strides for strides in STRIDES if sum(map(math.prod, _grids(size, strides))) == cells), ())


def _cells(size: Sequence[int], strides: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's column and row, and its stride twice: both of shape (1, 2, cells)."""
    corners = [np.indices(grid)[::-1].reshape(2, -1) for grid in _grids(size, strides)]
    steps = [np.full_like(level, stride) for level, stride in zip(corners, strides, strict=True)]
    return np.hstack(corners)[None].astype("f4"), np.hstack(steps)[None].astype("f4")
