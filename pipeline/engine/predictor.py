"""Images in memory, and answers that show as a picture in a notebook."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from pipeline.errors import DataError, Problem, UsageError
from pipeline.imaging.drawing import as_png
from pipeline.imaging.images import image_size, read_image
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.spec import TaskSpec

SHOWN_SIDE = 960
KEPT_BYTES = 4_000_000  # an answer keeps a file up to this size, and only the path of a larger one
Again = Callable[[], np.ndarray]
Draw = Callable[[np.ndarray, Mapping[str, Any]], np.ndarray | None]


def _open(image: Any, max_megapixels: float) -> tuple[np.ndarray, Again]:
    """An image's pixels, and the way to have the same again later, which keeps as little in memory as it can."""
    if isinstance(image, str | Path):
        path = Path(image).expanduser().absolute()
        _require_usable(path, max_megapixels)
        if path.stat().st_size > KEPT_BYTES:
            return read_image(path), partial(_unchanged_file, path, _stamp(path))
        again = partial(read_image, path.read_bytes(), str(path))
        return again(), again
    if isinstance(image, bytes | bytearray):
        _require_usable(content := bytes(image), max_megapixels)
        return read_image(content), partial(read_image, content)
    if isinstance(image, Image.Image) and image.width * image.height > max_megapixels * 1e6:
        raise UsageError(f"{image.width}x{image.height} is over {max_megapixels:g} megapixels (DATA.MAX_MEGAPIXELS)")
    pixels = _as_rgb(image)
    return pixels, lambda: pixels


def _require_usable(source: Path | bytes, max_megapixels: float) -> None:
    try:
        image_size(source, max_megapixels)
    except ValueError as error:
        raise DataError([Problem("an image" if isinstance(source, bytes) else str(source), None, str(error))]) from None


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


def _unchanged_file(path: Path, stamp: tuple[int, int] | None) -> np.ndarray:
    if _stamp(path) != stamp:
        raise UsageError(f"{path} has changed or gone since it was answered for; give its bytes to keep its picture")
    return read_image(path)


def _as_rgb(image: Any) -> np.ndarray:
    """A PIL image or an array of 8-bit pixels as upright RGB. It is a copy, since a caller may reuse its buffer."""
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
    return image[..., :3].copy() if image.shape[2:] > (1,) else np.atleast_3d(image).repeat(3, 2)


class DrawableAnswer(dict[str, Any]):
    """A plain dict, which can also get its image again for `picture()`."""

    def __init__(self, answer: Mapping[str, Any], image: Again, draw: Draw | None) -> None:
        super().__init__(answer)
        self._image, self._draw = image, draw

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def picture(self) -> np.ndarray | None:
        """The image with the answer drawn on it, as RGB; None if the decoder draws nothing."""
        return self._draw(self._image(), self) if self._draw else None

    def _repr_png_(self) -> bytes | None:
        if (picture := self.picture()) is None:
            return None
        shown = Image.fromarray(picture)
        shown.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
        return as_png(np.asarray(shown))


class AnswerFormat(NamedTuple):
    """What a model's answers are."""

    spec: TaskSpec | None  # None for raw outputs, and for a user's own decoder
    classes: Sequence[str]
    points: Sequence[str] = ()

    @classmethod
    def of(cls, decoder: Decoder | None) -> "AnswerFormat":
        return cls(spec_for_decoder(decoder), getattr(decoder, "classes", ()), getattr(decoder, "points", ()))


class Predictor:
    """Takes an image and gives its answer, or a list of images and gives a list."""

    def __init__(
        self,
        answer: Callable[[np.ndarray], Mapping[str, Any]],
        draw: Draw | None,
        max_megapixels: float,
        answers: AnswerFormat,
    ) -> None:
        self._answer, self._draw, self._max_megapixels = answer, draw, max_megapixels
        self.answer_format = answers

    def __call__(self, images: Any) -> Any:
        if isinstance(images, list | tuple) or (isinstance(images, np.ndarray) and images.ndim == 4):
            return list(map(self._one, images))
        return self._one(images)

    def _one(self, image: Any) -> DrawableAnswer:
        pixels, again = _open(image, self._max_megapixels)
        return DrawableAnswer(self._answer(pixels), again, self._draw)
