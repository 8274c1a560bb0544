"""Colour jitter, blur, JPEG compression, mixup and cutmix. All randomness is numpy's global generator."""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from easydict import EasyDict

from pipeline.imaging.images import LUMINANCE

if TYPE_CHECKING:
    from torch import Tensor

TO_GREY = np.array([LUMINANCE] * 3)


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
    """Return an 8-bit RGB image with random colour jitter, blur and JPEG compression."""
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
