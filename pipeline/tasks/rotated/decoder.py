"""The decoder of rotated boxes."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.errors import UsageError
from pipeline.geometry import rotated_iou
from pipeline.runtime.kinds.rotated import merge_rotated_tile_predictions
from pipeline.tasks.boxes.decoder import SAME_OBJECT_IOU, BoxesWithBranch
from pipeline.tasks.decoder import Shapes
from pipeline.tasks.rotated.drawing import paint_rotated
from pipeline.tasks.rotated.metrics import compute_metrics
from pipeline.types import Answer, PostProcess

ROTATION_CHANNELS = 5


class Corners(BoxesWithBranch):
    """Decodes a detector's maps, then a map for each stride with five numbers that turn and shrink each cell's box.

    It takes the arguments of `Boxes`. An answer has four `corners` for each object, and upright `boxes` around them.
    """

    object_fields = ("corners",)
    paint = staticmethod(paint_rotated)
    metrics = staticmethod(compute_metrics)

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        levels = len(shapes) // 2
        if list(map(list, shapes[levels:])) != [[ROTATION_CHANNELS, *shape[1:]] for shape in shapes[:levels]]:
            raise UsageError(
                f"the maps of boxes must be followed by as many with {ROTATION_CHANNELS} channels: {shapes}"
            )
        return super().manifest_entry(shapes[:levels], input_size) | {"task": "rotated_boxes"}

    def merge_tile_predictions(
        self, answer: Answer, image: np.ndarray, predict: Callable[[np.ndarray], Answer]
    ) -> Answer:
        return merge_rotated_tile_predictions(answer, image, predict, self._settings())

    def same_objects(self, one: Answer, other: Answer) -> np.ndarray:
        iou = rotated_iou(np.reshape(one["corners"], (-1, 1, 4, 2)), np.reshape(other["corners"], (1, -1, 4, 2)))
        return super().same_objects(one, other) & (iou >= SAME_OBJECT_IOU)
