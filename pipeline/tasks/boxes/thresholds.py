"""Fitting a detector's score thresholds: one for all classes together, and one for each class that is common enough."""

from collections.abc import Sequence

import numpy as np

from pipeline.log import log
from pipeline.tasks.boxes.matching import Matches
from pipeline.types import Metrics

MIN_OBJECTS = 5  # of a class, for a threshold of its own. Even so few do better than the shared one


def fit_thresholds(matches: Matches, classes: Sequence[str], goal: str, target: float) -> Metrics:
    """Return `score_threshold` and each `<class>/score_threshold`, or nothing if no detection is right."""
    is_tp, gt_counts = matches.is_tp, np.bincount(matches.gt.label[matches.is_counted], minlength=len(classes))
    if not is_tp.any():
        return {}
    shared, reached = _fit(matches.scores[is_tp], matches.scores[matches.is_fp], gt_counts.sum(), goal, target)
    if goal != "f1" and reached < target:
        log.warning(f"no threshold gives a {goal} of {target} in validation; the nearest is {reached:.3f}")
    thresholds = {"score_threshold": shared}
    for label in np.flatnonzero(gt_counts >= MIN_OBJECTS).tolist() if len(classes) > 1 else ():
        right, false = (matches.scores[rows & (matches.detections.label == label)] for rows in (is_tp, matches.is_fp))
        if len(right):
            thresholds[f"{classes[label]}/score_threshold"] = _fit(right, false, gt_counts[label], goal, target)[0]
    return thresholds


def _fit(right: np.ndarray, false: np.ndarray, gt_count: int, goal: str, target: float) -> tuple[float, float]:
    """Return the threshold that meets the goal, or else comes nearest to it, and what it reaches."""
    scores = np.unique(np.concatenate([right, false]))[::-1]
    precision, recall, f1 = precision_recall_f1(right, false, gt_count, scores)
    values = {"f1": f1, "precision": precision, "recall": recall}[goal]
    is_reached = values >= (values.max() if goal == "f1" else min(values.max(), target))
    best = int(np.where(is_reached, recall if goal == "precision" else precision, -1).argmax())
    # Halfway to the next score, so that rounding moves no box across it.
    return float((scores[best] + np.append(scores, 0)[best + 1]) / 2), float(values[best])


def precision_recall_f1(right: np.ndarray, false: np.ndarray, gt_count: int, thresholds: np.ndarray) -> np.ndarray:
    """Return those three rows, with a column for each threshold, from the scores of the right and false detections."""
    tp, fp = (len(scores) - np.searchsorted(np.sort(scores), thresholds) for scores in (right, false))
    precision = np.where(tp + fp > 0, tp / (tp + fp).clip(1), 1)
    return np.array([precision, tp / max(gt_count, 1), 2 * tp / (tp + fp + max(gt_count, 1))])
