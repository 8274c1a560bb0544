"""The fault classifier's features: what an image's predictions say of each label, and its labels of each prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.geometry import box_area, box_iou

SAME_OBJECT_IOU = 0.5
MIN_CANDIDATE_SCORE, MAX_CANDIDATES = 0.08, 30  # of the predictions that may show a missing label
PRIOR_WEIGHT = 3  # in boxes: the weight that all classes together have in the statistics of each


class Objects(NamedTuple):
    """One image's labels, which all have a score of 1, or its predictions, best first."""

    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    def take(self, rows: np.ndarray) -> "Objects":
        return Objects(*(column[rows] for column in self))


class Scene(NamedTuple):
    gt: Objects
    predicted: Objects
    ignored: np.ndarray  # the boxes of regions in which nothing needs a label
    size: tuple[int, int]


class ClassStats(NamedTuple):
    """What is usual for each class, over all images."""

    mean_scores: np.ndarray  # with which the model finds its labels
    geometry_means: np.ndarray
    geometry_stds: np.ndarray


class Features(NamedTuple):
    rows: np.ndarray  # indices of a scene's labels, or of its predictions
    values: np.ndarray  # a row for each


def pairwise_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return box_iou(a[:, None], b[None])


def compute_class_stats(scenes: Sequence[Scene], class_count: int) -> ClassStats:
    """Return the statistics of each class. A rare one takes after all the others."""
    classes = np.concatenate([scene.gt.classes for scene in scenes])
    geometry = np.hstack([_geometry(scene.gt.boxes, scene.size) for scene in scenes]).T
    means, stds = [], []
    for class_id in range(class_count):
        weights = (classes == class_id) + PRIOR_WEIGHT / len(classes)
        means.append(np.average(geometry, 0, weights))
        stds.append(np.sqrt(np.average((geometry - means[-1]) ** 2, 0, weights)) + 0.01)
    score_sums = np.bincount(classes, np.concatenate([_matched_scores(scene) for scene in scenes]), class_count)
    return ClassStats(score_sums / (np.bincount(classes, minlength=class_count) + 1), np.array(means), np.array(stds))


def label_features(scene: Scene, stats: ClassStats) -> Features:
    """Return the features of every label, which may be spurious, of the wrong class or ill-fitting."""
    gt, predicted = scene.gt, scene.predicted
    iou, is_same_class = pairwise_iou(gt.boxes, predicted.boxes), np.equal.outer(gt.classes, predicted.classes)
    same_scores, other_scores = predicted.scores * is_same_class, predicted.scores * ~is_same_class
    # A prediction that fits another label better is no evidence against this one.
    is_best_fit = iou >= iou.max(0, initial=0)
    nearness = same_scores * is_best_fit * np.sqrt(iou)
    support = _row_max(same_scores * (iou >= SAME_OBJECT_IOU))
    rival = _row_max(other_scores * (iou >= SAME_OBJECT_IOU))
    columns = [
        support,
        rival,
        support / (support + rival + 0.02),
        _row_max(same_scores * (iou >= 0.75)),
        _row_max(other_scores * (iou >= 0.75)),
        _row_max(other_scores * is_best_fit * (iou >= SAME_OBJECT_IOU)),
        _row_max(iou * is_same_class),
        _row_max(iou),
        _row_max(predicted.scores * iou**2),
        _at_argmax(iou, nearness),
        _at_argmax(predicted.scores, nearness),
        _at_argmax(stats.mean_scores[predicted.classes], other_scores * iou),
        _row_max(predicted.scores * _share_inside(gt.boxes, predicted.boxes)),
        _row_max(pairwise_iou(gt.boxes, gt.boxes) * ~np.eye(len(gt.boxes), dtype=bool)),
        (np.equal.outer(gt.classes, gt.classes) * support).sum(1) - support,  # others of its class in the image
        *_context_columns(gt, scene, stats),
    ]
    return Features(np.arange(len(support)), np.column_stack(columns))


def prediction_features(scene: Scene, stats: ClassStats) -> Features:
    """Return the features of the predictions that may show a missing label: unmatched, and the best in their place."""
    gt, predicted = scene.gt, scene.predicted
    iou, mutual_iou = pairwise_iou(predicted.boxes, gt.boxes), pairwise_iou(predicted.boxes, predicted.boxes)
    iou_with_better = _row_max(np.tril(mutual_iou, -1))
    share_ignored = _row_max(_share_inside(predicted.boxes, scene.ignored))
    is_same_class = np.equal.outer(predicted.classes, gt.classes)
    is_gt_missed = _row_max((iou.T >= SAME_OBJECT_IOU + 0.1) * predicted.scores) < 0.15
    columns = [
        predicted.scores,
        predicted.scores / (stats.mean_scores[predicted.classes] + 0.05),
        ((mutual_iou >= SAME_OBJECT_IOU) * predicted.scores).sum(1),
        iou_with_better,
        _row_max(iou),
        _row_max(iou * is_same_class),
        _row_max(iou * is_gt_missed),  # then it is that label which is at fault
        _row_max(_share_inside(predicted.boxes, gt.boxes)),
        _row_max(_share_inside(gt.boxes, predicted.boxes).T),
        share_ignored,
        is_same_class.sum(1),
        *_context_columns(predicted, scene, stats),
    ]
    is_explained = (_row_max(iou) >= SAME_OBJECT_IOU) | (share_ignored >= SAME_OBJECT_IOU)
    is_duplicate = iou_with_better >= SAME_OBJECT_IOU + 0.1
    rows = np.flatnonzero((predicted.scores >= MIN_CANDIDATE_SCORE) & ~is_explained & ~is_duplicate)[:MAX_CANDIDATES]
    return Features(rows, np.column_stack(columns)[rows])


def _context_columns(objects: Objects, scene: Scene, stats: ClassStats) -> list[np.ndarray]:
    """Return the features of each object's class, size and place, and of how well the model does on its image."""
    matched = _matched_scores(scene)
    mean_matched = matched.sum() / max(len(matched), 1)
    share_explained = (matched**2).sum() / ((scene.predicted.scores**2).sum() + 0.1)
    deviations = np.abs(_geometry(objects.boxes, scene.size) - stats.geometry_means[objects.classes].T)
    return [
        stats.mean_scores[objects.classes],
        np.sqrt(box_area(objects.boxes) / np.prod(scene.size)),  # small objects are missed more often, with no fault
        *deviations / stats.geometry_stds[objects.classes].T,
        *np.outer([mean_matched, share_explained, len(matched)], np.ones(len(objects.boxes))),
    ]


def _matched_scores(scene: Scene) -> np.ndarray:
    """Return the score with which the model finds each label, or 0."""
    gt, predicted = scene.gt, scene.predicted
    is_close = pairwise_iou(gt.boxes, predicted.boxes) >= SAME_OBJECT_IOU
    return _row_max((is_close & np.equal.outer(gt.classes, predicted.classes)) * predicted.scores)


def _geometry(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return three rows: how high up each box is, how far from the middle, and its log aspect ratio."""
    normalised = boxes / np.tile(size[::-1], 2)
    x, y = (normalised[:, :2] + normalised[:, 2:]).T / 2
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    return np.array([y, np.abs(x - 0.5), np.log((width + 1) / (height + 1))])


def _share_inside(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the share of each box of `a` that lies in each of `b`."""
    return box_iou(b[None], a[:, None], crowd=True)


def _row_max(values: np.ndarray) -> np.ndarray:
    return values.max(1, initial=0)


def _at_argmax(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return each row's value in the column that ranks highest, or 0 where none ranks above 0."""
    zero_first = ((0, 0), (1, 0))
    padded = np.pad(np.broadcast_to(values, ranks.shape), zero_first)
    return padded[np.arange(len(ranks)), np.pad(ranks, zero_first).argmax(1)]
