"""Boxes with keypoints."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..image import Frame
from ..types import Answer, PostProcess
from .boxes import best_boxes, map_candidates
from .kind import Kind, sigmoid


def decode_points(outputs: Sequence[np.ndarray], frame: Frame, post: PostProcess) -> Answer:
    """A detector's maps are followed by as many that hold two offsets and a logit for each point."""
    answer, kept = best_boxes(map_candidates(outputs, post), frame, post)
    point_maps = outputs[len(post["strides"]) :]
    values = [point_maps[level][:, row, column] for level, row, column in kept.cells.tolist()]
    points = np.reshape(values, (-1, len(post["points"]), 3))
    start, end = kept.boxes[:, None, :2], kept.boxes[:, None, 2:]
    places = frame.to_photo((start + end) / 2 + points[..., :2] * (end - start))
    return answer | {"keypoints": np.dstack([places, sigmoid(points[..., 2])]).tolist()}


POINTS = Kind("points", ("keypoints",), decode_points, cpp="points", object_fields=("scores", "boxes", "keypoints"))
