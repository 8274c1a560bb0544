"""Cheap global descriptors of photos, and each photo's nearest neighbours by them."""

from collections.abc import Iterator

import cv2
import numpy as np

SIDE = 48  # of the thumbnails that are described
CELLS, ORIENTATIONS = 4, 8  # of the histograms of gradients. The second is a power of 2, for a quick remainder
DIMENSIONS = 48
MAX_FITTED = 4000  # descriptors that the principal axes are taken from
MAX_BLOCK = 4000  # photos that are all compared with each other

# Gradients by cell, gradients by horizontal band (which a pan leaves alone), contrast by grey level, and colours.
BIN_COUNTS = (CELLS * CELLS * ORIENTATIONS, CELLS * 2 * ORIENTATIONS, 16 * 8, 5**3)


_ROWS, _COLUMNS = np.indices((SIDE, SIDE)) * CELLS // SIDE
_CELL_BINS, _BAND_BINS = (_ROWS * CELLS + _COLUMNS) * ORIENTATIONS, _ROWS * 2 * ORIENTATIONS


def describe(thumbnails: np.ndarray) -> np.ndarray:
    """Return four histograms of each RGB thumbnail, end to end. Each is a unit vector of square roots."""
    count = len(thumbnails)
    grey = cv2.cvtColor(thumbnails.reshape(-1, SIDE, 3), cv2.COLOR_RGB2GRAY)  # as one tall picture, which is quicker
    dx, dy = (cv2.Sobel(grey, cv2.CV_32F, *order, ksize=1) for order in ((1, 0), (0, 1)))
    dy[::SIDE] = dy[SIDE - 1 :: SIDE] = 0  # where two thumbnails meet
    magnitude, angle = (part.reshape(count, SIDE, SIDE) for part in cv2.cartToPolar(dx, dy))
    direction = (angle * np.float32(ORIENTATIONS / np.pi) + np.float32(0.5)).astype(np.uint8)
    contrast = np.minimum(np.log2(magnitude / 2 + 1).astype(np.uint8), 7)
    levels = thumbnails // 52
    histograms = (
        (_CELL_BINS + ((direction + 1) // 2 & (ORIENTATIONS - 1)), magnitude.ravel()),
        (_BAND_BINS + (direction & (2 * ORIENTATIONS - 1)), magnitude.ravel()),
        (grey.reshape(contrast.shape) // 16 * 8 + contrast, None),
        (levels[..., 0] * 25 + levels[..., 1] * 5 + levels[..., 2], None),
    )
    parts = []
    for (bins, weights), size in zip(histograms, BIN_COUNTS, strict=True):
        offsets = size * np.arange(count)[:, None, None]
        counts = np.bincount((bins + offsets).ravel(), weights, count * size).reshape(count, size)
        parts.append(np.sqrt(counts / counts.sum(1, keepdims=True).clip(1)))
    return np.hstack(parts).astype(np.float16)


def embed(descriptors: np.ndarray) -> np.ndarray:
    """Project descriptors on their principal axes, after giving each histogram the same say."""
    sample = descriptors[:: len(descriptors) // MAX_FITTED + 1].astype(np.float32)
    mean = sample.mean(0)
    variances = np.add.reduceat(sample.var(0), np.cumsum([0, *BIN_COUNTS[:-1]]))
    weights = np.repeat(1 / np.sqrt(variances + 1e-4), BIN_COUNTS).astype(np.float32)
    centred = (sample - mean) * weights
    axes = np.linalg.eigh(centred.T @ centred)[1][:, : -DIMENSIONS - 1 : -1] * weights[:, None]
    parts = np.array_split(descriptors, len(descriptors) // MAX_FITTED + 1)
    return np.concatenate([(part - mean) @ axes for part in parts])


def nearest_neighbours(embeddings: np.ndarray, count: int) -> np.ndarray:
    """Return that many other rows for each row, nearest first. Past MAX_BLOCK rows the search is approximate."""
    from sklearn.neighbors import NearestNeighbors

    count = max(min(count, len(embeddings) - 1), 0)
    neighbours = np.empty((len(embeddings), count), int)
    for rows in _blocks(embeddings, np.arange(len(embeddings))) if count else ():
        search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(embeddings[rows])
        neighbours[rows] = rows[search.kneighbors(return_distance=False)]
    return neighbours


def _blocks(embeddings: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the rows along their widest axis, as a k-d tree does, until they are few enough."""
    if len(rows) <= MAX_BLOCK:
        yield rows
        return
    widest = embeddings[rows].var(0).argmax()
    for half in np.array_split(rows[np.argsort(embeddings[rows, widest], kind="stable")], 2):
        yield from _blocks(embeddings, half)
