"""Answers that are boxes, each with a mask as COCO's run lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np
from PIL import Image, ImageFilter

from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, hue
from pipeline.tasks.boxes.decoder import TWIN_IOU, BoxesWithMore, paint_boxes, paint_truth
from pipeline.tasks.instances.metrics import metrics
from pipeline.types import Answer, Row, Truth

SHAPE_TERMS = 6
TINT = 128  # of 255


def _patch(mask: Any, scale: float) -> tuple[Image.Image, tuple[int, int]]:
    """The part of a mask that holds its object, as it is shown, and where that goes."""
    x, y, width, height = map(int, np.ravel(hotcoco.mask.toBbox(mask)))
    pixels = np.asarray(hotcoco.mask.decode(mask)).reshape(mask["size"])[y : y + height + 1, x : x + width + 1]
    size = max(round(pixels.shape[1] * scale), 1), max(round(pixels.shape[0] * scale), 1)
    patch = Image.fromarray(np.ascontiguousarray(pixels * 255, np.uint8)).resize(size, Image.Resampling.BILINEAR)
    return patch, (round(x * scale), round(y * scale))


def paint_instances(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Each mask has a colour of its own, and true masks are outlined in white.

    A training sample has no masks, but `inside`: the points of each object that it teaches.
    """
    for number, mask in reversed(list(enumerate(answer.get("masks", ())))):
        patch, corner = _patch(mask, picture.scale)
        picture.image.paste(hue(number), corner, patch.point(lambda level: level * TINT // 255))
    for number, points in enumerate(answer.get("inside", ())):
        for place in points * picture.scale:
            picture.pen.circle(place.tolist(), 1.2, fill=hue(number))
    for counts in truth.details.get("masks", ()) if truth else ():
        assert truth
        patch, corner = _patch({"size": list(truth.size), "counts": str(counts)}, picture.scale)
        edges = patch.point(lambda level: 255 * (level > 127)).filter(ImageFilter.FIND_EDGES)
        picture.image.paste("black", corner, edges.filter(ImageFilter.MaxFilter(3)))
        picture.image.paste("white", corner, edges)
    if truth and "outcome" in truth.details:  # a label that was found needs no box around its outline
        missed = np.flatnonzero(truth.details["outcome"] == "missed")
        labels, outcomes = [truth.labels[row] for row in missed], truth.details["outcome"][missed]
        paint_truth(picture, Truth("", labels, details={"outcome": outcomes}), truth.boxes[missed])
    paint_boxes(picture, answer, None)


@dataclass
class Outlines(BoxesWithMore):
    """For a detector's maps, a map of weights at each stride, and one of the prototypes that those weigh."""

    object_fields = ("masks", "areas")
    paint = staticmethod(paint_instances)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        boxes, weights, prototypes = dims[: len(dims) // 2], dims[len(dims) // 2 : -1], dims[-1]
        wanted = [[prototypes[0] + SHAPE_TERMS, *shape[1:]] for shape in boxes]
        if len(prototypes) != 3 or wanted != list(map(list, weights)):
            needed = f"as many with a channel for each prototype and {SHAPE_TERMS} more, and then by the prototypes"
            raise UsageError(f"the maps of boxes must be followed by {needed}: {dims}")
        return super().entry(boxes, input_size) | {"task": "instances"}

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return metrics(rows, cfg)

    def twins(self, one: Answer, other: Answer) -> np.ndarray:
        twins = super().twins(one, other)
        if not twins.size:
            return twins
        overlaps = np.asarray(hotcoco.mask.iou(one["masks"], other["masks"], [0] * len(other["masks"])))
        are_empty = np.add.outer(one["areas"], other["areas"]) == 0
        return twins & ((overlaps >= TWIN_IOU) | are_empty)
