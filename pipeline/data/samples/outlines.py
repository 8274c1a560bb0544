"""Converting an object's outline, which is a list of parts: each a polygon or an RLE.

`units` are the pixels in a written 1, for x and for y, since some formats write shares of the image's size.
"""

import json
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import hotcoco
import numpy as np

from pipeline.data.folder.index import DatasetIndex
from pipeline.data.formats import rle
from pipeline.data.formats.shapes import MaskRle

OutlinePart = Sequence[float] | MaskRle
Outline = list[OutlinePart]
MAX_COORDINATE = 1e5  # filling a polygon takes time and memory by the length of its edges
MAX_ZOOM = 2  # a crop's pixels for each of the photo's
MAX_SIDE = 384
MAX_CONTOUR_POINTS = 256
MAX_CACHED = 10_000  # crops, of 20 kB at most


def _polygon_in_pixels(polygon: Sequence[float], units: np.ndarray) -> np.ndarray:
    return (np.reshape(polygon, (-1, 2)) * units).clip(-MAX_COORDINATE, MAX_COORDINATE)


def outline_to_rle(outline: Outline, units: np.ndarray, size: Sequence[int]) -> str:
    """Return COCO's `counts` for the outline, in an image of that size."""
    parts: list[Any] = [
        rle.encode(rle.decode_to_size(part, size))
        if isinstance(part, dict)
        else hotcoco.mask.frPoly(_polygon_in_pixels(part, units).ravel().tolist(), *size)
        for part in outline
    ]
    counts: Any = hotcoco.mask.merge(parts)["counts"]
    return counts.decode() if isinstance(counts, bytes) else counts


def outline_to_mask(outline: Outline | MaskRle, units: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return which pixels of an image of that size lie in the outline, which may be a lone RLE."""
    if isinstance(outline, dict):
        return rle.decode_to_size(outline, size)
    return rle.decode({"size": list(size), "counts": outline_to_rle(outline, units, size)})


def min_area_rectangle(outline: Outline, units: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return the four corners of the smallest rectangle around the outline. A rectangle stays exactly as it is."""
    points = np.concatenate([_boundary_points(part, units, size) for part in outline])
    if len(points) == 4 and _is_rectangle(points):
        return points
    centre = points.mean(0)  # OpenCV works in float32
    return cv2.boxPoints(cv2.minAreaRect((points - centre).astype(np.float32))) + centre


def _boundary_points(part: OutlinePart, units: np.ndarray, size: Sequence[int]) -> np.ndarray:
    if not isinstance(part, dict):
        return _polygon_in_pixels(part, units)
    pixels = cv2.findNonZero(rle.decode_to_size(part, size).astype(np.uint8))
    hull = np.zeros((1, 1, 2)) if pixels is None else cv2.convexHull(pixels).reshape(-1, 1, 2)
    return (hull + [[0, 0], [1, 0], [1, 1], [0, 1]]).reshape(-1, 2).astype(float)


def _is_rectangle(points: np.ndarray) -> bool:
    """Return whether the diagonals are equally long, and halve each other."""
    first, second = np.linalg.norm(points[2:] - points[:2], axis=1)
    return bool(abs(first - second) + np.abs(points[0] + points[2] - points[1] - points[3]).sum() <= 1e-4 * first)


class MaskCrop(NamedTuple):
    """An object's mask as a small bitmap of its box, so that a large photo costs no more than a small one.

    Its points are shares of the box: from 0, 0 at its top left to 1, 1.
    """

    bits: np.ndarray
    width: int
    contour: np.ndarray

    def contains(self, points: np.ndarray) -> np.ndarray:
        x, y = (points * [self.width, len(self.bits)]).astype(int).clip(0, [self.width - 1, len(self.bits) - 1]).T
        is_set = (self.bits[y, x // 8] >> (7 - x % 8)) & 1 == 1
        return ((points >= 0) & (points < 1)).all(1) & is_set


class MaskCrops:
    """The crop of each object, by its row in the index. The latest are cached."""

    def __init__(self, index: DatasetIndex) -> None:
        self.index, self.cached = index, OrderedDict[int, MaskCrop]()

    def __getitem__(self, row: int) -> MaskCrop:
        if row not in self.cached:
            self.cached[row] = _pack(self._rasterise(row))
            if len(self.cached) > MAX_CACHED:
                self.cached.popitem(last=False)
        return self.cached[row]

    def _rasterise(self, row: int) -> np.ndarray:
        index, image_index = self.index, self.index.image_of_label[row]
        origin, sides = index.boxes[row, :2], index.boxes[row, 2:] - index.boxes[row, :2]
        width, height = np.ceil(sides * min(MAX_ZOOM, MAX_SIDE / sides.max())).astype(int).tolist()
        scale = np.divide([width, height], sides)
        mask = np.zeros((height, width), np.uint8)
        outline: Outline = json.loads(index.outlines[index.raw_rows[row]])
        for part in outline:
            if isinstance(part, dict):
                whole = rle.decode_to_size(part, index.sizes[image_index].tolist()).astype(np.uint8)
                matrix = np.column_stack([np.diag(scale), (0.5 - origin) * scale - 0.5])
                mask |= cv2.warpAffine(whole, matrix, (width, height), flags=cv2.INTER_NEAREST)
            else:
                polygon = (_polygon_in_pixels(part, index.pixels_per_unit[image_index]) - origin) * scale
                points = polygon.clip(-MAX_COORDINATE, MAX_COORDINATE).ravel().tolist()
                filled = hotcoco.mask.decode(hotcoco.mask.frPoly(points, height, width))
                mask |= np.asarray(filled).reshape(height, width)
        return mask


def _pack(mask: np.ndarray) -> MaskCrop:
    contours = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    contour = np.concatenate(contours).reshape(-1, 2) if contours else np.zeros((1, 2))
    contour = contour[:: len(contour) // MAX_CONTOUR_POINTS + 1]
    return MaskCrop(np.packbits(mask, 1), mask.shape[1], ((contour + 0.5) / mask.shape[::-1]).astype(np.float32))
