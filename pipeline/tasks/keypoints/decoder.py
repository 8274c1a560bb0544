"""The decoder of boxes with keypoints, and how they are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, palette_colour
from pipeline.runtime.draft_rules import MIN_POINT_SCORE
from pipeline.tasks.boxes.decoder import BoxesWithBranch, paint_boxes
from pipeline.tasks.decoder import Shapes
from pipeline.tasks.keypoints.metrics import compute_metrics
from pipeline.types import Answer, PostProcess

MAX_POINT_DISTANCE = 0.1  # how far the same object's points may lie apart on average, as a share of its diagonal


def paint_keypoints(picture: Picture, answer: Answer) -> None:
    """Draw the boxes, and the points as dots with a colour for each."""
    paint_boxes(picture, answer)
    scale, size = picture.scale, picture.text_size
    for points in answer.get("keypoints", ()):
        for index, (x, y, score) in enumerate(points):
            if score >= MIN_POINT_SCORE:
                picture.pen.circle((x * scale, y * scale), size / 4, fill=palette_colour(index), outline="black")


@dataclass
class Points(BoxesWithBranch):
    """Decodes a detector's maps, then a map for each stride with two offsets and a logit for each point.

    Args:
        points: The keypoints' names, in the order of the channels. The other arguments are those of `Boxes`.
    """

    points: Sequence[str] = field(default=(), kw_only=True)

    paint = staticmethod(paint_keypoints)
    metrics = staticmethod(compute_metrics)

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        levels, count = len(shapes) // 2, len(self.points)
        if list(map(list, shapes[levels:])) != [[3 * count, *shape[1:]] for shape in shapes[:levels]]:
            raise UsageError(f"the maps of boxes must be followed by as many of 3 * {count} points: {shapes}")
        return super().manifest_entry(shapes[:levels], input_size) | {"task": "keypoints", "points": list(self.points)}

    def same_objects(self, one: Answer, other: Answer) -> np.ndarray:
        a, b = (np.reshape(answer["keypoints"], (-1, len(self.points), 3))[..., :2] for answer in (one, other))
        boxes = np.reshape(one["boxes"], (-1, 4))
        diagonals = np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1)
        distances = np.linalg.norm(a[:, None] - b, axis=3).mean(2)
        return super().same_objects(one, other) & (distances <= MAX_POINT_DISTANCE * diagonals[:, None])
