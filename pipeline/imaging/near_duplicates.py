"""Finding near-duplicates: the same picture, even if it was resized, compressed again or made a little brighter."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from pipeline.imaging.images import read_image

SIDE = 24  # of a thumbnail
# In grey levels. The second limit keeps two frames of a fixed camera apart where an object has come or gone.
MOST_ON_AVERAGE, MOST_ANYWHERE = 4, 24


def pixels_of(source: Any) -> np.ndarray:
    """From what a dataset's `source` gives: a path, a file's bytes or RGB pixels."""
    return source if isinstance(source, np.ndarray) else read_image(source)


def thumbnail(image: np.ndarray) -> np.ndarray:
    """All that is compared of an RGB image, as one row."""
    small = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    return (small - small.mean()).ravel().astype(np.float16)


def thumbnails(sources: Iterable[Any]) -> np.ndarray:
    return np.reshape([thumbnail(pixels_of(source)) for source in sources], (-1, 3 * SIDE * SIDE))


def are_twins(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For thumbnails, pair by pair."""
    differences = np.abs(one.astype(np.float32) - other)
    return (differences.mean(-1) <= MOST_ON_AVERAGE) & (differences.max(-1) <= MOST_ANYWHERE)


def twins_among(wanted: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each wanted thumbnail, the place of its near-duplicate among the others, or -1."""
    from sklearn.metrics import pairwise_distances_argmin

    if not (len(wanted) and len(others)):
        return np.full(len(wanted), -1)
    nearest = pairwise_distances_argmin(wanted.astype(np.float32), others.astype(np.float32))
    return np.where(are_twins(wanted, others[nearest]), nearest, -1)
