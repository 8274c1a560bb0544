"""Random changes to 8-bit RGB images, and to the boxes on them. All randomness is numpy's global generator."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from pipeline import Preprocess

IGNORED = -2  # the label of a region that is neither object nor background
LEAST_VISIBLE = 0.3  # a box cut to less of itself is no longer an object to learn
GREY = np.array([[0.299, 0.587, 0.114]] * 3)
uniform = np.random.uniform

Scene = tuple[np.ndarray, np.ndarray]  # an image, and rows of label, x1, y1, x2, y2


def chance(probability: float) -> bool:
    return bool(np.random.random() < probability)


def distort(image: np.ndarray, settings: Any) -> np.ndarray:
    """Changes that move nothing: colour, blur and compression."""
    if strength := settings.COLOR:
        brightness, contrast, saturation = 1 + uniform(-strength, strength, 3)
        tint = np.diag(1 + uniform(-strength, strength, 3) / 6)
        matrix = brightness * contrast * tint @ (saturation * np.eye(3) + (1 - saturation) * GREY)
        image = cv2.transform(image, np.hstack([matrix, np.full((3, 1), 128 * brightness * (1 - contrast))]))
    if chance(settings.BLUR):
        image = cv2.GaussianBlur(image, (0, 0), uniform(0.3, 2.0))
    if chance(settings.JPEG):
        quality = [cv2.IMWRITE_JPEG_QUALITY, np.random.randint(30, 101)]
        decoded = cv2.imdecode(cv2.imencode(".jpg", image[..., ::-1], quality)[1], cv2.IMREAD_COLOR)
        image = cv2.cvtColor(np.asarray(decoded), cv2.COLOR_BGR2RGB)
    return image


def flips(settings: Any) -> np.ndarray:
    """A factor for x and for y: -1 to flip, else 1."""
    return np.array([-1.0 if chance(p) else 1.0 for p in (settings.FLIP, settings.FLIP_VERTICAL)])


def warp(image: np.ndarray, scale: np.ndarray, shift: np.ndarray, size: np.ndarray, pad: int) -> np.ndarray:
    """Move the point p to p * scale + shift, in a picture of that size. All three are (x, y)."""
    # OpenCV counts from the centre of the first pixel, and boxes from its corner.
    matrix = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])
    return cv2.warpAffine(image, matrix, (int(size[0]), int(size[1])), borderValue=(pad,) * 3)


def random_crop(image: np.ndarray, preprocess: Preprocess, settings: Any) -> np.ndarray:
    """A part of the image, a little stretched and perhaps flipped, at the input size."""
    source, size = np.array(image.shape[1::-1]), np.array(preprocess.size[::-1])
    stretch = settings.MIN_AREA ** uniform(-0.2, 0.2)
    part = np.minimum(
        size * uniform(settings.MIN_AREA, 1) ** 0.5 * (source / size).min() * [stretch, 1 / stretch], source
    )
    centre = part / 2 + uniform(0, 1, 2) * (source - part) + (uniform(-1, 1, 2) * settings.SHIFT * part).round()
    scale = size / part * flips(settings)
    return warp(image, scale, size / 2 - centre * scale, size, preprocess.pad)


def random_view(scene: Scene, size: np.ndarray, pad: int, settings: Any) -> Scene:
    """Zoom, flip and move a scene into a window of size (x, y), which may be a mosaic's tile."""
    image, targets = scene
    source = np.array(image.shape[1::-1])
    zoom = (1 + settings.SCALE) ** uniform(-1, 1)
    room = np.abs(source * zoom - size) / 2 + settings.SHIFT * size
    scale = zoom * flips(settings)
    shift = size / 2 + uniform(-1, 1, 2) * room - source / 2 * scale
    corners = np.sort(targets[:, 1:].reshape(-1, 2, 2) * scale + shift, axis=1)
    visible = corners.clip(0, size)
    sides, full = visible[:, 1] - visible[:, 0], corners[:, 1] - corners[:, 0]
    labels = np.where(sides.prod(1) >= LEAST_VISIBLE * full.prod(1), targets[:, 0], IGNORED)
    moved = np.column_stack([labels, visible.reshape(-1, 4)])[(sides >= 1).all(1)]
    return warp(image, scale, shift, size, pad), moved


def mosaic(first: Scene, another: Callable[[], Scene], size: np.ndarray, pad: int, settings: Any) -> Scene:
    """Four scenes around a random point."""
    x, y = (size * uniform(0.25, 0.75, 2)).astype(int).clip(1)
    canvas, found = np.empty((size[1], size[0], 3), np.uint8), []
    tiles = [(0, 0, x, y), (x, 0, size[0], y), (0, y, x, size[1]), (x, y, size[0], size[1])]
    for number, (x1, y1, x2, y2) in enumerate(tiles):
        scene = another() if number else first
        canvas[y1:y2, x1:x2], targets = random_view(scene, np.array([x2 - x1, y2 - y1]), pad, settings)
        found.append(targets + np.array([0, x1, y1, x1, y1]))
    return canvas, np.concatenate(found)


def mix(batch: Any, settings: Any) -> float:
    """Blend each image of a batch with the one before it, in place. Returns the share that stays its own."""
    others = batch.roll(1, 0)
    if settings.MIXUP and not (settings.CUTMIX and chance(0.5)):
        own = float(np.random.beta(settings.MIXUP, settings.MIXUP))
        batch.lerp_(others, 1 - own)
        return own
    size = np.array(batch.shape[2:])
    height, width = (size * np.random.beta(settings.CUTMIX, settings.CUTMIX) ** 0.5).round().astype(int)
    top, left = np.random.randint(size - [height, width] + 1)
    batch[..., top : top + height, left : left + width] = others[..., top : top + height, left : left + width]
    return float(1 - height * width / size.prod())
