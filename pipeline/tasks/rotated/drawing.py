"""Rotated boxes on a picture, and as the shapes of a labelling tool."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.formats.shapes import Shape
from pipeline.imaging.drawing import Picture, format_captions
from pipeline.tasks.boxes.drawing import paint_truth
from pipeline.types import Answer, Truth


def paint_rotated(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Draw the true boxes, and over them the answer's in colour, with the best on top."""
    if truth and "corners" in truth.details:
        paint_truth(picture, truth, truth.details["corners"])
    outlines = np.reshape(answer["corners"], (-1, 4, 2)) * picture.scale
    for colour, text, corners in reversed(
        list(zip(picture.colours(answer), format_captions(answer), outlines, strict=True))
    ):
        x, y = corners[corners[:, 1].argmin()]
        closed = corners[[0, 1, 2, 3, 0, 1]].ravel().tolist()
        picture.pen.line(closed, colour, max(2, picture.text_size // 7), joint="curve")
        picture.write(x, y - picture.text_size - 1, text, colour)


def rotated_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    outlines = np.reshape(answer["corners"], (-1, 8)).tolist()
    return [Shape.from_corners(label, corners) for label, corners in zip(answer["labels"], outlines, strict=True)]
