"""Augmentation: colour jitter, blur, JPEG, mixup, cutmix, and the names that swap in a flip.

A sample's pixels are made on a canvas: at once with OpenCV, or later for a whole batch on any device. A dataset draws
the same parameters from numpy's global generator whichever it pastes on, so the two ways give the same sample.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from easydict import EasyDict

from pipeline.data.formats.shapes import IGNORE_INDEX
from pipeline.geometry import Tile, Warp
from pipeline.imaging.images import LUMINANCE, Preprocess

if TYPE_CHECKING:
    from torch import Tensor

TO_GREY = np.array([LUMINANCE] * 3)
MOSAIC_TILES = 4
SIDES = re.compile(r"(?i)left|right|(?<![a-z])[lr](?![a-z])|(?-i:^[LR](?=[A-Z]))")
SIDE_WORDS = re.compile(r"(?i)(?<![a-z])(left|right)|(?-i:Left|Right)")  # not those of `cleft` and `upright`
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def chance(probability: float) -> bool:
    return bool(np.random.random() < probability)


def random_colour_matrix(strength: float) -> np.ndarray:
    """Return a 3 by 4 matrix that jitters the brightness, contrast, saturation and tint of RGB pixels."""
    if not strength:
        return np.eye(3, 4)
    brightness, contrast, saturation = 1 + np.random.uniform(-strength, strength, 3)
    tint = np.diag(1 + np.random.uniform(-strength, strength, 3) / 6)
    matrix = brightness * contrast * tint @ (saturation * np.eye(3) + (1 - saturation) * TO_GREY)
    return np.hstack([matrix, np.full((3, 1), 128 * brightness * (1 - contrast))])


def distort_pixels(image: np.ndarray, augment: EasyDict) -> np.ndarray:
    if augment.COLOR:
        image = cv2.transform(image, random_colour_matrix(augment.COLOR))
    if chance(augment.BLUR):
        image = cv2.GaussianBlur(image, (0, 0), np.random.uniform(0.3, 2.0))
    if chance(augment.JPEG):
        quality = [cv2.IMWRITE_JPEG_QUALITY, np.random.randint(30, 101)]
        decoded = cv2.imdecode(cv2.imencode(".jpg", image[..., ::-1], quality)[1], cv2.IMREAD_COLOR)
        image = cv2.cvtColor(np.asarray(decoded), cv2.COLOR_BGR2RGB)
    return image


def mixup_or_cutmix(images: "Tensor", augment: EasyDict) -> float:
    """Mix each image of a batch with the one before it, in place, and return the share that is kept of it."""
    others = images.roll(1, 0)
    if augment.MIXUP and not (augment.CUTMIX and chance(0.5)):
        kept_share = float(np.random.beta(augment.MIXUP, augment.MIXUP))
        images.lerp_(others, 1 - kept_share)
        return kept_share
    size = np.array(images.shape[2:])
    height, width = (size * np.random.beta(augment.CUTMIX, augment.CUTMIX) ** 0.5).round().astype(int)
    top, left = np.random.randint(size - [height, width] + 1)
    images[..., top : top + height, left : left + width] = others[..., top : top + height, left : left + width]
    return float(1 - height * width / size.prod())


class DeviceImage(NamedTuple):
    """Stands for an image that lies on the device. `start` is its offset among the uploaded pixels."""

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


def flip_keypoint_indices(names: Sequence[str]) -> list[int]:
    """Return the index that each keypoint has after a flip, or [] if they name no side, or one that has no other."""
    lowered, flipped = [name.lower() for name in names], list(map(_flip_name, names))
    if flipped == lowered or sorted(flipped) != sorted(lowered):
        return []
    return list(map(lowered.index, flipped))


def flip_class_ids(names: Sequence[str]) -> list[int] | None:
    """Return the id that each class has after a flip, or None if a flip would make a class that isn't there."""
    lowered, class_ids = [name.lower() for name in names], []
    for class_id, name in enumerate(names):
        flipped = _flip_name(name)
        if flipped not in lowered and SIDE_WORDS.search(name):
            return None
        class_ids.append(lowered.index(flipped) if flipped in lowered and flipped != name.lower() else class_id)
    return class_ids


def _flip_name(name: str) -> str:
    return SIDES.sub(lambda side: OTHER_SIDE[side[0].lower()], name).lower()
