"""A class on a picture, and as the tag of a labelling tool."""

from collections.abc import Sequence

from pipeline.data.formats.shapes import TAG, Shape
from pipeline.imaging.drawing import OUTCOME_COLOURS, Picture, format_captions
from pipeline.types import Answer, Truth


def paint_class(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Write the best class in the corner, and under it the true one, if that is another."""
    outcome = "found"
    if truth:
        outcome = "right" if answer["labels"][:1] == truth.labels else "false"
    if answer["labels"]:
        picture.write(2, 2, format_captions(answer)[0], OUTCOME_COLOURS[outcome])
    if truth and outcome == "false":
        picture.write(2, picture.text_size + 5, f"missed {truth.labels[0]}", OUTCOME_COLOURS["missed"])


def class_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    return [Shape(TAG, label) for label in answer["labels"][:1]]
