"""Tags on a picture, and as the tags of a labelling tool."""

from collections.abc import Sequence
from typing import cast

from pipeline.data.formats.shapes import TAG, Shape
from pipeline.imaging.drawing import OUTCOME_COLOURS, Picture, format_captions
from pipeline.types import Answer, Truth


def paint_tags(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Write the tags in the corner, one below the other, and then those that were missed."""
    missed = []
    if truth:
        outcomes = ["right" if tag in truth.labels else "false" for tag in answer["labels"]]
        answer = cast(Answer, {**answer, "outcomes": outcomes})
        missed = [tag for tag in truth.labels if tag in picture.classes and tag not in answer["labels"]]
    lines = list(zip(format_captions(answer), picture.colours(answer), strict=True))
    lines += [(f"missed {tag}", OUTCOME_COLOURS["missed"]) for tag in missed]
    for line, (text, colour) in enumerate(lines):
        picture.write(2, 2 + line * (picture.text_size + 3), text, colour)


def tag_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    return [Shape(TAG, label) for label in answer["labels"]]
