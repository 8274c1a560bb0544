"""Rotated boxes, best first. docs/manifest.md gives the steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..image import Frame
from ..overlap import rotated_area, rotated_intersection, rotated_iou
from ..tiles import DOUBTFUL, SAME_OBJECT, Pieces, tiles
from ..types import Answer, PostProcess
from .boxes import Candidates, map_candidates, ranked_in_photo
from .kind import Kind

AROUND = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2  # a unit square's corners, clockwise from the top left
MOST_LOG = 8.0  # of a factor, so that none overflows
NMS_BLOCK = 128  # candidates that are compared at once


def turned_corners(candidates: Candidates, maps: Sequence[np.ndarray]) -> np.ndarray:
    """In the input's pixels. Each box's cell has a logarithm of size, and two complex numbers: stretch and square."""
    values = np.zeros((len(candidates.cells), 5))
    for level, output in enumerate(maps):
        own = candidates.cells[:, 0] == level
        values[own] = output[:, candidates.cells[own, 1], candidates.cells[own, 2]].T
    stretch, square = values[:, 1] + 1j * values[:, 2], values[:, 3] + 1j * values[:, 4]
    turn = np.exp(1j * np.angle(square + stretch**2) / 4)
    aspect = np.exp((stretch / turn**2).real.clip(-MOST_LOG, MOST_LOG) / 2)[:, None]
    start, end = candidates.boxes[:, :2], candidates.boxes[:, 2:]
    size = np.sqrt((end - start).prod(1)) * np.exp(values[:, 0].clip(-MOST_LOG, MOST_LOG))
    offsets = (AROUND.real * aspect + 1j * AROUND.imag / aspect) * (size * turn)[:, None]
    return (start + end)[:, None] / 2 + np.stack([offsets.real, offsets.imag], 2)


def keep_unhidden(
    classes: np.ndarray, corners: np.ndarray, hides: Callable[[np.ndarray, np.ndarray], np.ndarray], most: int
) -> list[int]:
    """NMS, for boxes that come best first. `hides(better, worse)` judges pairs of rows of one class that may meet."""
    low, high = corners.min(1), corners.max(1)
    kept: list[int] = []
    for first in range(0, len(corners), NMS_BLOCK):
        block = np.arange(first, min(first + NMS_BLOCK, len(corners)))
        rivals = np.array([*kept, *block])
        meets = (low[rivals, None] < high[block]) & (high[rivals, None] > low[block])
        is_hidden = (
            meets[..., 0] & meets[..., 1] & (rivals[:, None] < block) & (classes[rivals, None] == classes[block])
        )
        better, worse = is_hidden.nonzero()
        is_hidden[better, worse] = hides(rivals[better], block[worse])
        is_gone, by_own = is_hidden[: len(kept)].any(0), is_hidden[len(kept) :]
        for number, row in enumerate(block.tolist()):
            if not is_gone[number]:
                kept.append(row)
                is_gone |= by_own[number]
        if len(kept) >= most:
            break
    return kept[:most]


def _rotated_answer(classes: np.ndarray, scores: np.ndarray, corners: np.ndarray, post: PostProcess) -> Answer:
    boxes = np.hstack([corners.min(1), corners.max(1)])
    labels = [post["classes"][number] for number in classes]
    return {"labels": labels, "scores": scores.tolist(), "boxes": boxes.tolist(), "corners": corners.tolist()}


def decode_rotated(outputs: Sequence[np.ndarray], frame: Frame, post: PostProcess) -> Answer:
    found = map_candidates(outputs, post)
    found = found.take(ranked_in_photo(found, frame, post)[0])
    corners = frame.to_photo(turned_corners(found, outputs[len(post["strides"]) :]))

    def hides(better: np.ndarray, worse: np.ndarray) -> np.ndarray:
        return rotated_iou(corners[better], corners[worse]) > post["nms_iou"]

    kept = keep_unhidden(found.classes, corners, hides, post["max_detections"])
    return _rotated_answer(found.classes[kept], found.scores[kept], corners[kept], post)


def rotated_with_tiles(
    whole: Answer, image: np.ndarray, look: Callable[[np.ndarray], Answer], post: PostProcess
) -> Answer:
    """A rotated box can't be pieced together, so of those that show one object, the most trusted stays."""
    parts = tiles(image.shape, post) if "tile" in post else []
    if len(parts) < 2:
        return whole
    answers = [whole, *(look(image[y1:y2, x1:x2]) for x1, y1, x2, y2 in parts)]
    pieces = Pieces(np.array([(0, 0, image.shape[1], image.shape[0]), *parts], float), answers, post["classes"])
    rows = pieces.ranked(post["tile_overlap"])
    corners = np.reshape([own for answer in answers for own in answer["corners"]], (-1, 4, 2))
    corners, views = (corners + pieces.seen[:, None, :2])[rows], pieces.view[rows]
    areas = rotated_area(corners)

    def hides(better: np.ndarray, worse: np.ndarray) -> np.ndarray:
        shared = rotated_intersection(corners[better], corners[worse])
        return (views[better] != views[worse]) & (shared > SAME_OBJECT * np.minimum(areas[better], areas[worse]))

    scores = (pieces.scores * np.where(pieces.cut.any(1), DOUBTFUL, 1))[rows]
    kept = keep_unhidden(pieces.labels[rows], corners, hides, len(rows))
    best = sorted((row for row in kept if scores[row] >= post["score_threshold"]), key=lambda row: -scores[row])
    return _rotated_answer(pieces.labels[rows][best], scores[best], corners[best], post)


ROTATED = Kind(
    "rotated",
    ("rotated_boxes",),
    decode_rotated,
    cpp="rotated",
    object_fields=("scores", "boxes", "corners"),
    look_closer=rotated_with_tiles,
)
