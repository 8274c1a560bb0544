"""Finding which photos are copies of known ones, even if resized, compressed again, made brighter or cropped."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.imaging.gallery import Gallery
from pipeline.types import ImageSource, Size

CANDIDATES = 3  # of the known photos that look most like it
MAX_ALIGNED = 2000  # photos that are tried as crops, the likeliest first. That bounds the time
MIN_CORRELATION = 0.5  # of two thumbnails, for the photos to be read again and compared


def find_copies(source: Callable[[int], ImageSource], sizes: Sequence[Size], known_count: int) -> np.ndarray:
    """Return whether each of the photos after the first `known_count` is a copy of one of those."""
    from sklearn.neighbors import NearestNeighbors

    gallery, photos = Gallery(source, sizes), np.arange(known_count, len(sizes))
    search = NearestNeighbors(n_neighbors=min(CANDIDATES, known_count)).fit(gallery.embeddings[:known_count])
    distances, candidates = search.kneighbors(gallery.embeddings[photos])
    may_be_cropped = np.argsort(np.argsort(distances[:, 0])) < MAX_ALIGNED
    is_copy = np.zeros(len(photos), bool)
    for known in candidates.T:
        is_near = (gallery.correlations(photos, known) >= MIN_CORRELATION) | (
            gallery.pixel_distances(photos, known) == 0
        )
        for row in np.flatnonzero(~is_copy & gallery.is_readable[known]).tolist():
            pair = int(photos[row]), int(known[row])
            is_copy[row] = (is_near[row] and gallery.is_copy(*pair)) or (
                may_be_cropped[row] and gallery.is_copy(*pair, cropped=True)
            )
    return is_copy
