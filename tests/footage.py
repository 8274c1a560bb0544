"""Photos that are related, and photos that only seem so."""

import cv2
import numpy as np


def landscape(seed, size=(120, 640)):
    """A wide scene with detail at several scales."""
    random = np.random.default_rng(seed)
    layers = (random.integers(0, 255, (size[0] // step + 2, size[1] // step + 2, 3), np.uint8) for step in (40, 12, 5))
    return np.mean([cv2.resize(layer, size[::-1], interpolation=cv2.INTER_CUBIC) for layer in layers], 0).astype("u1")


def pan(seed, count, step=20):
    """The frames of a camera that moves along a scene of its own."""
    scene = landscape(seed, (120, 160 + count * step))
    return [np.ascontiguousarray(scene[:, frame * step : frame * step + 160]) for frame in range(count)]


def unrelated(count, seed=0):
    return [landscape(1000 * seed + 500 + number, (60, 80)) for number in range(count)]


def fixed_camera(count, seed=0):
    """Frames that differ only in three small objects."""
    random, frames = np.random.default_rng(seed), [landscape(7, (120, 160)) for _ in range(count)]
    for frame in frames:
        for x, y in random.integers(0, [150, 110], (3, 2)):
            frame[y : y + 8, x : x + 8] = 255
    return frames


def shots(part, count):
    """Photos of one part, which looks much like every other part."""
    pixels = 0.8 * landscape(0, (64, 64)) + 0.2 * landscape(part + 1, (64, 64))
    noise = np.random.default_rng(part).normal(0, 1, (count, *pixels.shape))
    return list((pixels + noise).clip(0, 255).astype(np.uint8))
