"""The decoder of instance masks, and how they are drawn."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np
from PIL import Image

from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, palette_colour
from pipeline.tasks.boxes.decoder import SAME_OBJECT_IOU, BoxesWithBranch, paint_boxes
from pipeline.tasks.decoder import Shapes
from pipeline.tasks.instances.metrics import compute_metrics
from pipeline.types import Answer, PostProcess

MASK_OPACITY = 128  # of 255
SHAPE_TERMS = 6  # of a quadratic in the box's own coordinates, which is added to the prototypes


def paint_instances(picture: Picture, answer: Answer) -> None:
    """Tint each mask with a colour of its own.

    A training sample has no masks, but `inside`: the points that were sampled in each object.
    """
    for index, mask in reversed(list(enumerate(answer.get("masks", ())))):
        patch, corner = _crop_mask(mask, picture.scale)
        picture.image.paste(palette_colour(index), corner, patch.point(lambda level: level * MASK_OPACITY // 255))
    sampled_points: Any = answer.get("inside", ())
    for index, points in enumerate(sampled_points):
        for point in points * picture.scale:
            picture.pen.circle(point.tolist(), 1.2, fill=palette_colour(index))
    paint_boxes(picture, answer)


def _crop_mask(mask: Any, scale: float) -> tuple[Image.Image, tuple[int, int]]:
    """Return the part of a run-length mask that holds its object, at that scale, and its top left corner."""
    x, y, width, height = map(int, np.ravel(hotcoco.mask.toBbox(mask)))
    pixels = np.asarray(hotcoco.mask.decode(mask)).reshape(mask["size"])[y : y + height + 1, x : x + width + 1]
    size = max(round(pixels.shape[1] * scale), 1), max(round(pixels.shape[0] * scale), 1)
    patch = Image.fromarray(np.ascontiguousarray(pixels * 255, np.uint8)).resize(size, Image.Resampling.BILINEAR)
    return patch, (round(x * scale), round(y * scale))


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
