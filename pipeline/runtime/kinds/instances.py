"""Boxes, each with a mask. docs/manifest.md gives the steps.

A mask goes from the network's cells straight to run lengths, so no picture of the photo's size is ever made.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..image import Frame
from ..rle import decode_rle, encode_rle
from ..types import Answer, Arrays, PostProcess, Rle
from .boxes import candidates_from_maps, select_boxes
from .kind import Kind

SHAPE_TERMS = 6  # of a quadratic in the place within the box, whose weights follow those of the prototypes
FINGERPRINT_PADDING = 2000  # pixels added to a box's area, so that one pixel either way counts as rounding


def _cell_logits(prototypes: np.ndarray, weights: np.ndarray, box: np.ndarray, frame: Frame) -> Arrays:
    """Return a mask's logits in the cells around its box, and the x and the y of those cells in the photo."""
    spans, offsets, knots = [], [], []
    origin, unit = frame.to_photo(np.array([[0.0, 0.0], [1.0, 1.0]]))
    for axis in (0, 1):
        count = prototypes.shape[2 - axis]
        cell = frame.input_size[1 - axis] / count
        start, end = box[axis], box[2 + axis]
        first = min(max(math.floor(start / cell - 0.5), 0), count - 1)
        last = min(max(math.ceil(end / cell - 0.5), first), count - 1)
        centres = (np.arange(first, last + 1) + 0.5) * cell
        spans.append(slice(first, last + 1))
        offsets.append((centres - (start + end) / 2) / max((end - start) / 2, cell))
        knots.append(origin[axis] + centres * (unit - origin)[axis])
    u, v = offsets[0], offsets[1][:, None]
    a, b, c, d, e, f = weights[-SHAPE_TERMS:]
    patch = prototypes[:, spans[1], spans[0]].astype(np.float64)
    logits = (weights[:-SHAPE_TERMS] @ patch.reshape(len(patch), -1)).reshape(patch.shape[1:])
    return [logits + a + (b + d * u) * u + (c + e * u + f * v) * v, *knots]


def _run_lengths(
    logits: np.ndarray, xs: np.ndarray, ys: np.ndarray, box: list[float], size: Sequence[int]
) -> np.ndarray:
    """Return a mask's run lengths. Down each column, a run ends where the interpolated logit passes 0."""
    left, top, right, bottom = (math.ceil(edge - 0.5) for edge in box)
    positions = np.interp(np.arange(left, right) + 0.5, xs, np.arange(len(xs)))
    before, share = positions.astype(int), (positions % 1)[:, None]
    columns = logits.T[before] * (1 - share) + logits.T[np.minimum(before + 1, len(xs) - 1)] * share
    is_inside = np.zeros((len(columns), len(ys) + 2), bool)
    is_inside[:, 1:-1] = columns > 0
    column, gap = (is_inside[:, 1:] != is_inside[:, :-1]).nonzero()  # gap n lies before the cell in row n
    above, below = np.maximum(gap - 1, 0), np.minimum(gap, len(ys) - 1)
    upper, lower = columns[column, above], columns[column, below]
    crossings = ys[above] + (ys[below] - ys[above]) * upper / np.where(above == below, 1, upper - lower)
    rows = np.where(gap == 0, top, np.where(gap == len(ys), bottom, np.ceil(crossings - 0.5).clip(top, bottom)))
    edges, repeats = np.unique((left + column) * size[0] + rows.astype(np.int64), return_counts=True)
    lengths = np.diff(np.concatenate([[0], edges[repeats % 2 == 1], [size[0] * size[1]]]))
    return lengths if lengths[-1] else lengths[:-1]


def decode_instances(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    """Decode a detector's maps, followed by as many that hold each cell's weights, and then by the prototypes."""
    answer, kept = select_boxes(candidates_from_maps(outputs, post), frame, post)
    size = [int(side) for side in frame.size[:2]]
    masks: list[Rle] = []
    areas = []
    for (level, row, column), box, clipped_box in zip(kept.cells.tolist(), kept.boxes, answer["boxes"]):
        weights = outputs[len(post["strides"]) + level][:, row, column].astype(np.float64)
        logits, xs, ys = _cell_logits(outputs[-1], weights, box, frame)
        lengths = _run_lengths(logits, xs, ys, clipped_box, size)
        masks.append({"size": list(size), "counts": encode_rle(lengths)})
        areas.append(int(lengths[1::2].sum()))
    return answer | {"masks": masks, "areas": areas}


def mask_fingerprints(answer: Answer) -> list[list[float]]:
    """Return how much of its box each mask fills, and the same weighted by x and by y within the box."""
    rows = []
    for mask, (x1, y1, x2, y2) in zip(answer["masks"], answer["boxes"]):
        ys, xs = decode_rle(mask).nonzero()
        sums = len(xs), (xs - x1).sum() / (x2 - x1 + 1), (ys - y1).sum() / (y2 - y1 + 1)
        rows.append([total / ((x2 - x1) * (y2 - y1) + FINGERPRINT_PADDING) for total in sums])
    return rows


INSTANCES = Kind(
    "instances", ("instances",), decode_instances, object_fields=("scores", "boxes"), fingerprints=mask_fingerprints
)
