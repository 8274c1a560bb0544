"""Whether a picture looks like a mask, going by its pixels. names.py goes by its name."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from pipeline.imaging.images import describe_unreadable

SAMPLED_SIDE = 512  # pixels, to which a large JPEG may shrink as it is decoded
MAX_SAMPLED_PIXELS = 10**8
MAX_COUNTED_PIXELS = 30_000_000  # of a picture whose colours are counted
WHITE = 255
MIN_BLACK_SHARE = 0.3
MAX_MASK_LEVELS = 32
MAX_MASK_TEXTURE = 0.2  # which soft edges and JPEG's ringing give


class Look(NamedTuple):
    texture: float  # the share of the pixels that are neither black nor white; 0 for a few flat colours
    shows_region: bool  # a bright one, on black
    is_blank: bool  # as a dead frame is


def has_mask_colours(path: str) -> bool | None:
    """Return whether a picture has exactly a few colours, as a mask of classes must, or None if that can't be told.

    A mask of defects may have soft edges or be a JPEG file, so `look_at` measures its texture instead.
    """
    try:
        with open_picture(path) as image:
            if image.width * image.height > MAX_COUNTED_PIXELS:
                return None
            return image.format != "JPEG" and image.convert("RGB").getcolors(MAX_MASK_LEVELS) is not None
    except ValueError:
        return None


def look_at(path: str) -> Look | None:
    """Return how much like a mask a picture is, or None if it can't be read."""
    try:
        with open_picture(path) as image:
            if image.width * image.height > MAX_SAMPLED_PIXELS:
                return None
            image.draft(None, (SAMPLED_SIDE, SAMPLED_SIDE))
            channels = to_channels(image)
    except ValueError:  # which is reported when the file is indexed
        return None
    levels = np.maximum.reduce(channels)
    counts = np.bincount(levels.astype(np.uint16).ravel(), minlength=WHITE + 1)
    black, white = counts[[0, -1]] / levels.size
    edges = np.count_nonzero(levels[:, 1:] != levels[:, :-1]) / levels.size
    is_flat = np.count_nonzero(counts) <= MAX_MASK_LEVELS and edges <= MAX_MASK_TEXTURE
    shows_region = black > MIN_BLACK_SHARE and levels.max() > WHITE // 2
    return Look(0.0 if is_flat else 1 - black - white, shows_region, not any(map(np.ptp, channels)))


@contextmanager
def open_picture(path: str) -> Iterator[Image.Image]:
    """Yield the opened picture, and turn any failure to read it into ValueError."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # we have our own limit on the size
            with Image.open(path) as image:
                yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(describe_unreadable(path, error)) from None


def to_channels(image: Image.Image) -> list[np.ndarray]:
    """Return the grey channel, or the three of colour or, if nothing but the alpha channel varies, that."""
    image = ImageOps.exif_transpose(image)
    if len(image.getbands()) == 1 and image.mode not in ("P", "1"):
        return [np.asarray(image)]
    *colours, alpha = map(np.asarray, image.convert("RGBA").split())
    return [alpha] if alpha.min() == 0 and not np.ptp(np.maximum.reduce(colours)) else colours
