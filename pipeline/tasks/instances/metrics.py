"""The metrics of instances: COCO's AP for their masks, and the metrics of their boxes."""

from collections.abc import Sequence

import hotcoco
import numpy as np
from easydict import EasyDict

from pipeline.runtime.types import Rle
from pipeline.tasks.boxes import metrics as boxes
from pipeline.tasks.boxes.matching import Matching
from pipeline.tasks.metrics import scored_classes, unzip_rows
from pipeline.types import Metrics, Prediction, Row, Truth


def compute_metrics(rows: Sequence[Row], cfg: EasyDict) -> Metrics:
    classes = scored_classes(rows, cfg)
    evaluation = boxes.make_coco_eval("segm", *unzip_rows(rows), classes, _coco_annotation, coco_segmentation)
    return boxes.coco_ap(evaluation, "mask_AP", classes) | boxes.compute_metrics(rows, cfg)


def gt_mask(truth: Truth, index: int) -> Rle:
    """Return the mask of the labelled object at that index, in the form that answers have."""
    return {"size": list(truth.size), "counts": str(truth.details["masks"][index])}


def _fit(truth: Truth, prediction: Prediction, gt: np.ndarray, detections: np.ndarray) -> np.ndarray:
    (gt, gt_rows), (detections, det_rows) = (np.unique(rows, return_inverse=True) for rows in (gt, detections))
    true_masks = [dict(gt_mask(truth, index)) for index in gt]
    masks = [dict(prediction.per_object["masks"][index]) for index in detections]
    return np.asarray(hotcoco.mask.iou(masks, true_masks, [0] * len(gt)))[det_rows, gt_rows]


BY_MASK = Matching("the IoU of the masks", "bad mask", _fit)


def coco_segmentation(prediction: Prediction, index: int) -> dict[str, object]:
    """Return the field of a COCO result that holds the mask of the object at that index."""
    return {"segmentation": prediction.per_object["masks"][index]}


def _coco_annotation(truth: Truth, index: int) -> dict[str, object]:
    area = boxes.IGNORED_AREA if truth.detail("difficult")[index] else 1.0  # only the range of all areas is reported
    return {"segmentation": gt_mask(truth, index), "area": area}
