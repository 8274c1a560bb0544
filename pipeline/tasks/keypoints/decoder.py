"""Answers that are boxes with keypoints."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, hue
from pipeline.tasks.boxes.decoder import BoxesWithMore, paint_boxes
from pipeline.tasks.keypoints.row_metrics import metrics
from pipeline.types import Answer, Row, Truth

SHOWN_POINT = 0.1  # the least score of a point that is drawn
TWIN_DISTANCE = 0.1  # of a box's diagonal: how far twins' points may lie apart, on average


def paint_points(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Over the boxes: true points as white rings, and answers as dots with a colour for each point."""
    paint_boxes(picture, answer, truth)
    scale, size = picture.scale, picture.text_size
    if truth and "keypoints" in truth.details:
        for x, y, visibility in truth.details["keypoints"].reshape(-1, 3):
            if visibility > 0:
                picture.pen.circle((x * scale, y * scale), size / 5 + 1, outline="black", width=3)
                picture.pen.circle((x * scale, y * scale), size / 5, outline="white")
    for points in answer.get("keypoints", ()):
        for number, (x, y, score) in enumerate(points):
            if score >= SHOWN_POINT:
                picture.pen.circle((x * scale, y * scale), size / 4, fill=hue(number), outline="black")


@dataclass
class Points(BoxesWithMore):
    """For a detector's maps, then a map at each stride with two offsets and a logit for each point."""

    points: Sequence[str] = field(default=(), kw_only=True)

    paint = staticmethod(paint_points)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        boxes, points = dims[: len(dims) // 2], dims[len(dims) // 2 :]
        if [[3 * len(self.points), *shape[1:]] for shape in boxes] != list(map(list, points)):
            raise UsageError(f"the maps of boxes must be followed by as many of 3 * {len(self.points)} points: {dims}")
        return super().entry(boxes, input_size) | {"task": "keypoints", "points": list(self.points)}

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return metrics(rows, cfg)

    def twins(self, one: Answer, other: Answer) -> np.ndarray:
        a, b = (np.reshape(answer["keypoints"], (-1, len(self.points), 3))[..., :2] for answer in (one, other))
        boxes = np.reshape(one["boxes"], (-1, 4))
        diagonals = np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1)
        distances = np.linalg.norm(a[:, None] - b, axis=3).mean(2)
        return super().twins(one, other) & (distances <= TWIN_DISTANCE * diagonals[:, None])
