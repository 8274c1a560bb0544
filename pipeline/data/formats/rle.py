"""Painted masks as COCO's run-length encoding (RLE)."""

from collections.abc import Sequence
from typing import Any

import cv2
import hotcoco
import numpy as np

from pipeline.data.folder.file_tree import LabelError
from pipeline.data.formats.shapes import RLE, MaskRle, Shape
from pipeline.runtime.tracing import trace_pixels
from pipeline.runtime.types import Rle
from pipeline.types import Size

MAX_PIXELS = 10**8


def check_size(height: float, width: float) -> Size:
    """Return a mask's size in whole pixels, or raise LabelError if it is empty or too large to decode."""
    if not (height >= 1 and width >= 1 and height * width <= MAX_PIXELS):
        raise LabelError(f"a painted mask of {width:g}x{height:g} is empty, or over {MAX_PIXELS // 10**6} megapixels")
    return int(height), int(width)


def encode(mask: np.ndarray) -> MaskRle:
    counts: Any = hotcoco.mask.encode(np.asfortranarray(mask, np.uint8))["counts"]
    return {"size": list(mask.shape), "counts": counts.decode() if isinstance(counts, bytes) else counts}


def _compressed(rle: MaskRle | Rle) -> Any:
    height, width = rle["size"]
    coco_rle: Any = {"size": [height, width], "counts": rle["counts"]}
    return coco_rle if isinstance(rle["counts"], str) else hotcoco.mask.frPyObjects(coco_rle, height, width)


def decode(rle: MaskRle | Rle) -> np.ndarray:
    """Return the boolean mask, at the RLE's own size."""
    return np.asarray(hotcoco.mask.decode(_compressed(rle))).reshape(rle["size"]) > 0


def area(rle: MaskRle) -> int:
    return int(np.sum(hotcoco.mask.area(_compressed(rle))))


def rle_to_shape(label: str, rle: Rle) -> Shape:
    """Return the shape of an answer's mask, without ever making a picture of the photo's size."""
    x, y, width, height = np.ravel(hotcoco.mask.toBbox(_compressed(rle))).tolist()
    return Shape(RLE, label, [x, y, x + width, y + height], outline=MaskRle(size=rle["size"], counts=rle["counts"]))


def decode_to_size(rle: MaskRle, size: Sequence[int]) -> np.ndarray:
    """Return the boolean mask as it lies in an image of that height and width."""
    mask = decode(rle)
    if "origin" in rle:
        shift = np.array([[1, 0, rle["origin"][0]], [0, 1, rle["origin"][1]]], float)
        return cv2.warpAffine(mask.astype(np.uint8), shift, (size[1], size[0]), flags=cv2.INTER_NEAREST) > 0
    if mask.shape != tuple(size):  # painted on a copy of another size
        return cv2.resize(mask.astype(np.uint8), (size[1], size[0]), interpolation=cv2.INTER_NEAREST_EXACT) > 0
    return mask


def mask_to_shape(
    label: str, mask: np.ndarray, origin: Sequence[int] | None = None, *, normalised: bool = False
) -> Shape:
    """Return the shape of a boolean mask, which is a patch at `origin` or else the whole image.

    With `normalised`, the shape's box is in shares of the mask's size.
    """
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    left, top = origin or (0, 0)
    box = [left + x, top + y, left + x + width, top + y + height]
    rle = encode(mask)
    if origin is not None:
        rle["origin"] = [left, top]
    return Shape(RLE, label, np.divide(box, mask.shape[::-1] * 2).tolist() if normalised else box, outline=rle)


def trace_polygons(mask: MaskRle) -> list[np.ndarray]:
    """Return the (N, 2) vertices of polygons that cover exactly the mask's pixels."""
    x, y, width, height = np.ravel(hotcoco.mask.toBbox(_compressed(mask))).astype(int).tolist()
    left, top = mask.get("origin", (0, 0))
    return trace_pixels(decode(mask)[y : y + height, x : x + width], (left + x, top + y)) if width else []
