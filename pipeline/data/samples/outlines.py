"""Converting an object's outline, which is a list of parts: each a polygon or run lengths.

`units` are the pixels in a written 1, for x and for y, since some formats write shares of the image's size.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import hotcoco
import numpy as np

from pipeline.data.formats import rle
from pipeline.data.formats.shapes import MaskRle

OutlinePart = Sequence[float] | MaskRle
Outline = list[OutlinePart]
MAX_COORDINATE = 1e5  # filling a polygon takes time and memory by the length of its edges


def polygon_in_pixels(polygon: Sequence[float], units: np.ndarray) -> np.ndarray:
    return (np.reshape(polygon, (-1, 2)) * units).clip(-MAX_COORDINATE, MAX_COORDINATE)


def outline_to_rle(outline: Outline, units: np.ndarray, size: Sequence[int]) -> str:
    """Return COCO's `counts` for the outline, in an image of that size."""
    parts: list[Any] = [
        rle.encode(rle.decode_to_size(part, size))
        if isinstance(part, dict)
        else hotcoco.mask.frPoly(polygon_in_pixels(part, units).ravel().tolist(), *size)
        for part in outline
    ]
    counts: Any = hotcoco.mask.merge(parts)["counts"]
    return counts.decode() if isinstance(counts, bytes) else counts


def polygons_to_mask(polygons: Outline, units: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return which pixels of an image of that size lie in any of the polygons."""
    return rle.decode({"size": list(size), "counts": outline_to_rle(polygons, units, size)})


def min_area_rectangle(outline: Outline, units: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return the four corners of the smallest rectangle around the outline. A rectangle stays exactly as it is."""
    points = np.concatenate([_boundary_points(part, units, size) for part in outline])
    if len(points) == 4 and _is_rectangle(points):
        return points
    centre = points.mean(0)  # OpenCV works in float32
    return cv2.boxPoints(cv2.minAreaRect((points - centre).astype(np.float32))) + centre


def _boundary_points(part: OutlinePart, units: np.ndarray, size: Sequence[int]) -> np.ndarray:
    if not isinstance(part, dict):
        return polygon_in_pixels(part, units)
    pixels = cv2.findNonZero(rle.decode_to_size(part, size).astype(np.uint8))
    hull = np.zeros((1, 1, 2)) if pixels is None else cv2.convexHull(pixels).reshape(-1, 1, 2)
    return (hull + [[0, 0], [1, 0], [1, 1], [0, 1]]).reshape(-1, 2).astype(float)


def _is_rectangle(points: np.ndarray) -> bool:
    """Return whether the diagonals are equally long, and halve each other."""
    first, second = np.linalg.norm(points[2:] - points[:2], axis=1)
    return bool(abs(first - second) + np.abs(points[0] + points[2] - points[1] - points[3]).sum() <= 1e-4 * first)
