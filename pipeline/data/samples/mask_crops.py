"""Each object's mask as a small bitmap of its box, so that a large photo costs no more than a small one."""

import json
from collections import OrderedDict
from typing import NamedTuple

import cv2
import hotcoco
import numpy as np

from pipeline.data.folder.index import DatasetIndex
from pipeline.data.formats import rle
from pipeline.data.samples.outlines import MAX_COORDINATE, Outline, polygon_in_pixels

MAX_ZOOM = 2  # a crop's pixels for each of the photo's
MAX_SIDE = 384
MAX_CONTOUR_POINTS = 256
MAX_CACHED = 10_000  # crops, of 20 kB at most


class MaskCrop(NamedTuple):
    """Its points are shares of the box: from 0, 0 at its top left to 1, 1."""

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
                polygon = (polygon_in_pixels(part, index.pixels_per_unit[image_index]) - origin) * scale
                points = polygon.clip(-MAX_COORDINATE, MAX_COORDINATE).ravel().tolist()
                filled = hotcoco.mask.decode(hotcoco.mask.frPoly(points, height, width))
                mask |= np.asarray(filled).reshape(height, width)
        return mask


def _pack(mask: np.ndarray) -> MaskCrop:
    contours = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    contour = np.concatenate(contours).reshape(-1, 2) if contours else np.zeros((1, 2))
    contour = contour[:: len(contour) // MAX_CONTOUR_POINTS + 1]
    return MaskCrop(np.packbits(mask, 1), mask.shape[1], ((contour + 0.5) / mask.shape[::-1]).astype(np.float32))
