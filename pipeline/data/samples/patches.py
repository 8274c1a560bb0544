"""Each object's mask as a small picture of its box, so that a large photo costs no more than a small one."""

import json
from collections import OrderedDict
from typing import NamedTuple

import cv2
import hotcoco
import numpy as np

from pipeline.data.folder.index import Index
from pipeline.data.formats import rle as runs
from pipeline.data.samples.outlines import polygon_of

FINER, MOST_SIDE = 2, 384  # a patch's pixels for each of the photo's, and along its longer side
OUTLINE_POINTS = 256
MOST_KEPT = 10_000  # patches, of 20 kB at most


class Patch(NamedTuple):
    """Places are shares of the box: from 0, 0 at its top left to 1, 1."""

    bits: np.ndarray
    width: int
    outline: np.ndarray

    def holds(self, places: np.ndarray) -> np.ndarray:
        x, y = (places * [self.width, len(self.bits)]).astype(int).clip(0, [self.width - 1, len(self.bits) - 1]).T
        return ((places >= 0) & (places < 1)).all(1) & (self.bits[y, x // 8] >> 7 - x % 8 & 1 > 0)


class Patches:
    """By the object's row in the index. The latest are kept."""

    def __init__(self, index: Index) -> None:
        self.index, self.kept = index, OrderedDict[int, Patch]()

    def __getitem__(self, row: int) -> Patch:
        if row not in self.kept:
            self.kept[row] = _patch_of(self._pixels(row))
            if len(self.kept) > MOST_KEPT:
                self.kept.popitem(last=False)
        return self.kept[row]

    def _pixels(self, row: int) -> np.ndarray:
        index, image = self.index, self.index.owners[row]
        start, sides = index.boxes[row, :2], index.boxes[row, 2:] - index.boxes[row, :2]
        width, height = np.ceil(sides * min(FINER, MOST_SIDE / sides.max())).astype(int).tolist()
        scale, pixels = np.divide([width, height], sides), np.zeros((height, width), np.uint8)
        for part in json.loads(index.outlines[index.written_rows[row]]):
            if isinstance(part, dict):
                whole = runs.in_image(part, index.sizes[image].tolist()).astype(np.uint8)
                matrix = np.column_stack([np.diag(scale), (0.5 - start) * scale - 0.5])
                pixels |= cv2.warpAffine(whole, matrix, (width, height), flags=cv2.INTER_NEAREST)
            else:
                corners = ((polygon_of(part, index.units[image]) - start) * scale).clip(-1e5, 1e5)
                filled = hotcoco.mask.decode(hotcoco.mask.frPoly(corners.ravel().tolist(), height, width))
                pixels |= np.asarray(filled).reshape(height, width)
        return pixels


def _patch_of(pixels: np.ndarray) -> Patch:
    contours = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    outline = np.concatenate(contours).reshape(-1, 2) if contours else np.zeros((1, 2))
    few = outline[:: len(outline) // OUTLINE_POINTS + 1]
    return Patch(np.packbits(pixels, 1), pixels.shape[1], ((few + 0.5) / pixels.shape[::-1]).astype(np.float32))
