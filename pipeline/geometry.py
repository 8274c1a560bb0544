"""Resizing, flipping and mosaics, as one mapping that images, boxes, points and masks all follow.

Sizes are (height, width), and points are x, y. All randomness is numpy's global generator, which the engine seeds for
each sample.

Example:
    >>> image, boxes = read_image("photo.jpg"), np.array([[10.0, 10.0, 40.0, 30.0]])
    >>> augment = Detection.from_config("detection.yml").pipe_cfg.AUGMENT  # a dataset has it in its `cfg`
    >>> warp = random_view(image.shape, (320, 320), augment)
    >>> image, (boxes, visible_shares) = warp.image(image, pad=114), warp.boxes(boxes)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from easydict import EasyDict

from pipeline.runtime.image import resize
from pipeline.runtime.iou import box_area, box_iou, rotated_iou

CROP_CONTEXT, MIN_CROP = 1.5, 48  # a crop's side, as a multiple of its box's and in the photo's pixels

__all__ = ["Tile", "Warp", "box_area", "box_iou", "mosaic_tiles", "random_crop", "random_view", "resize", "rotated_iou"]


@dataclass(frozen=True)
class Warp:
    """An affine mapping, which scales a point, rotates it about the origin and then shifts it.

    Args:
        scale: The factors for x and y. A negative one flips.
        shift: The pixels to add to x and y.
        size: The (height, width) of the picture that it maps into.
        turn: The rotation, in radians clockwise.
    """

    scale: np.ndarray
    shift: np.ndarray
    size: Sequence[int]
    turn: float = 0.0

    def turned(self, radians: float) -> "Warp":
        """Return this warp, followed by a clockwise rotation about the picture's centre."""
        centre = _width_height(self.size) / 2
        return Warp(self.scale, _rotate(self.shift - centre, radians) + centre, self.size, self.turn + radians)

    def points(self, points: np.ndarray) -> np.ndarray:
        """Return any array of x, y pairs, moved. They may leave the picture."""
        return (_rotate(np.reshape(points, (-1, 2)) * self.scale, self.turn) + self.shift).reshape(np.shape(points))

    def points_back(self, points: np.ndarray) -> np.ndarray:
        """Return any array of x, y pairs, moved back: the inverse of `points`."""
        return (_rotate(np.reshape(points, (-1, 2)) - self.shift, -self.turn) / self.scale).reshape(np.shape(points))

    def boxes(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move boxes, and clip them to the picture.

        Args:
            boxes: Rows of x1, y1, x2, y2.

        Returns:
            The upright box around each moved one, and the share of its area that is still in the picture.
        """
        corners = self.points(np.reshape(boxes, (-1, 4))[:, [0, 1, 2, 1, 2, 3, 0, 3]]).reshape(-1, 4, 2)
        moved = np.sort(corners, axis=1)[:, [0, 3]]
        clipped = moved.clip(0, self.size[::-1])
        visible_area, area = ((pairs[:, 1] - pairs[:, 0]).prod(1) for pairs in (clipped, moved))
        return clipped.reshape(-1, 4), visible_area / np.maximum(area, 1e-12)

    def image(self, pixels: np.ndarray, pad: int) -> np.ndarray:
        """Return the image warped to `size`, with the grey level `pad` where it has no pixels."""
        return self._resample(pixels, pad, cv2.INTER_LINEAR)

    def mask(self, classes: np.ndarray, pad: int) -> np.ndarray:
        """Return an image of class ids warped to `size`, with `pad` where it has none. Ids are never blended."""
        return self._resample(classes, pad, cv2.INTER_NEAREST)

    def _resample(self, pixels: np.ndarray, pad: int, interpolation: int) -> np.ndarray:
        # OpenCV counts from the centre of the first pixel, and points from its corner.
        linear = _rotate(np.diag(self.scale), self.turn).T
        matrix = np.column_stack([linear, self.shift + (linear.sum(1) - 1) / 2])
        size = int(self.size[1]), int(self.size[0])
        return cv2.warpAffine(pixels, matrix, size, flags=interpolation, borderValue=(pad,) * 3)


class Tile(NamedTuple):
    """A rectangle of whole pixels in a larger picture."""

    x1: int
    y1: int
    x2: int
    y2: int

    @property
    def size(self) -> tuple[int, int]:
        return self.y2 - self.y1, self.x2 - self.x1

    @property
    def pixels(self) -> tuple[slice, slice]:
        """The slices that cut the tile out of the larger picture."""
        return slice(self.y1, self.y2), slice(self.x1, self.x2)

    def points(self, points: np.ndarray) -> np.ndarray:
        """Return any array of x, y pairs, moved from the tile's own pixels to the larger picture's."""
        return (np.reshape(points, (-1, 2)) + [self.x1, self.y1]).reshape(np.shape(points))


def mosaic_tiles(size: Sequence[int]) -> list[Tile]:
    """Divide a picture into a random mosaic.

    Args:
        size: The picture's (height, width).

    Returns:
        Four tiles that meet at one point: top left, top right, bottom left and bottom right.
    """
    height, width = size
    x, y = (np.array([width, height]) * np.random.uniform(0.25, 0.75, 2)).astype(int).clip(1).tolist()
    return [Tile(0, 0, x, y), Tile(x, 0, width, y), Tile(0, y, x, height), Tile(x, y, width, height)]


def random_view(source: Sequence[int], size: Sequence[int], settings: EasyDict) -> Warp:
    """Draw a random zoom, flip and shift, as for detection.

    Args:
        source: The image's (height, width), or its shape.
        size: The (height, width) of the window to fill, which may be a mosaic's tile.
        settings: The PIPELINE.AUGMENT section, for SCALE, SHIFT, FLIP and FLIP_VERTICAL.

    Returns:
        The warp from the image into the window.
    """
    image, window = _width_height(source), _width_height(size)
    zoom = (1 + settings.SCALE) ** np.random.uniform(-1, 1)
    max_shift = np.abs(image * zoom - window) / 2 + settings.SHIFT * window
    scale = zoom * _random_flips(settings)
    return Warp(scale, window / 2 + np.random.uniform(-1, 1, 2) * max_shift - image / 2 * scale, size)


def random_crop(source: Sequence[int], size: Sequence[int], settings: EasyDict) -> Warp:
    """Draw a random resized crop, a little stretched and perhaps flipped, as for classification.

    Args:
        source: The image's (height, width), or its shape.
        size: The (height, width) of the window that the crop fills.
        settings: The PIPELINE.AUGMENT section, for MIN_AREA, SHIFT, FLIP and FLIP_VERTICAL.

    Returns:
        The warp from the image into the window.
    """
    image, window = _width_height(source), _width_height(size)
    stretch = settings.MIN_AREA ** np.random.uniform(-0.2, 0.2)
    side_share = np.random.uniform(settings.MIN_AREA, 1) ** 0.5
    crop = np.minimum(window * side_share * (image / window).min() * [stretch, 1 / stretch], image)
    centre = crop / 2 + np.random.uniform(0, 1, 2) * (image - crop)
    centre += (np.random.uniform(-1, 1, 2) * settings.SHIFT * crop).round()
    scale = window / crop * _random_flips(settings)
    return Warp(scale, window / 2 - centre * scale, size)


def _rotate(points: np.ndarray, radians: float) -> np.ndarray:
    if not radians:
        return points
    cos, sin = np.cos(radians), np.sin(radians)
    return points @ np.array([[cos, sin], [-sin, cos]])


def _width_height(size: Sequence[int]) -> np.ndarray:
    return np.array([size[1], size[0]])


def _random_flips(settings: EasyDict) -> np.ndarray:
    """Return a factor for x and for y: -1 to flip, else 1."""
    return np.array([-1.0 if np.random.random() < p else 1.0 for p in (settings.FLIP, settings.FLIP_VERTICAL)])


def crop_around(box: Sequence[float] | None, size: Sequence[int]) -> list[int]:
    """Return a square around the box with some of its surroundings, as far as the photo has room; or the photo."""
    limits = np.array(size[::-1])
    if box is None:
        return [0, 0, *limits.tolist()]
    corners = np.reshape(box, (2, 2)).clip(0, limits)
    sides = np.minimum(max(CROP_CONTEXT * np.ptp(corners, axis=0).max(), MIN_CROP), limits).astype(int)
    start = np.clip(corners.mean(0) - sides / 2, 0, limits - sides).astype(int)
    return [*start.tolist(), *(start + sides).tolist()]
