"""Finding near-duplicates: the same picture, even if it was resized, compressed again or made a little brighter."""

from collections.abc import Iterable

import cv2
import numpy as np

from pipeline.imaging.images import load_pixels
from pipeline.types import ImageSource

SIDE = 24  # of a thumbnail
# In grey levels. The second limit keeps two frames of a fixed camera apart where an object has come or gone.
MAX_MEAN_DIFFERENCE, MAX_PIXEL_DIFFERENCE = 4, 24


def _thumbnail(image: np.ndarray) -> np.ndarray:
    small = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    return (small - small.mean()).ravel().astype(np.float16)


def make_thumbnails(sources: Iterable[ImageSource]) -> np.ndarray:
    """Return a row for each image, which is all that is compared of it."""
    return np.reshape([_thumbnail(load_pixels(source)) for source in sources], (-1, 3 * SIDE * SIDE))


def find_near_duplicates(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """Return, for each query thumbnail, the index of its near-duplicate in the gallery, or -1."""
    from sklearn.metrics import pairwise_distances_argmin

    if not (len(queries) and len(gallery)):
        return np.full(len(queries), -1)
    nearest = pairwise_distances_argmin(queries.astype(np.float32), gallery.astype(np.float32))
    differences = np.abs(queries.astype(np.float32) - gallery[nearest])
    is_duplicate = (differences.mean(-1) <= MAX_MEAN_DIFFERENCE) & (differences.max(-1) <= MAX_PIXEL_DIFFERENCE)
    return np.where(is_duplicate, nearest, -1)
