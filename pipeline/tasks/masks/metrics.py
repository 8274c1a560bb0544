"""Metrics for segmentation, from the counts of pixels that each image adds to one confusion matrix."""

from collections.abc import Iterable, Sequence

import numpy as np


def confusion_matrix(images: Iterable[np.ndarray], classes: int) -> np.ndarray:
    """Rows are true classes. The last column is for answers that are no class."""
    matrix = np.zeros((classes, classes + 1), np.int64)
    for true, said, counts in (image.T for image in images):
        np.add.at(matrix, (true, np.minimum(said, classes)), counts)
    return matrix


def mask_metrics(images: Iterable[np.ndarray], classes: Sequence[str]) -> dict[str, float]:
    """An image is rows of true class, said class and count. An absent class that is never said has no IoU."""
    matrix = confusion_matrix(images, len(classes))
    right = np.diag(matrix)
    either = matrix.sum(1) + matrix.sum(0)[:-1] - right
    ious = {f"{classes[n]}/IoU": float(right[n] / either[n]) for n in np.flatnonzero(either).tolist()}
    overall = {"mIoU": sum(ious.values()) / max(len(ious), 1), "pixel_accuracy": right.sum() / max(matrix.sum(), 1)}
    return overall | ious
