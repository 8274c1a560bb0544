"""Images in memory, and answers that show as a picture in a notebook."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .._errors import UsageError
from .drawing import as_png
from .images import read_image

SHOWN_SIDE = 960
Draw = Callable[[np.ndarray, Mapping[str, Any]], np.ndarray | None]


def as_rgb(image: Any) -> np.ndarray:
    """A path, a file's bytes, a PIL image or an array of 8-bit pixels, as upright RGB."""
    if isinstance(image, str | Path):
        return read_image(Path(image).expanduser())
    if isinstance(image, bytes | bytearray):
        return read_image(bytes(image))
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        image = (np.asarray(upright) >> 8).astype(np.uint8) if image.mode.startswith("I;16") else upright.convert("RGB")
        image = np.asarray(image)
    if not isinstance(image, np.ndarray):
        raise UsageError(
            f"an image is a path, a file's bytes, an RGB array or a PIL image, not a {type(image).__name__}"
        )
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        raise UsageError(f"pixels must be uint8 of shape (height, width, 3), not {image.dtype} {image.shape}")
    return np.ascontiguousarray(image[..., :3] if image.shape[2:] > (1,) else np.atleast_3d(image).repeat(3, 2))


class Answer(dict[str, Any]):
    """A plain dict, which also keeps its image for `picture()`."""

    def __init__(self, answer: Mapping[str, Any], image: np.ndarray, draw: Draw | None) -> None:
        super().__init__(answer)
        self._image, self._draw = image, draw

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def picture(self) -> np.ndarray | None:
        """The image with the answer drawn on it, as RGB; None if the decoder draws nothing."""
        return self._draw(self._image, self) if self._draw else None

    def _repr_png_(self) -> bytes | None:
        if (picture := self.picture()) is None:
            return None
        shown = Image.fromarray(picture)
        shown.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
        return as_png(np.asarray(shown))


class Predictor:
    """Takes an image and gives its answer, or a list of images and gives a list."""

    def __init__(self, answer: Callable[[np.ndarray], Mapping[str, Any]], draw: Draw | None) -> None:
        self._answer, self._draw = answer, draw

    def __call__(self, images: Any) -> Any:
        if isinstance(images, list | tuple) or (isinstance(images, np.ndarray) and images.ndim == 4):
            return list(map(self._one, images))
        return self._one(images)

    def _one(self, image: Any) -> Answer:
        pixels = as_rgb(image)
        return Answer(self._answer(pixels), pixels, self._draw)
