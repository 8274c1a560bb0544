"""Instance masks on a picture, and as the shapes of a labelling tool."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np
from PIL import Image, ImageFilter

from pipeline.data.formats import rle
from pipeline.data.formats.shapes import Shape
from pipeline.imaging.drawing import Picture, palette_colour
from pipeline.tasks.boxes.drawing import paint_boxes, paint_truth
from pipeline.tasks.instances.metrics import gt_mask
from pipeline.types import Answer, Truth

MASK_OPACITY = 128  # of 255


def paint_instances(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Tint each mask with a colour of its own, and outline the true masks in white.

    A training sample has no masks, but `inside`: the points of each object that it teaches.
    """
    for index, mask in reversed(list(enumerate(answer.get("masks", ())))):
        patch, corner = _crop_mask(mask, picture.scale)
        picture.image.paste(palette_colour(index), corner, patch.point(lambda level: level * MASK_OPACITY // 255))
    taught_points: Any = answer.get("inside", ())
    for index, points in enumerate(taught_points):
        for point in points * picture.scale:
            picture.pen.circle(point.tolist(), 1.2, fill=palette_colour(index))
    if truth:
        _paint_gt_masks(picture, truth)
    paint_boxes(picture, answer, None)


def instance_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    objects = zip(answer["labels"], answer["masks"], answer["areas"], strict=True)
    return [rle.mask_to_shape(label, rle.decode(mask)) for label, mask, area in objects if area]


def _paint_gt_masks(picture: Picture, truth: Truth) -> None:
    for index in range(len(truth.details.get("masks", ()))):
        patch, corner = _crop_mask(gt_mask(truth, index), picture.scale)
        edges = patch.point(lambda level: 255 * (level > 127)).filter(ImageFilter.FIND_EDGES)
        picture.image.paste("black", corner, edges.filter(ImageFilter.MaxFilter(3)))
        picture.image.paste("white", corner, edges)
    if "outcome" in truth.details:  # a label that was found needs no box around its outline
        missed = np.flatnonzero(truth.details["outcome"] == "missed")
        labels, outcomes = [truth.labels[index] for index in missed], truth.details["outcome"][missed]
        paint_truth(picture, Truth("", labels, details={"outcome": outcomes}), truth.boxes[missed])


def _crop_mask(mask: Any, scale: float) -> tuple[Image.Image, tuple[int, int]]:
    """Return the part of a run-length mask that holds its object, at that scale, and its top left corner."""
    x, y, width, height = map(int, np.ravel(hotcoco.mask.toBbox(mask)))
    pixels = np.asarray(hotcoco.mask.decode(mask)).reshape(mask["size"])[y : y + height + 1, x : x + width + 1]
    size = max(round(pixels.shape[1] * scale), 1), max(round(pixels.shape[0] * scale), 1)
    patch = Image.fromarray(np.ascontiguousarray(pixels * 255, np.uint8)).resize(size, Image.Resampling.BILINEAR)
    return patch, (round(x * scale), round(y * scale))
