"""How each kind of answer is drawn where there is no decoder: for a bundle, and for a dataset's own samples."""

from .._contracts.records import Truth
from .._io.drawing import Painter, Picture
from ._boxes import Boxes, paint_boxes
from ._classes import Classes, paint_class
from ._decoder import Answer
from ._masks import Masks, paint_mask
from ._points import Points, paint_points

PAINTERS: dict[str, Painter] = {
    Classes.kind: paint_class,
    Boxes.kind: paint_boxes,
    Points.kind: paint_points,
    Masks.kind: paint_mask,
}


def paint_fields(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """For a user's dataset that names no kind: each of `mask`, `boxes` and `keypoints` that it shows, or its class."""
    if "mask" in answer:
        paint_mask(picture, answer, truth)
    elif "boxes" not in answer:
        paint_class(picture, answer, truth)
    paint_points(picture, answer, truth)
