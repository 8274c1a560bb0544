"""The metrics of anomaly detection: AUROC of images and of pixels, the false alarm rate, and recall."""

from collections.abc import Sequence

import numpy as np
from easydict import EasyDict

from pipeline.types import Metrics, Row, Truth

HEAT_LEVELS = 256


def compute_metrics(rows: Sequence[Row], cfg: EasyDict) -> Metrics:
    """Return the metrics, with the recall of each type of defect. One that the data can't give is left out."""
    from sklearn.metrics import recall_score, roc_auc_score

    is_defective, scores, defect_types = image_columns(rows)
    is_flagged = np.array([row["prediction"].labels == ["defect"] for row in rows])
    metrics = {}
    if is_defective.any() and not is_defective.all():
        metrics["AUROC"] = roc_auc_score(is_defective, scores)
    outside, inside = sum((row["levels"] for row in rows if "levels" in row), np.zeros((2, HEAT_LEVELS)))
    if inside.any() and outside.any():  # the chance that a defect's pixel is hotter than another, with ties as half
        metrics["pixel_AUROC"] = inside @ (outside.cumsum() - outside / 2) / inside.sum() / outside.sum()
    if not all(row["prediction"].labels for row in rows):  # another program's scores, with no threshold
        return {name: float(value) for name, value in metrics.items()}
    if num_unusable := sum(bool(row["prediction"].per_image.get("unusable")) for row in rows):
        metrics["unusable"] = num_unusable / len(rows)
    if not is_defective.all():
        metrics["false_alarms"] = is_flagged[~is_defective].mean()
    if is_defective.any():
        metrics["recall"] = recall_score(is_defective, is_flagged)
    for name in np.unique(defect_types[is_defective]):
        metrics[f"{name}/recall"] = recall_score(is_defective & (defect_types == name), is_flagged)
    return {name: float(value) for name, value in metrics.items()}


def image_columns(rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return whether each image has a defect, its anomaly score, and its type of defect."""
    is_defective = np.array([row["truth"].labels == ["defect"] for row in rows])
    defect_types = np.array([str(row["truth"].details.get("kind", ["defect"])[0]) for row in rows])
    return is_defective, np.array([row["prediction"].per_image["anomaly"] for row in rows]), defect_types


def heat_histograms(heat: np.ndarray | None, truth: Truth) -> np.ndarray:
    """Count an image's pixels at each heat, outside defects and inside them. A defect with no mask counts nowhere."""
    if heat is None or (truth.mask is None and truth.labels != ["good"]):
        return np.zeros((2, HEAT_LEVELS), np.int64)
    offsets = 0 if truth.mask is None else (truth.mask > 0).astype(np.uint16) * HEAT_LEVELS
    return np.bincount((heat.astype(np.uint16) + offsets).ravel(), minlength=2 * HEAT_LEVELS).reshape(2, HEAT_LEVELS)
