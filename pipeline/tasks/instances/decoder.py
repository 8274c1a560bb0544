"""The decoder of instance masks."""

from collections.abc import Sequence

import hotcoco
import numpy as np

from pipeline.errors import UsageError
from pipeline.tasks.boxes.decoder import SAME_OBJECT_IOU, BoxesWithBranch
from pipeline.tasks.decoder import Shapes
from pipeline.tasks.instances.drawing import paint_instances
from pipeline.tasks.instances.metrics import compute_metrics
from pipeline.types import Answer, PostProcess

SHAPE_TERMS = 6  # of a quadratic in the box's own coordinates, which is added to the prototypes


class Outlines(BoxesWithBranch):
    """Decodes a detector's maps, a map of mask coefficients for each stride, and the prototypes that those weigh.

    It takes the arguments of `Boxes`. An answer has each object's mask in `masks`, as COCO's run lengths.
    """

    object_fields = ("masks", "areas")
    paint = staticmethod(paint_instances)
    metrics = staticmethod(compute_metrics)

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        levels, prototypes = len(shapes) // 2, shapes[-1]
        expected = [[prototypes[0] + SHAPE_TERMS, *shape[1:]] for shape in shapes[:levels]]
        if len(prototypes) != 3 or list(map(list, shapes[levels:-1])) != expected:
            needed = f"as many with a channel for each prototype and {SHAPE_TERMS} more, and then by the prototypes"
            raise UsageError(f"the maps of boxes must be followed by {needed}: {shapes}")
        return super().manifest_entry(shapes[:levels], input_size) | {"task": "instances"}

    def same_objects(self, one: Answer, other: Answer) -> np.ndarray:
        is_same_box = super().same_objects(one, other)
        if not is_same_box.size:
            return is_same_box
        masks, other_masks = ([dict(mask) for mask in answer["masks"]] for answer in (one, other))
        iou = np.asarray(hotcoco.mask.iou(masks, other_masks, [0] * len(other_masks)))
        are_both_empty = np.add.outer(one["areas"], other["areas"]) == 0
        return is_same_box & ((iou >= SAME_OBJECT_IOU) | are_both_empty)
