"""Boxes from queries, each of which looks for one object, so that there is no NMS."""

import numpy as np

from ..image import Frame
from ..thresholds import class_thresholds
from ..tiles import merge_tile_predictions
from ..types import Answer, Arrays, PostProcess
from .boxes import Candidates, box_answer, top_candidates
from .kind import Kind, sigmoid


def decode_queries(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    relative_boxes, values = (output.astype(np.float64) for output in outputs)
    if post["task"] == "exclusive_queries":
        is_best = np.arange(values.shape[1]) == values.argmax(1)[:, None]
        scores = np.where(is_best, np.exp(values), -1)
    else:
        scores = sigmoid(values)
    queries, class_ids = np.nonzero(scores >= class_thresholds(post))
    centres, halves = relative_boxes[queries, :2], relative_boxes[queries, 2:] / 2
    boxes = np.hstack([centres - halves, centres + halves]) * np.tile(frame.input_size[::-1], 2)
    candidates = Candidates(class_ids, scores[queries, class_ids], boxes, np.outer(queries, [0, 0, 1]))
    candidates, clipped_boxes = top_candidates(candidates, frame, post)
    best = slice(post["max_detections"])
    return box_answer(candidates.take(best), clipped_boxes[best], post)


def align_queries(outputs: Arrays, stored: Arrays) -> Arrays:
    """Give each stored query the nearest one left. Rounding may swap two in a model that ranks them."""
    rows = np.hstack(outputs)
    order: list[int] = []
    for row in np.hstack(stored):
        distances = np.square(rows - row).sum(1)
        distances[order] = np.inf
        order.append(int(distances.argmin()))
    return [output[order] for output in outputs]


QUERIES = Kind(
    "queries",
    ("queries", "exclusive_queries"),
    decode_queries,
    object_fields=("scores", "boxes"),
    merge_tile_predictions=merge_tile_predictions,
    align_outputs=align_queries,
)
