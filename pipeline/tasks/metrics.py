"""What the tasks' metrics share. A task's own are in the metrics.py of its folder."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from easydict import EasyDict

from pipeline.types import Prediction, Row, Truth

GRID = np.linspace(0, 1, 101)  # the recalls, or the score thresholds, at which a curve is sampled


def unzip_rows(rows: Sequence[Row]) -> tuple[list[Truth], list[Prediction]]:
    return [row["truth"] for row in rows], [row["prediction"] for row in rows]


def scored_classes(rows: Sequence[Row], cfg: EasyDict) -> list[str]:
    """Return the configured classes, or else all that are labelled."""
    return cfg.PIPELINE.DATA.CLASSES or sorted({label for row in rows for label in row["truth"].labels})


class PrCurve(NamedTuple):
    """Recall and interpolated precision after each detection, from the best down."""

    recall: np.ndarray
    precision: np.ndarray

    @classmethod
    def from_ranking(cls, is_true_positive: np.ndarray, gt_count: int) -> "PrCurve":
        hits = np.cumsum(is_true_positive)
        precision = hits / np.arange(1, len(hits) + 1)
        return cls(hits / gt_count, np.maximum.accumulate(precision[::-1])[::-1])

    def precision_at(self, recalls: np.ndarray) -> np.ndarray:
        """Return the precision at each recall, which is 0 for one that is never reached."""
        return np.append(self.precision, 0)[np.searchsorted(self.recall, recalls)]


def binary_pr_curve(is_positive: np.ndarray, scores: np.ndarray) -> list[float]:
    """Return the interpolated precision at each recall of GRID, rounded for the report."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, _ = precision_recall_curve(is_positive, scores)
    return [round(float(precision[recall >= point].max()), 4) for point in GRID]


def thresholds_by_class(fitted: Mapping[str, float], classes: Sequence[str], default: float) -> dict[str, float]:
    """Return each class's fitted threshold. A class that was too rare for one gets that of all classes together."""
    shared = fitted.get("score_threshold", default)
    return {name: fitted.get(f"{name}/score_threshold", shared) for name in classes}
