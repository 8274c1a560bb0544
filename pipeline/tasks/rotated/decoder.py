"""Answers that are rotated boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.errors import UsageError
from pipeline.geometry import rotated_iou
from pipeline.imaging.drawing import Picture, captions
from pipeline.runtime.kinds.rotated import rotated_with_tiles
from pipeline.tasks.boxes.decoder import TWIN_IOU, BoxesWithMore, paint_truth
from pipeline.tasks.rotated.metrics import metrics
from pipeline.types import Answer, Row, Truth

CHANNELS = 5


def paint_corners(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Answers are in colour, with the best on top."""
    if truth and "corners" in truth.details:
        paint_truth(picture, truth, truth.details["corners"])
    outlines = np.reshape(answer["corners"], (-1, 4, 2)) * picture.scale
    for colour, text, corners in reversed(list(zip(picture.colours(answer), captions(answer), outlines, strict=True))):
        x, y = corners[corners[:, 1].argmin()]
        closed = corners[[0, 1, 2, 3, 0, 1]].ravel().tolist()
        picture.pen.line(closed, colour, max(2, picture.text_size // 7), joint="curve")
        picture.write(x, y - picture.text_size - 1, text, colour)


@dataclass
class Corners(BoxesWithMore):
    """For a detector's maps, then a map at each stride with five numbers that turn and shrink each cell's box."""

    object_fields = ("corners",)
    paint = staticmethod(paint_corners)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        boxes, turns = dims[: len(dims) // 2], dims[len(dims) // 2 :]
        if [[CHANNELS, *shape[1:]] for shape in boxes] != list(map(list, turns)):
            raise UsageError(f"the maps of boxes must be followed by as many with {CHANNELS} channels: {dims}")
        return super().entry(boxes, input_size) | {"task": "rotated_boxes"}

    def look_closer(self, answer: Answer, image: np.ndarray, look: Callable[[np.ndarray], Any]) -> Answer:
        return rotated_with_tiles(dict(answer), image, look, self._settings())

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return metrics(rows, cfg)

    def twins(self, one: Answer, other: Answer) -> np.ndarray:
        overlaps = rotated_iou(np.reshape(one["corners"], (-1, 1, 4, 2)), np.reshape(other["corners"], (1, -1, 4, 2)))
        return super().twins(one, other) & (overlaps >= TWIN_IOU)
