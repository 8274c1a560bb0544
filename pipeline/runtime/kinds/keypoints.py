"""Boxes with keypoints."""

import numpy as np

from ..image import Frame
from ..types import Answer, Arrays, PostProcess
from .boxes import candidates_from_maps, select_boxes
from .kind import Kind, sigmoid


def decode_keypoints(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    """Decode a detector's maps, followed by as many that hold two offsets and a logit for each point."""
    answer, kept = select_boxes(candidates_from_maps(outputs, post), frame, post)
    point_maps = outputs[len(post["strides"]) :]
    values = [point_maps[level][:, row, column] for level, row, column in kept.cells.tolist()]
    points = np.reshape(values, (-1, len(post["points"]), 3))
    start, end = kept.boxes[:, None, :2], kept.boxes[:, None, 2:]
    xy = frame.to_photo((start + end) / 2 + points[..., :2] * (end - start))
    return answer | {"keypoints": np.dstack([xy, sigmoid(points[..., 2])]).tolist()}


KEYPOINTS = Kind("keypoints", ("keypoints",), decode_keypoints, object_fields=("scores", "boxes", "keypoints"))
