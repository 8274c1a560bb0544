"""How each kind of answer is drawn where there is no decoder: for a bundle, and for a dataset's own samples."""

from .._contracts.records import Truth
from .._io.drawing import Painter, Picture
from ._classes import paint_class
from ._decoder import Answer, Decoder
from ._masks import paint_mask
from ._points import paint_points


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
