"""The decoder of rotated boxes, and how they are drawn."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.errors import UsageError
from pipeline.geometry import rotated_iou
from pipeline.imaging.drawing import Picture, format_captions
from pipeline.runtime.kinds.rotated import merge_rotated_tile_predictions
from pipeline.tasks.boxes.decoder import SAME_OBJECT_IOU, BoxesWithBranch
from pipeline.tasks.decoder import Shapes
from pipeline.tasks.rotated.metrics import compute_metrics
from pipeline.types import Answer, PostProcess

TURN_CHANNELS = 5


def paint_rotated(picture: Picture, answer: Answer) -> None:
    """Draw the rotated boxes, with the best on top."""
    outlines = np.reshape(answer["corners"], (-1, 4, 2)) * picture.scale
    objects = list(zip(picture.colours(answer), format_captions(answer), outlines, strict=True))
    for colour, text, corners in reversed(objects):
        x, y = corners[corners[:, 1].argmin()]
        closed = corners[[0, 1, 2, 3, 0, 1]].ravel().tolist()
        picture.pen.line(closed, colour, max(2, picture.text_size // 7), joint="curve")
        picture.write(x, y - picture.text_size - 1, text, colour)


class Corners(BoxesWithBranch):
    """Decodes a detector's maps, then a map for each stride with five numbers that turn and shrink each cell's box.

    It takes the arguments of `Boxes`. An answer has four `corners` for each object, and upright `boxes` around them.
    """

    object_fields = ("corners",)
    paint = staticmethod(paint_rotated)
    metrics = staticmethod(compute_metrics)

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        levels = len(shapes) // 2
        if list(map(list, shapes[levels:])) != [[TURN_CHANNELS, *shape[1:]] for shape in shapes[:levels]]:
            raise UsageError(f"the maps of boxes must be followed by as many with {TURN_CHANNELS} channels: {shapes}")
        return super().manifest_entry(shapes[:levels], input_size) | {"task": "rotated_boxes"}

    def merge_tile_predictions(
        self, answer: Answer, image: np.ndarray, predict: Callable[[np.ndarray], Answer]
    ) -> Answer:
        return merge_rotated_tile_predictions(answer, image, predict, self._settings())

    def same_objects(self, one: Answer, other: Answer) -> np.ndarray:
        iou = rotated_iou(np.reshape(one["corners"], (-1, 1, 4, 2)), np.reshape(other["corners"], (1, -1, 4, 2)))
        return super().same_objects(one, other) & (iou >= SAME_OBJECT_IOU)
