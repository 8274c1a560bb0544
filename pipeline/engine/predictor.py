"""Images in memory, and answers that show as a picture in a notebook."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image, ImageOps

from pipeline.errors import DataError, Problem, UsageError
from pipeline.imaging.drawing import encode_png
from pipeline.imaging.images import read_image, read_image_size
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.spec import TaskSpec
from pipeline.types import Answer

MAX_NOTEBOOK_SIDE = 960
MAX_KEPT_BYTES = 4_000_000  # an answer keeps a file up to this size, and only the path of a larger one
Reload = Callable[[], np.ndarray]
Draw = Callable[[np.ndarray, Answer], np.ndarray | None]


def _open_image(image: object, max_megapixels: float) -> tuple[np.ndarray, Reload]:
    """Return an image's pixels, and a function that gives them again while holding as little memory as it can."""
    if isinstance(image, str | Path):
        path = Path(image).expanduser().absolute()
        _require_usable(path, max_megapixels)
        if path.stat().st_size > MAX_KEPT_BYTES:
            return read_image(path), partial(_read_unchanged, path, _size_and_mtime(path))
        reload = partial(read_image, path.read_bytes(), str(path))
        return reload(), reload
    if isinstance(image, bytes | bytearray):
        content = bytes(image)
        _require_usable(content, max_megapixels)
        return read_image(content), partial(read_image, content)
    if isinstance(image, Image.Image) and image.width * image.height > max_megapixels * 1e6:
        raise UsageError(f"{image.width}x{image.height} is over {max_megapixels:g} megapixels (DATA.MAX_MEGAPIXELS)")
    pixels = _as_rgb(image)
    return pixels, lambda: pixels


def _require_usable(source: Path | bytes, max_megapixels: float) -> None:
    try:
        read_image_size(source, max_megapixels)
    except ValueError as error:
        raise DataError([Problem("an image" if isinstance(source, bytes) else str(source), None, str(error))]) from None


def _size_and_mtime(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


def _read_unchanged(path: Path, stamp: tuple[int, int] | None) -> np.ndarray:
    if _size_and_mtime(path) != stamp:
        raise UsageError(f"{path} has changed or gone since it was answered for; give its bytes to keep its picture")
    return read_image(path)


def _as_rgb(image: object) -> np.ndarray:
    """Return a PIL image or 8-bit pixels as upright RGB. It is a copy, since a caller may reuse its buffer."""
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        is_16_bit = image.mode.startswith("I;16")
        image = (np.asarray(upright) >> 8).astype(np.uint8) if is_16_bit else np.asarray(upright.convert("RGB"))
    if not isinstance(image, np.ndarray):
        given = type(image).__name__
        raise UsageError(f"an image is a path, a file's bytes, an RGB array or a PIL image, not a {given}")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        raise UsageError(f"pixels must be uint8 of shape (height, width, 3), not {image.dtype} {image.shape}")
    return image[..., :3].copy() if image.shape[2:] > (1,) else np.atleast_3d(image).repeat(3, 2)


class DrawableAnswer(dict[str, Any]):
    """A plain dict, which can also get its image again for `picture()`."""

    def __init__(self, answer: Mapping[str, object], reload: Reload, draw: Draw | None) -> None:
        super().__init__(answer)
        self._reload, self._draw = reload, draw

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return dict, (dict(self),)

    def picture(self) -> np.ndarray | None:
        """Draw the answer on its image.

        Returns:
            RGB pixels of the image's own size, or None if the decoder draws nothing.
        """
        return self._draw(self._reload(), cast(Answer, self)) if self._draw else None

    def _repr_png_(self) -> bytes | None:
        if (picture := self.picture()) is None:
            return None
        shown = Image.fromarray(picture)
        shown.thumbnail((MAX_NOTEBOOK_SIDE, MAX_NOTEBOOK_SIDE))
        return encode_png(np.asarray(shown))


class AnswerFormat(NamedTuple):
    """What a model's answers are."""

    spec: TaskSpec | None  # None for raw outputs, and for a user's own decoder
    classes: Sequence[str]
    points: Sequence[str] = ()

    @classmethod
    def of(cls, decoder: Decoder | None) -> "AnswerFormat":
        return cls(spec_for_decoder(decoder), getattr(decoder, "classes", ()), getattr(decoder, "points", ()))


class Predictor:
    """A model as a function of images, which is what `load` gives."""

    def __init__(
        self,
        answer: Callable[[np.ndarray], Mapping[str, object]],
        draw: Draw | None,
        max_megapixels: float,
        answers: AnswerFormat,
    ) -> None:
        self._answer, self._draw, self._max_megapixels = answer, draw, max_megapixels
        self.answer_format = answers

    def __call__(self, images: object) -> Any:
        """Run the model.

        Args:
            images: A path, a file's bytes, an RGB array or a PIL image, or a list of those.

        Returns:
            The image's answer, a dict that also has `picture()`. For a list, a list of answers.
        """
        if isinstance(images, list | tuple) or (isinstance(images, np.ndarray) and images.ndim == 4):
            return list(map(self._predict, images))
        return self._predict(images)

    def _predict(self, image: object) -> DrawableAnswer:
        pixels, reload = _open_image(image, self._max_megapixels)
        return DrawableAnswer(self._answer(pixels), reload, self._draw)
