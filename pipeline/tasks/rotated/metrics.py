"""The metrics of rotated boxes: COCO's AP by their rotated IoU, and the metrics of the upright boxes."""

from collections.abc import Sequence

import numpy as np
from easydict import EasyDict

from pipeline.geometry import rotated_iou
from pipeline.tasks.boxes import metrics as boxes
from pipeline.tasks.metrics import GRID, PrCurve, scored_classes, unzip_rows
from pipeline.types import Metrics, Prediction, Row, Truth

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
TP, FP, IGNORED = 1, 0, -1


def compute_metrics(rows: Sequence[Row], cfg: EasyDict) -> Metrics:
    return rotated_metrics(*unzip_rows(rows), scored_classes(rows, cfg)) | boxes.compute_metrics(rows, cfg)


def rotated_metrics(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]) -> Metrics:
    """Return the rotated AP. Unlike COCO's own, it counts every detection, since aerial images hold hundreds."""
    all_aps = {name: _class_aps(truths, predictions, name) for name in classes}
    class_aps = {name: aps for name, aps in all_aps.items() if aps is not None}
    mean = np.mean(list(class_aps.values()) or [np.zeros(len(IOU_THRESHOLDS))], 0)
    metrics = {"rotated_AP": mean.mean(), "rotated_AP50": mean[boxes.IOU_50], "rotated_AP75": mean[boxes.IOU_75]}
    metrics |= {f"{name}/rotated_AP": aps.mean() for name, aps in class_aps.items()}
    return {name: float(value) for name, value in metrics.items()}


def _class_aps(truths: Sequence[Truth], predictions: Sequence[Prediction], name: str) -> np.ndarray | None:
    """Return a class's AP at each IoU threshold, or None if it has no true box."""
    scores, outcomes, gt_count = [], [], 0
    for truth, prediction in zip(truths, predictions, strict=True):
        is_class_gt = np.array([label == name for label in truth.labels], bool)
        is_class_det = np.array([label == name for label in prediction.labels], bool)
        corners = np.reshape(prediction.per_object["corners"], (-1, 1, 4, 2))[is_class_det]
        is_ignored = truth.ignored[is_class_gt]
        outcomes.append(_match(rotated_iou(corners, truth.details["corners"][is_class_gt]), is_ignored))
        scores.append(prediction.scores[is_class_det])
        gt_count += int((~is_ignored).sum())
    if not gt_count:
        return None
    ranked = np.concatenate(outcomes)[np.argsort(-np.concatenate(scores), kind="stable")]
    curves = (PrCurve.from_ranking(column[column != IGNORED] == TP, gt_count) for column in ranked.T)
    return np.array([curve.precision_at(GRID).mean() for curve in curves])


def _match(iou: np.ndarray, is_ignored: np.ndarray) -> np.ndarray:
    """Return each detection's outcome at each threshold. Best first, each takes the free box that it overlaps most."""
    outcomes = np.full((len(iou), len(IOU_THRESHOLDS)), FP)
    is_taken = np.zeros((len(IOU_THRESHOLDS), len(is_ignored)), bool)
    for row in np.flatnonzero((iou >= IOU_THRESHOLDS[0]).any(1)):
        is_near = (iou[row] >= IOU_THRESHOLDS[:, None]) & ~is_taken
        best = np.where(is_near, iou[row] + ~is_ignored, -1).argmax(1)  # any counted box beats an ignored one
        thresholds = np.flatnonzero(is_near.any(1))
        outcomes[row, thresholds] = np.where(is_ignored[best[thresholds]], IGNORED, TP)
        is_taken[thresholds, best[thresholds]] = True
    return outcomes
