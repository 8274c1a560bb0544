"""Random changes to 8-bit RGB images that move nothing in them. All randomness is numpy's global generator."""

from typing import Any

import cv2
import numpy as np

GREY = np.array([[0.299, 0.587, 0.114]] * 3)
uniform = np.random.uniform


def chance(probability: float) -> bool:
    return bool(np.random.random() < probability)


def recolouring(settings: Any) -> np.ndarray:
    """A matrix of 3 by 4 that changes brightness, contrast, saturation and tint."""
    if not (strength := settings.COLOR):
        return np.eye(3, 4)
    brightness, contrast, saturation = 1 + uniform(-strength, strength, 3)
    tint = np.diag(1 + uniform(-strength, strength, 3) / 6)
    matrix = brightness * contrast * tint @ (saturation * np.eye(3) + (1 - saturation) * GREY)
    return np.hstack([matrix, np.full((3, 1), 128 * brightness * (1 - contrast))])


def apart(scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An image, and the mask that it carries as a fourth channel."""
    return cv2.cvtColor(scaled, cv2.COLOR_RGBA2RGB), cv2.extractChannel(scaled, 3)


def distort(image: np.ndarray, settings: Any) -> np.ndarray:
    """Colour, blur and compression."""
    if settings.COLOR:
        image = cv2.transform(image, recolouring(settings))
    if chance(settings.BLUR):
        image = cv2.GaussianBlur(image, (0, 0), uniform(0.3, 2.0))
    if chance(settings.JPEG):
        quality = [cv2.IMWRITE_JPEG_QUALITY, np.random.randint(30, 101)]
        decoded = cv2.imdecode(cv2.imencode(".jpg", image[..., ::-1], quality)[1], cv2.IMREAD_COLOR)
        image = cv2.cvtColor(np.asarray(decoded), cv2.COLOR_BGR2RGB)
    return image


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
