"""Keypoints on a picture, and as the shapes of a labelling tool."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.formats.shapes import Shape
from pipeline.imaging.drawing import Picture, palette_colour
from pipeline.tasks.boxes.drawing import box_shapes, paint_boxes
from pipeline.types import Answer, Truth

MIN_POINT_SCORE = 0.1  # a point with a lower score is not drawn, and is left unlabelled in a draft
VISIBLE, UNLABELLED = 2, (0, 0, 0)


def paint_keypoints(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Draw the boxes, the true points as white rings, and the answer's as dots with a colour for each point."""
    paint_boxes(picture, answer, truth)
    scale, size = picture.scale, picture.text_size
    if truth and "keypoints" in truth.details:
        for x, y, visibility in truth.details["keypoints"].reshape(-1, 3):
            if visibility > 0:
                picture.pen.circle((x * scale, y * scale), size / 5 + 1, outline="black", width=3)
                picture.pen.circle((x * scale, y * scale), size / 5, outline="white")
    for points in answer.get("keypoints", ()):
        for index, (x, y, score) in enumerate(points):
            if score >= MIN_POINT_SCORE:
                picture.pen.circle((x * scale, y * scale), size / 4, fill=palette_colour(index), outline="black")


def keypoint_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    """Return the boxes with their points. One that is doubtful or outside the image is left unlabelled."""
    shapes = box_shapes(answer, size, classes, points)
    for shape, keypoints in zip(shapes, answer.get("keypoints", ()), strict=False):
        shape.keypoints = {
            name: (x, y, VISIBLE)
            if score >= MIN_POINT_SCORE and 0 <= x <= size[1] and 0 <= y <= size[0]
            else UNLABELLED
            for name, (x, y, score) in zip(points, np.asarray(keypoints).tolist(), strict=True)
        }
    return shapes
