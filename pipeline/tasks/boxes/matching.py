"""Matching detections with the ground truth, over all the boxes of a test set at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.geometry import box_iou
from pipeline.tasks.metrics import PrCurve
from pipeline.types import Prediction, Truth

MATCH_IOU = 0.5
MAX_PAIRS_AT_ONCE = 200_000  # bounds the memory


@dataclass
class FlatBoxes:
    """The boxes of all images, a row for each, in the images' order."""

    image: np.ndarray
    label: np.ndarray  # an index into the classes, or -1
    xyxy: np.ndarray

    @classmethod
    def of(cls, records: Sequence[Truth] | Sequence[Prediction], classes: Sequence[str]) -> "FlatBoxes":
        class_ids = {name: index for index, name in enumerate(classes)}
        return cls(
            np.repeat(np.arange(len(records)), [len(record.labels) for record in records]),
            np.array([class_ids.get(name, -1) for record in records for name in record.labels], int),
            np.concatenate([np.asarray(record.boxes).reshape(-1, 4) for record in records], dtype=float),
        )


@dataclass
class Matches:
    """The outcome of each detection. One on an ignored object is neither a true nor a false positive."""

    gt: FlatBoxes
    detections: FlatBoxes
    scores: np.ndarray
    is_counted: np.ndarray  # for each true box: whether it can be missed
    is_tp: np.ndarray
    is_fp: np.ndarray

    def pr_curves(self) -> dict[int, PrCurve]:
        """Return the precision-recall curve of each class that has a true box to find."""
        curves = {}
        for label, gt_count in zip(*np.unique(self.gt.label[self.is_counted], return_counts=True), strict=True):
            rows = np.flatnonzero((self.detections.label == label) & (self.is_tp | self.is_fp))
            ranked = rows[np.argsort(-self.scores[rows], kind="stable")]
            curves[int(label)] = PrCurve.from_ranking(self.is_tp[ranked], gt_count)
        return curves


def flat_detail(truths: Sequence[Truth], name: str) -> np.ndarray:
    """Return one of the truths' `details`, with a row for each box of all images."""
    return np.concatenate([truth.detail(name) for truth in truths])


def overlapping_pairs(a: FlatBoxes, b: FlatBoxes, min_iou: float, *, crowd: bool = False) -> tuple[np.ndarray, ...]:
    """Return the rows of `a`, the rows of `b` and the IoU, of the pairs in one image that reach `min_iou`.

    With `crowd`, the overlap is the share of b's box that lies inside a's.
    """
    starts = np.searchsorted(b.image, a.image)
    counts = np.searchsorted(b.image, a.image, "right") - starts
    chunks = []
    for rows in np.array_split(np.arange(len(a.image)), counts.sum() // MAX_PAIRS_AT_ONCE + 1):
        a_rows = np.repeat(rows, counts[rows])
        b_rows = np.arange(len(a_rows)) + np.repeat(starts[rows] - np.cumsum(counts[rows]) + counts[rows], counts[rows])
        iou = box_iou(a.xyxy[a_rows], b.xyxy[b_rows], crowd=crowd)
        is_close = iou >= min_iou
        chunks.append((a_rows[is_close], b_rows[is_close], iou[is_close]))
    return tuple(map(np.concatenate, zip(*chunks, strict=True)))


def match_boxes(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str], pad: int = 0
) -> Matches:
    """Match as PASCAL VOC does, on boxes that are `pad` pixels wider and higher.

    Each detection claims the true box of its class that it overlaps most, and the best-scoring claim wins.
    """
    gt, detections = FlatBoxes.of(truths, classes), FlatBoxes.of(predictions, classes)
    gt.xyxy[:, 2:] += pad
    detections.xyxy[:, 2:] += pad
    scores = np.concatenate([prediction.scores for prediction in predictions])
    is_ignored = np.concatenate([truth.ignored for truth in truths])

    gt_rows, det_rows, iou = overlapping_pairs(gt, detections, MATCH_IOU)
    claims = np.lexsort((-iou, det_rows))
    claims = claims[gt.label[gt_rows[claims]] == detections.label[det_rows[claims]]]
    claims = claims[np.unique(det_rows[claims], return_index=True)[1]]  # each detection's best overlap
    claims = claims[np.argsort(-scores[det_rows[claims]], kind="stable")]
    gt_rows, det_rows = gt_rows[claims], det_rows[claims]

    is_tp, is_excused = np.zeros((2, len(scores)), bool)
    is_tp[det_rows[np.unique(gt_rows, return_index=True)[1]]] = True
    is_excused[det_rows[is_ignored[gt_rows]]] = True
    is_tp &= ~is_excused
    is_crowd = flat_detail(truths, "crowd") > 0
    if is_crowd.any():
        regions, inside, _ = overlapping_pairs(gt, detections, MATCH_IOU, crowd=True)
        is_excused[inside[is_crowd[regions] & (gt.label[regions] == detections.label[inside])]] = True
    is_fp = ~is_tp & ~is_excused & (detections.label >= 0)
    return Matches(gt, detections, scores, ~is_ignored & (gt.label >= 0), is_tp, is_fp)
