"""A detector's answers: upright boxes, best first."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..image import Frame
from ..nms import nms
from ..thresholds import class_thresholds
from ..tiles import merge_tile_predictions
from ..types import Answer, Arrays, PostProcess
from .kind import Kind, sigmoid


class Candidates(NamedTuple):
    """Pairs of cell and class that reach the score threshold, a row for each."""

    class_ids: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # in the input's pixels
    cells: np.ndarray  # level, row and column

    def take(self, rows: np.ndarray | slice) -> Candidates:
        return Candidates(*(column[rows] for column in self))


def candidates_from_maps(outputs: Arrays, post: PostProcess) -> Candidates:
    """Read a map for each stride: four distances in strides, then a logit for each class."""
    thresholds = class_thresholds(post).clip(1e-30, 1 - 1e-9)
    min_logits = np.log(thresholds / (1 - thresholds))[:, None, None]
    levels = []
    for level, (output, stride) in enumerate(zip(outputs, post["strides"])):
        class_ids, rows, columns = np.nonzero(output[4:] >= min_logits)
        centres = np.stack([columns, rows, columns, rows], 1) + 0.5
        boxes = (centres + output[:4, rows, columns].T * [-1, -1, 1, 1]) * stride
        cells = np.stack([np.full_like(rows, level), rows, columns], 1)
        levels.append((class_ids, sigmoid(output[4 + class_ids, rows, columns]), boxes, cells))
    return Candidates(*map(np.concatenate, zip(*levels)))


def candidates_from_table(outputs: Arrays, post: PostProcess) -> Candidates:
    """Read YOLO's one table, with a column for each cell: centre, size, then a score for each class."""
    table = outputs[0]
    class_ids, columns = np.nonzero(table[4:] >= class_thresholds(post).astype(table.dtype)[:, None])
    centres = table[:2, columns].T.astype(np.float64)
    halves = table[2:4, columns].T / 2
    boxes = np.hstack([centres - halves, centres + halves])
    return Candidates(class_ids, table[4 + class_ids, columns], boxes, np.outer(columns, [0, 0, 1]))


def top_candidates(candidates: Candidates, frame: Frame, post: PostProcess) -> tuple[Candidates, np.ndarray]:
    """Return the best candidates that lie in the photo, best first, and their boxes clipped to it."""
    height, width = frame.size[:2]
    boxes = frame.to_photo(candidates.boxes).clip(0, [width, height, width, height])
    rows = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))
    rows = rows[np.argsort(-candidates.scores[rows], kind="stable")[: post["max_candidates"]]]
    return candidates.take(rows), boxes[rows]


def box_answer(kept: Candidates, boxes: np.ndarray, post: PostProcess) -> Answer:
    labels = [post["classes"][class_id] for class_id in kept.class_ids]
    return {"labels": labels, "scores": kept.scores.tolist(), "boxes": boxes.tolist()}


def select_boxes(candidates: Candidates, frame: Frame, post: PostProcess) -> tuple[Answer, Candidates]:
    """Return the answer that is left after clipping and NMS, and the candidate that each of its boxes came from."""
    candidates, boxes = top_candidates(candidates, frame, post)
    rows = nms(candidates.class_ids, boxes, post["nms_iou"])[: post["max_detections"]]
    kept = candidates.take(rows)
    return box_answer(kept, boxes[rows], post), kept


def decode_boxes(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    read_candidates = candidates_from_table if post["task"] == "yolo_detection" else candidates_from_maps
    return select_boxes(read_candidates(outputs, post), frame, post)[0]


BOXES = Kind(
    "boxes",
    ("detection", "tiled_detection", "yolo_detection"),
    decode_boxes,
    object_fields=("scores", "boxes"),
    merge_tile_predictions=merge_tile_predictions,
)
