"""Painted masks, kept as COCO's run lengths: {"size": [height, width], "counts": ...}.

One that covers only a patch of its image has an "origin" too: the x and y of that patch's top left pixel.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import hotcoco
import numpy as np

from pipeline.data.folder.tree import BadLineError
from pipeline.data.formats.shapes import RUNS, Shape

MAX_PIXELS = 10**8
Runs = dict[str, Any]


def require_size(height: float, width: float) -> tuple[int, int]:
    if not (height >= 1 and width >= 1 and height * width <= MAX_PIXELS):
        raise BadLineError(f"a painted mask of {width:g}x{height:g} is empty, or over {MAX_PIXELS // 10**6} megapixels")
    return int(height), int(width)


def encode(pixels: np.ndarray) -> Runs:
    counts: Any = hotcoco.mask.encode(np.asfortranarray(pixels, np.uint8))["counts"]
    return {"size": list(pixels.shape), "counts": counts.decode() if isinstance(counts, bytes) else counts}


def decode(runs: Runs) -> np.ndarray:
    """Its own pixels, as booleans."""
    height, width = runs["size"]
    plain: Any = {"size": [height, width], "counts": runs["counts"]}
    if not isinstance(runs["counts"], str):
        plain = hotcoco.mask.frPyObjects(plain, height, width)
    return np.asarray(hotcoco.mask.decode(plain)).reshape(height, width) > 0


def painted(label: str, pixels: np.ndarray, origin: Sequence[int] | None = None) -> Shape:
    """The shape of those booleans, which are a patch at `origin` or else the whole image."""
    x, y, width, height = cv2.boundingRect(pixels.astype(np.uint8))
    left, top = origin or (0, 0)
    runs = encode(pixels) if origin is None else encode(pixels) | {"origin": [left, top]}
    return Shape(RUNS, label, (left + x, top + y, left + x + width, top + y + height), outline=runs)


def in_image(runs: Runs, size: Sequence[int]) -> np.ndarray:
    """Its pixels in an image of that (height, width)."""
    pixels = decode(runs)
    if "origin" in runs:
        shift = np.array([[1, 0, runs["origin"][0]], [0, 1, runs["origin"][1]]], float)
        return cv2.warpAffine(pixels.astype(np.uint8), shift, (size[1], size[0]), flags=cv2.INTER_NEAREST) > 0
    if pixels.shape != tuple(size):  # painted on a copy of another size
        return cv2.resize(pixels.astype(np.uint8), (size[1], size[0]), interpolation=cv2.INTER_NEAREST_EXACT) > 0
    return pixels
