"""From whatever a caller gives as an image to its pixels, and to a way of getting them again for a picture."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pipeline.errors import DataError, Problem, UsageError
from pipeline.imaging.images import read_image, read_image_size
from pipeline.runtime.video.addresses import is_video, redact_source

MAX_KEPT_BYTES = 4_000_000  # an answer keeps a file up to this size, and only the path of a larger one
ImageInput = str | Path | bytes | bytearray | np.ndarray | Image.Image
Reload = Callable[[], np.ndarray]


def open_image(image: object, max_megapixels: float) -> tuple[np.ndarray, Reload]:
    """Return an image's pixels, and a function that gives them again while holding as little memory as it can."""
    if isinstance(image, str | Path):
        path = Path(image).expanduser().absolute()
        if is_video(image) and not path.is_file():
            raise UsageError(f"{redact_source(image)} is no photo's file; a camera or a stream is for stream()")
        _require_usable(path, max_megapixels)
        if path.stat().st_size > MAX_KEPT_BYTES:
            return read_image(path), reload_from(path)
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


def reload_from(path: Path) -> Reload:
    """Return a function that reads a file's pixels again, unless it has changed meanwhile."""
    return partial(_read_unchanged, path.absolute(), size_and_mtime(path))


def size_and_mtime(path: Path) -> tuple[int, int] | None:
    """Return what changes when a file does, or None if there is no such file."""
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


def _read_unchanged(path: Path, stamp: tuple[int, int] | None) -> np.ndarray:
    if size_and_mtime(path) != stamp:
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
