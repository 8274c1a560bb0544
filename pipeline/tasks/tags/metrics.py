"""The metrics of tags: mAP, F1, precision and recall."""

from collections.abc import Sequence

import numpy as np
from easydict import EasyDict

from pipeline.tasks.metrics import scored_classes
from pipeline.types import Metrics, Row


def compute_metrics(rows: Sequence[Row], cfg: EasyDict) -> Metrics:
    """Return the metrics of each tag that some image has, and their means."""
    from sklearn.metrics import average_precision_score, precision_recall_fscore_support

    tags = scored_classes(rows, cfg)
    gt, predicted, scores = tag_matrices(rows, tags)
    present = np.flatnonzero(gt.any(0))
    if not len(present):
        return dict.fromkeys(("mAP", "f1", "precision", "recall"), 0.0)
    spare_column = ((0, 0), (0, 1))  # scikit-learn would take a lone tag for a binary task of two classes
    precision, recall, f1, _ = precision_recall_fscore_support(
        np.pad(gt, spare_column), np.pad(predicted, spare_column), labels=present, zero_division=0
    )
    ap = [average_precision_score(gt[:, tag], scores[:, tag]) for tag in present]
    metrics = {"mAP": np.mean(ap), "f1": f1.mean(), "precision": precision.mean(), "recall": recall.mean()}
    for index, tag in enumerate(present):
        for name, values in {"AP": ap, "f1": f1, "precision": precision, "recall": recall}.items():
            metrics[f"{tags[tag]}/{name}"] = values[index]
    return {name: float(value) for name, value in metrics.items()}


def tag_matrices(rows: Sequence[Row], tags: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return three matrices of (images, tags): whether it is true, whether it was predicted, and its score."""
    gt = np.array([[tag in row["truth"].labels for tag in tags] for row in rows])
    predicted = np.array([[tag in row["prediction"].labels for tag in tags] for row in rows])
    return gt, predicted, np.array([[row["prediction"].per_image["all_scores"][tag] for tag in tags] for row in rows])
