"""Boxes from queries, each of which looks for one object, so that there is no NMS."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..image import Frame
from ..tiles import with_tiles
from ..types import Answer, PostProcess
from .boxes import Candidates, box_answer, ranked_in_photo
from .kind import Kind, sigmoid


def decode_queries(outputs: Sequence[np.ndarray], frame: Frame, post: PostProcess) -> Answer:
    shares, values = (output.astype(np.float64) for output in outputs)
    if post["task"] == "exclusive_queries":
        is_best = np.arange(values.shape[1]) == values.argmax(1)[:, None]
        scores = np.where(is_best, np.exp(values), -1)
    else:
        scores = sigmoid(values)
    queries, classes = np.nonzero(scores >= post["score_threshold"])
    centres, halves = shares[queries, :2], shares[queries, 2:] / 2
    boxes = np.hstack([centres - halves, centres + halves]) * np.tile(frame.input_size[::-1], 2)
    found = Candidates(classes, scores[queries, classes], boxes, np.outer(queries, [0, 0, 1]))
    rows, shown = ranked_in_photo(found, frame, post)
    best = slice(post["max_detections"])
    return box_answer(found.take(rows[best]), shown[best], post)


QUERIES = Kind(
    "queries",
    ("queries", "exclusive_queries"),
    decode_queries,
    cpp="queries",
    object_fields=("scores", "boxes"),
    look_closer=with_tiles,
)
