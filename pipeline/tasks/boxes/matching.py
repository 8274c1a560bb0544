"""Matching detections with the ground truth, by the task's own shapes, over a whole test set at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pipeline.geometry import box_iou
from pipeline.tasks.metrics import PrCurve
from pipeline.types import Prediction, Truth

MIN_FIT = 0.5  # the IoU, or the OKS, from which an answer is right
TOUCHING = 1e-9  # an IoU of the upright boxes, without which no two shapes can fit
MIN_TOUCHING_IOU = 0.1  # under this, a detection that doesn't fit a label has nothing to do with it
UNPAIRED = -1
MAX_PAIRS_AT_ONCE = 200_000  # bounds the memory


class Matching(NamedTuple):
    """How a task tells whether an answer fits a label. Its thresholds, curves and mistakes all go by this."""

    measure: str  # in words
    misfit: str  # the kind of mistake, where an answer is on the right object and doesn't fit it
    # Takes an image's truth and prediction, and pairs of their objects as two arrays. Returns each pair's fit, up to 1.
    # None stands for the IoU of the upright boxes.
    fit: Callable[[Truth, Prediction, np.ndarray, np.ndarray], np.ndarray] | None = None
    ignored: Callable[[Truth], np.ndarray] = attrgetter("ignored")


BY_BOX = Matching("the IoU of the boxes", "bad box")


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


class Pairs(NamedTuple):
    """The true objects and the detections that touch, a row for each pair."""

    gt: np.ndarray
    detection: np.ndarray
    iou: np.ndarray  # of their upright boxes
    fit: np.ndarray


@dataclass
class Matches:
    """The outcome of each detection. One on an ignored object is neither a true nor a false positive."""

    gt: FlatBoxes
    detections: FlatBoxes
    scores: np.ndarray
    is_counted: np.ndarray  # for each true box: whether it can be missed
    pairs: Pairs
    gt_of: np.ndarray  # for each true positive: the row of its true box. UNPAIRED for the others
    is_fp: np.ndarray

    @property
    def is_tp(self) -> np.ndarray:
        return self.gt_of != UNPAIRED

    def pr_curves(self) -> dict[int, PrCurve]:
        """Return the precision-recall curve of each class that has a true box to find."""
        curves, is_tp = {}, self.is_tp
        for label, gt_count in zip(*np.unique(self.gt.label[self.is_counted], return_counts=True), strict=True):
            rows = np.flatnonzero((self.detections.label == label) & (is_tp | self.is_fp))
            ranked = rows[np.argsort(-self.scores[rows], kind="stable")]
            curves[int(label)] = PrCurve.from_ranking(is_tp[ranked], gt_count)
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


class Matcher:
    """Measures once how well all the touching objects fit, and then matches them at any least fit."""

    def __init__(
        self, truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str], matching: Matching
    ) -> None:
        self.gt, self.detections = gt, detections = FlatBoxes.of(truths, classes), FlatBoxes.of(predictions, classes)
        self.scores = np.concatenate([prediction.scores for prediction in predictions])
        self.is_counted = ~np.concatenate([matching.ignored(truth) for truth in truths]) & (gt.label >= 0)
        gt_rows, det_rows, iou = overlapping_pairs(gt, detections, TOUCHING if matching.fit else MIN_TOUCHING_IOU)
        fit = iou.copy()
        if matching.fit:
            images = np.arange(len(truths) + 1)
            bounds, gt_starts, det_starts = (
                np.searchsorted(rows, images) for rows in (gt.image[gt_rows], gt.image, detections.image)
            )
            for image, (truth, prediction) in enumerate(zip(truths, predictions, strict=True)):
                for start in range(bounds[image], bounds[image + 1], MAX_PAIRS_AT_ONCE):
                    rows = slice(start, min(start + MAX_PAIRS_AT_ONCE, bounds[image + 1]))
                    objects = gt_rows[rows] - gt_starts[image], det_rows[rows] - det_starts[image]
                    fit[rows] = matching.fit(truth, prediction, *objects)
        self.pairs = Pairs(gt_rows, det_rows, iou, fit)
        self.is_in_crowd = np.zeros(len(self.scores), bool)
        is_crowd = flat_detail(truths, "crowd") > 0
        if is_crowd.any():
            regions, inside, _ = overlapping_pairs(gt, detections, MIN_FIT, crowd=True)
            self.is_in_crowd[inside[is_crowd[regions] & (gt.label[regions] == detections.label[inside])]] = True

    def match(self, min_fit: float = MIN_FIT) -> Matches:
        """Match as COCO does: best first, each detection takes the free object of its class that it fits best."""
        gt_rows, det_rows, _, fit = self.pairs
        usable = np.flatnonzero((fit >= min_fit) & (self.gt.label[gt_rows] == self.detections.label[det_rows]))
        keys = -fit, ~self.is_counted[gt_rows], det_rows, -self.scores[det_rows]  # an ignored object is the last resort
        order = usable[np.lexsort([key[usable] for key in keys])]
        gt_of = np.full(len(self.scores), UNPAIRED)
        taken = take_greedily(gt_rows[order], det_rows[order])
        gt_of[det_rows[order[taken]]] = gt_rows[order[taken]]
        is_fp = (gt_of == UNPAIRED) & ~self.is_in_crowd & (self.detections.label >= 0)
        gt_of[np.isin(gt_of, np.flatnonzero(~self.is_counted))] = UNPAIRED
        return Matches(self.gt, self.detections, self.scores, self.is_counted, self.pairs, gt_of, is_fp)


def take_greedily(gt_rows: np.ndarray, det_rows: np.ndarray) -> list[int]:
    """Return the positions of the pairs, taken in turn, whose true object and detection are both still free."""
    taken_gt, taken_det, positions = set(), set(), []
    for position, (gt_row, det_row) in enumerate(zip(gt_rows.tolist(), det_rows.tolist(), strict=True)):
        if gt_row not in taken_gt and det_row not in taken_det:
            taken_gt.add(gt_row)
            taken_det.add(det_row)
            positions.append(position)
    return positions
