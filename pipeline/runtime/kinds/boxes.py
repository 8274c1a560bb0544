"""A detector's answers: upright boxes, best first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..image import Frame
from ..tiles import with_tiles
from ..types import Answer, PostProcess
from .kind import Kind, sigmoid


class Candidates(NamedTuple):
    """Pairs of cell and class that reach the score threshold, a row for each."""

    classes: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # in the input's pixels
    cells: np.ndarray  # level, row and column

    def take(self, rows: np.ndarray) -> Candidates:
        return Candidates(*(column[rows] for column in self))


def map_candidates(outputs: Sequence[np.ndarray], post: PostProcess) -> Candidates:
    """From a map for each stride: four distances in strides, then a logit for each class."""
    threshold = min(max(post["score_threshold"], 1e-30), 1 - 1e-9)
    least_logit = np.log(threshold / (1 - threshold))
    found = []
    for level, (output, stride) in enumerate(zip(outputs, post["strides"])):
        classes, rows, columns = np.nonzero(output[4:] >= least_logit)
        centres = np.stack([columns, rows, columns, rows], 1) + 0.5
        boxes = (centres + output[:4, rows, columns].T * [-1, -1, 1, 1]) * stride
        cells = np.stack([np.full_like(rows, level), rows, columns], 1)
        found.append((classes, sigmoid(output[4 + classes, rows, columns]), boxes, cells))
    return Candidates(*map(np.concatenate, zip(*found)))


def table_candidates(outputs: Sequence[np.ndarray], post: PostProcess) -> Candidates:
    """From one table, with a column for each cell: centre, size, then a score for each class."""
    table = outputs[0]
    classes, columns = np.nonzero(table[4:] >= post["score_threshold"])
    centres = table[:2, columns].T.astype(np.float64)
    halves = table[2:4, columns].T / 2
    boxes = np.hstack([centres - halves, centres + halves])
    return Candidates(classes, table[4 + classes, columns], boxes, np.outer(columns, [0, 0, 1]))


def suppress(classes: np.ndarray, boxes: np.ndarray, iou: float) -> np.ndarray:
    """The rows that NMS keeps, of boxes that come best first."""
    rectangles: Any = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    ranks: Any = np.arange(len(boxes), 0, -1, dtype=np.float32)  # so that equal scores keep their order
    groups = (np.flatnonzero(classes == label) for label in np.unique(classes))
    kept = [rows[np.ravel(cv2.dnn.NMSBoxes(rectangles[rows], ranks[rows], 0, iou))] for rows in groups]
    return np.sort(np.concatenate([np.zeros(0, int), *kept]))


def ranked_in_photo(candidates: Candidates, frame: Frame, post: PostProcess) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the best candidates that lie in the photo, best first, and their boxes there."""
    height, width = frame.size[:2]
    boxes = frame.to_photo(candidates.boxes).clip(0, [width, height, width, height])
    rows = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))
    rows = rows[np.argsort(-candidates.scores[rows], kind="stable")[: post["max_candidates"]]]
    return rows, boxes[rows]


def box_answer(kept: Candidates, boxes: np.ndarray, post: PostProcess) -> Answer:
    labels = [post["classes"][number] for number in kept.classes]
    return {"labels": labels, "scores": kept.scores.tolist(), "boxes": boxes.tolist()}


def best_boxes(candidates: Candidates, frame: Frame, post: PostProcess) -> tuple[Answer, Candidates]:
    """The answer that is left after clipping and NMS, and the candidate that each of its boxes came from."""
    rows, boxes = ranked_in_photo(candidates, frame, post)
    left = suppress(candidates.classes[rows], boxes, post["nms_iou"])[: post["max_detections"]]
    kept = candidates.take(rows[left])
    return box_answer(kept, boxes[left], post), kept


BOX_LAYOUTS = {"detection": map_candidates, "tiled_detection": map_candidates, "yolo_detection": table_candidates}


def decode_boxes(outputs: Sequence[np.ndarray], frame: Frame, post: PostProcess) -> Answer:
    candidates = BOX_LAYOUTS[post["task"]](outputs, post)
    return best_boxes(candidates, frame, post)[0]


BOXES = Kind(
    "boxes", tuple(BOX_LAYOUTS), decode_boxes, cpp="boxes", object_fields=("scores", "boxes"), look_closer=with_tiles
)
