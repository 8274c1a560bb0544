"""Boxes on a picture, and as the shapes of a labelling tool."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.formats.shapes import BOX, Shape
from pipeline.imaging.drawing import OUTCOME_COLOURS, Picture, format_captions
from pipeline.types import Answer, Truth


def paint_boxes(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Draw the true boxes, and over them the answer's in colour, with the best on top."""
    if truth:
        paint_truth(picture, truth, truth.boxes)
    boxes = np.reshape(answer.get("boxes", ()), (-1, 4)) * picture.scale
    for colour, text, box in reversed(list(zip(picture.colours(answer), format_captions(answer), boxes, strict=False))):
        picture.pen.rectangle(box.tolist(), outline=colour, width=max(2, picture.text_size // 7))
        picture.write(box[0], box[1] - picture.text_size - 1, text, colour)


def paint_truth(picture: Picture, truth: Truth, shapes: np.ndarray) -> None:
    """Draw each labelled object's box or corners in the colour of its outcome, and name those that were missed."""
    outcomes = truth.details.get("outcome", ["found"] * len(truth.labels))
    for label, shape, outcome in zip(truth.labels, shapes, outcomes, strict=False):
        picture.outline(shape, OUTCOME_COLOURS[outcome])
        if outcome == "missed":
            corners = np.reshape(shape, (-1, 2)) * picture.scale
            picture.write(corners[:, 0].min(), corners[:, 1].max() + 1, f"missed {label}", OUTCOME_COLOURS[outcome])


def box_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    boxes = np.reshape(answer["boxes"], (-1, 4)).tolist()
    return [Shape(BOX, label, box) for label, box in zip(answer["labels"], boxes, strict=True)]
