"""Making a training sample's pixels: here, with OpenCV, or later, for a whole batch at once on any device.

A dataset draws its random parameters once, whichever canvas it paints on, so the two ways give the same sample.
"""

from typing import Any, NamedTuple

import numpy as np

from pipeline.data.formats.shapes import IGNORE
from pipeline.data.samples import augment
from pipeline.geometry import Tile, Warp
from pipeline.imaging.images import Preprocess

PARTS = 4  # of a mosaic


class Held(NamedTuple):
    """Stands for an image that lies on the device, from that pixel of the store on."""

    start: int
    shape: tuple[int, ...]


class Canvas:
    def __init__(self, preprocess: Preprocess, normalised: bool = True) -> None:
        self.preprocess, self.normalised = preprocess, normalised
        self.pixels, self.mask = np.empty((*preprocess.size, 3), np.uint8), np.empty(preprocess.size, np.uint8)

    def paint(self, tile: Tile, image: Any, warp: Warp) -> None:
        """A fourth channel is the image's mask."""
        if image.shape[2] == 4:
            image, classes = augment.apart(image)
            self.mask[tile.pixels] = warp.mask(classes, IGNORE)
        self.pixels[tile.pixels] = warp.image(image, self.preprocess.pad)

    def finish(self, settings: Any) -> Any:
        import torch

        pixels = augment.distort(self.pixels, settings)
        return self.preprocess.normalize(pixels) if self.normalised else torch.from_numpy(pixels).permute(2, 0, 1)


class WarpRecorder:
    """Records each warp and the change of colours, a row each, so that batches.py can apply them on the device."""

    def __init__(self) -> None:
        self.rows, self.count, self.mask = np.ones((1, PARTS + 1, 12)), 0, np.zeros((0, 0), np.uint8)

    def paint(self, tile: Tile, image: Any, warp: Warp) -> None:
        shift = warp.shift + [tile.x1, tile.y1]
        self.rows[0, self.count, :9] = image.start, *image.shape[:2], *warp.scale, *shift, tile.x2, tile.y2
        self.rows[0, self.count, 9:11] = np.cos(warp.turn), np.sin(warp.turn)
        self.count += 1

    def finish(self, settings: Any) -> Any:
        import torch

        self.rows[0, PARTS] = augment.recolouring(settings).ravel()
        return torch.from_numpy(self.rows)
