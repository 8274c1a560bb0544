"""The metrics of rotated boxes: COCO's AP by their rotated IoU, and the metrics of the upright boxes."""

from collections.abc import Sequence

import numpy as np
from easydict import EasyDict

from pipeline.geometry import rotated_iou
from pipeline.tasks.boxes import metrics as boxes
from pipeline.tasks.boxes.matching import Matcher, Matching
from pipeline.tasks.metrics import GRID, scored_classes, unzip_rows
from pipeline.types import Metrics, Prediction, Row, Truth

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


def _fit(truth: Truth, prediction: Prediction, gt: np.ndarray, detections: np.ndarray) -> np.ndarray:
    corners = np.reshape(prediction.per_object["corners"], (-1, 4, 2))
    return rotated_iou(corners[detections], truth.details["corners"][gt])


BY_ROTATED_BOX = Matching("the IoU of the rotated boxes", "bad angle or size", _fit)


def compute_metrics(rows: Sequence[Row], cfg: EasyDict) -> Metrics:
    return rotated_metrics(*unzip_rows(rows), scored_classes(rows, cfg)) | boxes.compute_metrics(rows, cfg)


def rotated_metrics(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]) -> Metrics:
    """Return the rotated AP. Unlike COCO's own, it counts every detection, since aerial images hold hundreds."""
    matcher = Matcher(truths, predictions, classes, BY_ROTATED_BOX)
    curves = [matcher.match(iou).pr_curves() for iou in IOU_THRESHOLDS]
    class_aps = {classes[label]: [at_iou[label].precision_at(GRID).mean() for at_iou in curves] for label in curves[0]}
    mean = np.mean(list(class_aps.values()) or [[0.0] * len(IOU_THRESHOLDS)], 0)
    metrics = {"rotated_AP": mean.mean(), "rotated_AP50": mean[boxes.IOU_50], "rotated_AP75": mean[boxes.IOU_75]}
    metrics |= {f"{name}/rotated_AP": np.mean(aps) for name, aps in class_aps.items()}
    return {name: float(value) for name, value in metrics.items()}
