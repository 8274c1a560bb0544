"""How each kind of answer is drawn where there is no decoder: for a bundle, and for a dataset's own samples."""

from pipeline.imaging.drawing import Painter, Picture
from pipeline.tasks.classes.decoder import paint_class
from pipeline.tasks.decoder import Answer, Decoder
from pipeline.tasks.keypoints.decoder import paint_points
from pipeline.tasks.masks.decoder import paint_mask
from pipeline.types import Truth


def _derived(base: type[Decoder]) -> list[type[Decoder]]:
    return [kind for child in base.__subclasses__() for kind in (child, *_derived(child))]


_OURS = (vars(kind) for kind in _derived(Decoder) if kind.__module__.startswith(f"{__package__}."))
PAINTERS: dict[str, Painter] = {own["kind"]: own["_paint"] for own in _OURS if "_paint" in own}


def paint_fields(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """For a user's dataset that names no kind: each of `mask`, `boxes` and `keypoints` that it shows, or its class."""
    if "mask" in answer:
        paint_mask(picture, answer, truth)
    elif "boxes" not in answer:
        paint_class(picture, answer, truth)
    paint_points(picture, answer, truth)
