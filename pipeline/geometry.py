"""Resizing, flipping and mosaics, as one mapping that images, boxes, points and masks all follow.

Sizes are (height, width), and points are x, y. All randomness is numpy's global generator, which the engine seeds for
each sample. `settings` is the PIPELINE.AUGMENT section.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from pipeline.runtime.image import resize
from pipeline.runtime.overlap import box_area, box_iou, rotated_iou

__all__ = ["Tile", "Warp", "box_area", "box_iou", "mosaic_tiles", "random_crop", "random_view", "resize", "rotated_iou"]


@dataclass(frozen=True)
class Warp:
    """Moves the point p to p * scale + shift, in a picture of that size. A negative scale flips.

    With a `turn`, in radians clockwise, the scaled point is turned about the origin before it is shifted.
    """

    scale: np.ndarray
    shift: np.ndarray
    size: Sequence[int]
    turn: float = 0.0

    def turned(self, radians: float) -> "Warp":
        """This one, and then a turn about the picture's centre."""
        centre = _sides(self.size) / 2
        return Warp(self.scale, _turn(self.shift - centre, radians) + centre, self.size, self.turn + radians)

    def points(self, points: np.ndarray) -> np.ndarray:
        """Any array of x, y pairs, moved. They may leave the picture."""
        return (_turn(np.reshape(points, (-1, 2)) * self.scale, self.turn) + self.shift).reshape(np.shape(points))

    def points_back(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `points`."""
        return (_turn(np.reshape(points, (-1, 2)) - self.shift, -self.turn) / self.scale).reshape(np.shape(points))

    def boxes(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The boxes, moved and cut to the picture, and the share of each that is still in it."""
        four = np.reshape(boxes, (-1, 4))[:, [0, 1, 2, 1, 2, 3, 0, 3]]
        corners = np.sort(self.points(four).reshape(-1, 4, 2), axis=1)[:, [0, 3]]
        visible = corners.clip(0, self.size[::-1])
        area_seen, area = ((pairs[:, 1] - pairs[:, 0]).prod(1) for pairs in (visible, corners))
        return visible.reshape(-1, 4), area_seen / np.maximum(area, 1e-12)

    def image(self, pixels: np.ndarray, pad: int) -> np.ndarray:
        return self._resample(pixels, pad, cv2.INTER_LINEAR)

    def mask(self, classes: np.ndarray, pad: int) -> np.ndarray:
        """An image of class numbers, which are never blended."""
        return self._resample(classes, pad, cv2.INTER_NEAREST)

    def _resample(self, pixels: np.ndarray, pad: int, interpolation: int) -> np.ndarray:
        # OpenCV counts from the centre of the first pixel, and points from its corner.
        linear = _turn(np.diag(self.scale), self.turn).T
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
        """To index the larger picture with."""
        return slice(self.y1, self.y2), slice(self.x1, self.x2)

    def points(self, points: np.ndarray) -> np.ndarray:
        """Any array of x, y pairs, from the tile's own pixels to the larger picture's."""
        return (np.reshape(points, (-1, 2)) + [self.x1, self.y1]).reshape(np.shape(points))


def mosaic_tiles(size: Sequence[int]) -> list[Tile]:
    """Four tiles that meet at a random point, and fill a picture of that size."""
    height, width = size
    x, y = (np.array([width, height]) * np.random.uniform(0.25, 0.75, 2)).astype(int).clip(1).tolist()
    return [Tile(0, 0, x, y), Tile(x, 0, width, y), Tile(0, y, x, height), Tile(x, y, width, height)]


def random_view(source: Sequence[int], size: Sequence[int], settings: Any) -> Warp:
    """Zoom, flip and move an image of the size `source` into a window of `size`, which may be a mosaic's tile."""
    image, window = _sides(source), _sides(size)
    zoom = (1 + settings.SCALE) ** np.random.uniform(-1, 1)
    room = np.abs(image * zoom - window) / 2 + settings.SHIFT * window
    scale = zoom * _flips(settings)
    return Warp(scale, window / 2 + np.random.uniform(-1, 1, 2) * room - image / 2 * scale, size)


def random_crop(source: Sequence[int], size: Sequence[int], settings: Any) -> Warp:
    """A part of an image of the size `source`, a little stretched and perhaps flipped, at `size`."""
    image, window = _sides(source), _sides(size)
    stretch = settings.MIN_AREA ** np.random.uniform(-0.2, 0.2)
    side_share = np.random.uniform(settings.MIN_AREA, 1) ** 0.5
    part = np.minimum(window * side_share * (image / window).min() * [stretch, 1 / stretch], image)
    centre = part / 2 + np.random.uniform(0, 1, 2) * (image - part)
    centre += (np.random.uniform(-1, 1, 2) * settings.SHIFT * part).round()
    scale = window / part * _flips(settings)
    return Warp(scale, window / 2 - centre * scale, size)


def _turn(points: np.ndarray, radians: float) -> np.ndarray:
    if not radians:
        return points
    cos, sin = np.cos(radians), np.sin(radians)
    return points @ np.array([[cos, sin], [-sin, cos]])


def _sides(size: Sequence[int]) -> np.ndarray:
    return np.array([size[1], size[0]])


def _flips(settings: Any) -> np.ndarray:
    """A factor for x and for y: -1 to flip, else 1."""
    return np.array([-1.0 if np.random.random() < p else 1.0 for p in (settings.FLIP, settings.FLIP_VERTICAL)])
