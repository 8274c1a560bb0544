"""The metrics of masks: mIoU and pixel accuracy, from the pixel counts that each image adds to one confusion matrix."""

from collections.abc import Sequence

import numpy as np
from easydict import EasyDict

from pipeline.tasks.metrics import scored_classes
from pipeline.types import Metrics, Row


def compute_metrics(rows: Sequence[Row], cfg: EasyDict) -> Metrics:
    """Return the mIoU, the pixel accuracy and each class's IoU. A class that is neither true nor predicted has none."""
    classes = scored_classes(rows, cfg)
    matrix = confusion_matrix(rows, len(classes))
    intersection = np.diag(matrix)
    union = matrix.sum(1) + matrix.sum(0)[:-1] - intersection
    ious = {f"{classes[index]}/IoU": float(intersection[index] / union[index]) for index in np.flatnonzero(union)}
    accuracy = intersection.sum() / max(matrix.sum(), 1)
    return {"mIoU": sum(ious.values()) / max(len(ious), 1), "pixel_accuracy": accuracy, **ious}


def count_pixels(gt_mask: np.ndarray, mask: np.ndarray, class_count: int) -> np.ndarray:
    """Return an image's rows of true class, predicted class and pixel count. Ignored pixels are left out."""
    pairs = (gt_mask.astype(np.uint16) << 8 | mask).ravel()  # a byte for each side
    counts = np.bincount(pairs)[: class_count << 8]
    present = np.flatnonzero(counts)
    return np.column_stack([present >> 8, present & 255, counts[present]])


def confusion_matrix(rows: Sequence[Row], class_count: int) -> np.ndarray:
    """Return the pixel counts with a row for each true class. The last column is for values that are no class."""
    matrix = np.zeros((class_count, class_count + 1), np.int64)
    for row in rows:
        gt, predicted, counts = row["confusion"].T
        np.add.at(matrix, (gt, np.minimum(predicted, class_count)), counts)
    return matrix
