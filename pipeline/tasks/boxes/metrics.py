"""The metrics of boxes: COCO's AP and AR, and PASCAL VOC's AP. KITTI's are in kitti.py, and tracking's in mot.py."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import hotcoco
import numpy as np
from easydict import EasyDict

from pipeline.geometry import box_area
from pipeline.tasks.boxes.kitti import kitti_metrics
from pipeline.tasks.boxes.matching import BY_BOX, MIN_FIT, UNPAIRED, FlatBoxes, Matcher, Matches, flat_detail
from pipeline.tasks.metrics import scored_classes, unzip_rows
from pipeline.types import Metrics, Prediction, Row, Truth

IGNORED_AREA = 1e11  # COCO ignores an object whose area is outside the range in hand, and this is outside all
ALL_AREAS = 0  # on the axis of area ranges, in COCO's tables
AREA_RANGES = {"small": 1, "medium": 2, "large": 3}
IOU_50, IOU_75 = 0, 5  # on the axis of IoU thresholds


def compute_metrics(rows: Sequence[Row], cfg: EasyDict) -> Metrics:
    """Return COCO's metrics, and those that TEST.METRICS adds."""
    truths, predictions = unzip_rows(rows)
    classes = scored_classes(rows, cfg)
    metrics = coco_metrics(truths, predictions, classes)
    if "voc" in cfg.PIPELINE.TEST.METRICS:
        metrics |= voc_metrics(truths, predictions, classes)
    if "kitti" in cfg.PIPELINE.TEST.METRICS:
        metrics |= kitti_metrics(truths, predictions)
    return metrics


def coco_metrics(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]) -> Metrics:
    """Return COCO's 12 metrics, and each class's AP and AP50. One with no ground truth to measure is left out."""
    gt, detections = FlatBoxes.of(truths, classes), FlatBoxes.of(predictions, classes)
    stated_areas = flat_detail(truths, "area")
    areas = np.where(stated_areas > 0, stated_areas, box_area(gt.xyxy))
    areas[flat_detail(truths, "difficult") > 0] = IGNORED_AREA
    image_ids, is_known = _ranked_image_ids(truths), gt.label >= 0
    coco = hotcoco.COCO.from_arrays(
        [{"id": index + 1, "width": 1, "height": 1} for index in range(len(truths))],
        [{"id": index + 1, "name": name} for index, name in enumerate(classes)],
        image_ids[gt.image[is_known]],
        gt.label[is_known] + 1,
        _to_xywh(gt.xyxy[is_known]),
        area=areas[is_known],
        iscrowd=flat_detail(truths, "crowd")[is_known] > 0,
    )
    scores = np.concatenate([prediction.scores for prediction in predictions])
    results = np.column_stack([image_ids[detections.image], _to_xywh(detections.xyxy), scores, detections.label + 1])
    precision, recall = _run(hotcoco.COCOeval(coco, coco.load_res(results[detections.label >= 0]), "bbox"))

    overall = precision[..., ALL_AREAS]
    tables = {"AP": overall, "AP50": overall[IOU_50], "AP75": overall[IOU_75]}
    tables |= {f"AP_{name}": precision[..., area] for name, area in AREA_RANGES.items()}
    tables |= {f"AR{limit}": recall[..., ALL_AREAS, index] for index, limit in enumerate((1, 10, 100))}
    tables |= {f"AR_{name}": recall[..., area, -1] for name, area in AREA_RANGES.items()}
    for index, name in enumerate(classes):
        tables |= {f"{name}/AP": overall[..., index], f"{name}/AP50": overall[IOU_50, :, index]}
    return {"AP": 0.0, "AP50": 0.0} | _means(tables)


def voc_metrics(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]) -> Metrics:
    """Return PASCAL VOC's AP at an IoU of 0.5: over all points, and over the 11 points of 2007."""
    curves = _match_as_voc(truths, predictions, classes).pr_curves()
    if not curves:
        return {}
    per_class = {
        f"{classes[label]}/VOC_AP": float(np.diff(curve.recall, prepend=0) @ curve.precision)
        for label, curve in curves.items()
    }
    eleven_points = [curve.precision_at(np.arange(11) / 10).mean() for curve in curves.values()]
    return {"VOC_AP": float(np.mean(list(per_class.values()))), "VOC_AP07": float(np.mean(eleven_points)), **per_class}


def _match_as_voc(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]) -> Matches:
    """Each detection claims the true box of its class that it overlaps most, and the best-scoring claim wins."""
    pad = np.array([0, 0, 1, 1])  # VOC's kit counts both end pixels of a side
    matcher = Matcher(
        [replace(truth, boxes=truth.boxes + pad) for truth in truths],
        [replace(prediction, boxes=np.asarray(prediction.boxes) + pad) for prediction in predictions],
        classes,
        BY_BOX,
    )
    gt, detections, (gt_rows, det_rows, iou, _) = matcher.gt, matcher.detections, matcher.pairs
    claims = np.lexsort((-iou, det_rows))
    claims = claims[(iou[claims] >= MIN_FIT) & (gt.label[gt_rows[claims]] == detections.label[det_rows[claims]])]
    claims = claims[np.unique(det_rows[claims], return_index=True)[1]]  # each detection's best overlap
    claims = claims[np.argsort(-matcher.scores[det_rows[claims]], kind="stable")]
    is_counted = matcher.is_counted[gt_rows[claims]]
    winners = claims[is_counted][np.unique(gt_rows[claims[is_counted]], return_index=True)[1]]
    gt_of = np.full(len(matcher.scores), UNPAIRED)
    gt_of[det_rows[winners]] = gt_rows[winners]
    is_fp = (gt_of == UNPAIRED) & ~matcher.is_in_crowd & (detections.label >= 0)
    is_fp[det_rows[claims[~is_counted]]] = False
    return Matches(gt, detections, matcher.scores, matcher.is_counted, matcher.pairs, gt_of, is_fp)


def make_coco_eval(
    iou_type: Literal["segm", "keypoints"],
    truths: Sequence[Truth],
    predictions: Sequence[Prediction],
    classes: Sequence[str],
    gt_fields: Callable[[Truth, int], Mapping[str, object]],
    result_fields: Callable[[Prediction, int], Mapping[str, object]],
) -> hotcoco.COCOeval | None:
    """Return COCO's evaluation of masks or keypoints, or None if there are no labels or no detections.

    `gt_fields` and `result_fields` give the COCO fields of the shape of the object at an index.
    """
    category_ids = {name: number for number, name in enumerate(classes, 1)}
    images, results = [], []
    annotations: list[dict[str, object]] = []
    for image_id, truth, prediction in zip(_ranked_image_ids(truths).tolist(), truths, predictions, strict=True):
        images.append({"id": image_id, "height": truth.size[0], "width": truth.size[1]})
        boxes, crowd = _to_xywh(truth.boxes).tolist(), truth.detail("crowd")
        for index, label in enumerate(truth.labels):
            if label in category_ids:
                ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_ids[label]}
                box = {"bbox": boxes[index], "iscrowd": int(crowd[index])}
                annotations.append({**ids, **box, **gt_fields(truth, index)})
        for index, (label, score) in enumerate(zip(prediction.labels, prediction.scores, strict=True)):
            ids = {"image_id": image_id, "category_id": category_ids[label]}
            results.append({**ids, "score": float(score), **result_fields(prediction, index)})
    if not (annotations and results):
        return None
    categories = [{"id": number, "name": name} for name, number in category_ids.items()]
    coco = hotcoco.COCO({"images": images, "categories": categories, "annotations": annotations})
    return hotcoco.COCOeval(coco, coco.load_res(results), iou_type)


def coco_ap(evaluation: hotcoco.COCOeval | None, name: str, classes: Sequence[str]) -> Metrics:
    """Run the evaluation, and return its AP under that name: overall, at 50 and 75, and for each class."""
    metrics = {name: 0.0, f"{name}50": 0.0}
    if evaluation is None:
        return metrics
    precision = _run(evaluation)[0][..., ALL_AREAS]
    tables = {name: precision, f"{name}50": precision[IOU_50], f"{name}75": precision[IOU_75]}
    tables |= {f"{label}/{name}": precision[..., index] for index, label in enumerate(classes)}
    return metrics | _means(tables)


def _run(evaluation: hotcoco.COCOeval) -> tuple[np.ndarray, np.ndarray]:
    """Return the precision as (IoUs, recalls, classes, areas), and the recall as (IoUs, classes, areas, limits)."""
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    return np.asarray(evaluation.eval["precision"])[..., -1], np.asarray(evaluation.eval["recall"])


def _ranked_image_ids(truths: Sequence[Truth]) -> np.ndarray:
    """Number the images from 1 in the order of the data's own ids, by which COCO ranks equal scores."""
    ids = [truth.image_id for truth in truths if type(truth.image_id) is int]
    return 1 + (np.argsort(np.argsort(ids, kind="stable")) if len(ids) == len(truths) else np.arange(len(truths)))


def _means(tables: Mapping[str, np.ndarray]) -> Metrics:
    """Return each table's mean, without the cells of -1, for which COCO had no ground truth."""
    return {name: float(values[values > -1].mean()) for name, values in tables.items() if (values > -1).any()}


def _to_xywh(xyxy: np.ndarray) -> np.ndarray:
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])
