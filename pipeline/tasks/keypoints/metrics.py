"""The metrics of keypoints: COCO's AP by OKS, and the metrics of their boxes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from easydict import EasyDict

from pipeline.errors import UsageError
from pipeline.geometry import box_area, box_iou
from pipeline.tasks.boxes import metrics as boxes
from pipeline.tasks.boxes.matching import Matching
from pipeline.tasks.metrics import scored_classes, unzip_rows
from pipeline.types import Metrics, Prediction, Row, Truth

COCO_SIGMAS = (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89)  # in thousandths


def compute_metrics(rows: Sequence[Row], cfg: EasyDict) -> Metrics:
    metrics = keypoint_metrics(*unzip_rows(rows), scored_classes(rows, cfg), cfg.MODEL.get("SIGMAS", ()))
    return metrics | boxes.compute_metrics(rows, cfg)


def keypoint_metrics(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str], sigmas: Sequence[float] = ()
) -> Metrics:
    """Return the keypoint AP. An object with no labelled point is ignored."""
    evaluation = boxes.make_coco_eval("keypoints", truths, predictions, classes, _coco_annotation, coco_keypoints)
    if evaluation is not None:
        evaluation.params.kpt_oks_sigmas = oks_sigmas(truths[0].details["keypoints"].shape[1], sigmas)
    return boxes.coco_ap(evaluation, "keypoint_AP", classes)


def oks_sigmas(count: int, given: Sequence[float] = ()) -> list[float]:
    """Return OKS's tolerance for each of that many points: the given ones, COCO's for 17 points, or else 1 / count."""
    if given and len(given) != count:
        raise UsageError(f"MODEL.SIGMAS has {len(given)} values, but there are {count} keypoints")
    if given:
        return list(given)
    return [sigma / 1000 for sigma in COCO_SIGMAS] if count == len(COCO_SIGMAS) else [1 / count] * count


def match_by_pose(cfg: EasyDict) -> Matching:
    return Matching(
        "the OKS of the points", "bad pose", partial(_oks, cfg.MODEL.get("SIGMAS", ())), _has_nothing_to_find
    )


def _has_nothing_to_find(truth: Truth) -> np.ndarray:
    return truth.ignored | ~(truth.details["keypoints"][..., 2] > 0).any(1)


def _oks(
    sigmas: Sequence[float], truth: Truth, prediction: Prediction, gt: np.ndarray, detections: np.ndarray
) -> np.ndarray:
    """Return COCO's object keypoint similarity of each pair or, where no point is labelled, the IoU of the boxes."""
    assert prediction.keypoints is not None and prediction.boxes is not None
    points = truth.details["keypoints"][gt]
    is_labelled = points[..., 2] > 0
    squared_distances = np.square(prediction.keypoints[detections, :, :2] - points[..., :2]).sum(2)
    variances = np.square(2 * np.array(oks_sigmas(points.shape[1], sigmas))) * _areas(truth)[gt, None]
    oks = (np.exp(-squared_distances / (2 * variances + 1e-12)) * is_labelled).sum(1) / is_labelled.sum(1).clip(1)
    return np.where(is_labelled.any(1), oks, box_iou(truth.boxes[gt], prediction.boxes[detections]))


def _areas(truth: Truth) -> np.ndarray:
    return np.where(truth.detail("area") > 0, truth.detail("area"), box_area(truth.boxes))


def coco_keypoints(prediction: Prediction, index: int) -> dict[str, object]:
    """Return the field of a COCO result that holds the points of the object at that index."""
    return {} if prediction.keypoints is None else {"keypoints": prediction.keypoints[index].ravel().tolist()}


def _coco_annotation(truth: Truth, index: int) -> dict[str, object]:
    points, area = truth.details["keypoints"][index], _areas(truth)[index]
    return {"area": float(area), "keypoints": points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}
