"""The metrics of rotated boxes: COCO's AP, with their true overlap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.geometry import rotated_iou
from pipeline.tasks.boxes import metrics as boxes
from pipeline.tasks.rows import records
from pipeline.types import Prediction, Row, Truth

OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
HIT, FALSE, IGNORED = 1, 0, -1


def metrics(rows: Sequence[Row], cfg: Any) -> dict[str, float]:
    return rotated_metrics(*records(rows, cfg)) | boxes.metrics(rows, cfg)


def rotated_metrics(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]
) -> dict[str, float]:
    """Unlike COCO's own, it counts every answer in a photo, since aerial ones hold hundreds."""
    each = {name: found for name in classes if (found := _class_precisions(truths, predictions, name)) is not None}
    mean = np.mean(list(each.values()) or [np.zeros(len(OVERLAPS))], 0)
    figures = {"rotated_AP": mean.mean(), "rotated_AP50": mean[0], "rotated_AP75": mean[5]}
    figures |= {f"{name}/rotated_AP": own.mean() for name, own in each.items()}
    return {name: float(value) for name, value in figures.items()}


def _class_precisions(truths: Sequence[Truth], predictions: Sequence[Prediction], name: str) -> np.ndarray | None:
    """Its AP at each overlap; None if it has no true box."""
    scores, outcomes, total = [], [], 0
    for truth, prediction in zip(truths, predictions, strict=True):
        wanted, found = (np.array([label == name for label in each.labels], bool) for each in (truth, prediction))
        corners = np.reshape(prediction.per_object["corners"], (-1, 1, 4, 2))[found]
        outcomes.append(_outcomes(rotated_iou(corners, truth.details["corners"][wanted]), truth.ignored[wanted]))
        scores.append(prediction.scores[found])
        total += int((~truth.ignored[wanted]).sum())
    if not total:
        return None
    ranked = np.concatenate(outcomes)[np.argsort(-np.concatenate(scores), kind="stable")]
    return np.array([_average_precision(column[column != IGNORED], total) for column in ranked.T])


def _outcomes(overlaps: np.ndarray, is_ignored: np.ndarray) -> np.ndarray:
    """For each answer, best first, and each of OVERLAPS: it takes the free true box that it overlaps most."""
    outcomes = np.full((len(overlaps), len(OVERLAPS)), FALSE)
    is_taken = np.zeros((len(OVERLAPS), len(is_ignored)), bool)
    for row in np.flatnonzero((overlaps >= OVERLAPS[0]).any(1)):
        is_near = (overlaps[row] >= OVERLAPS[:, None]) & ~is_taken
        best = np.where(is_near, overlaps[row] + ~is_ignored, -1).argmax(1)
        levels = np.flatnonzero(is_near.any(1))
        outcomes[row, levels] = np.where(is_ignored[best[levels]], IGNORED, HIT)
        is_taken[levels, best[levels]] = True
    return outcomes


def _average_precision(outcomes: np.ndarray, total: int) -> float:
    hits = np.cumsum(outcomes == HIT)
    precision = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(precision, 0)[np.searchsorted(hits / total, RECALLS)].mean())
