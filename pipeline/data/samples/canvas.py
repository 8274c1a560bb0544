"""Making a training sample's pixels: at once with OpenCV, or later for a whole batch on any device.

A dataset draws the same random parameters whichever canvas it pastes on, so the two ways give the same sample.
"""

from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from easydict import EasyDict

from pipeline.data.formats.shapes import IGNORE_INDEX
from pipeline.data.samples.augment import distort_pixels, random_colour_matrix
from pipeline.geometry import Tile, Warp
from pipeline.imaging.images import Preprocess

if TYPE_CHECKING:
    from torch import Tensor

MOSAIC_TILES = 4


class DeviceImage(NamedTuple):
    """Stands for an image that lies on the device, from that one of the uploaded pixels on."""

    start: int
    shape: tuple[int, ...]


def split_mask(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an image's RGB pixels, and the mask that it carries as a fourth channel."""
    return cv2.cvtColor(image, cv2.COLOR_RGBA2RGB), cv2.extractChannel(image, 3)


class PixelCanvas:
    def __init__(self, preprocess: Preprocess, normalises: bool) -> None:
        self.preprocess, self.normalises = preprocess, normalises
        self.pixels, self.mask = np.empty((*preprocess.size, 3), np.uint8), np.empty(preprocess.size, np.uint8)

    def paste(self, tile: Tile, image: np.ndarray | DeviceImage, warp: Warp) -> None:
        assert isinstance(image, np.ndarray)
        if image.shape[2] == 4:
            image, mask = split_mask(image)
            self.mask[tile.pixels] = warp.mask(mask, IGNORE_INDEX)
        self.pixels[tile.pixels] = warp.image(image, self.preprocess.pad)

    def to_tensor(self, augment: EasyDict) -> "Tensor":
        import torch

        pixels = distort_pixels(self.pixels, augment)
        return self.preprocess.normalize(pixels) if self.normalises else torch.from_numpy(pixels).permute(2, 0, 1)


class WarpRecorder:
    """Records a row for each tile's warp and one for the colour jitter, which DeviceAugmenter applies."""

    def __init__(self) -> None:
        self.rows, self.count = np.ones((1, MOSAIC_TILES + 1, 12)), 0
        self.mask = np.zeros((0, 0), np.uint8)  # the device makes the real one

    def paste(self, tile: Tile, image: np.ndarray | DeviceImage, warp: Warp) -> None:
        assert isinstance(image, DeviceImage)
        shift = warp.shift + [tile.x1, tile.y1]
        self.rows[0, self.count, :9] = image.start, *image.shape[:2], *warp.scale, *shift, tile.x2, tile.y2
        self.rows[0, self.count, 9:11] = np.cos(warp.turn), np.sin(warp.turn)
        self.count += 1

    def to_tensor(self, augment: EasyDict) -> "Tensor":
        import torch

        self.rows[0, MOSAIC_TILES] = random_colour_matrix(augment.COLOR).ravel()
        return torch.from_numpy(self.rows)


Canvas = PixelCanvas | WarpRecorder
