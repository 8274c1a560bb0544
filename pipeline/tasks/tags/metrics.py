"""The metrics of tags, their thresholds, and what the report shows of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.tasks.rows import records
from pipeline.tasks.worst import GRID, Mistake, worst_images
from pipeline.types import Row

FEWEST = 10  # photos with a tag, and without it, for a threshold of its own
SURE = 0.95  # the least score, for or against a tag, that casts doubt on a label


def _tables(rows: Sequence[Row], tags: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each photo and tag: whether it is true, whether it was said, and its score."""
    true, said = (
        np.array([[tag in row[side].labels for tag in tags] for row in rows]) for side in ("truth", "prediction")
    )
    return true, said, np.array([[row["prediction"].per_image["all_scores"][tag] for tag in tags] for row in rows])


def metrics(rows: Sequence[Row], cfg: Any) -> dict[str, float]:
    """`mAP` and `f1` are means over the tags that some photo has."""
    from sklearn.metrics import average_precision_score

    *_, tags = records(rows, cfg)
    true, said, scores = _tables(rows, tags)
    each = {}
    for column in np.flatnonzero(true.any(0)).tolist():
        hits, wanted, given = (true & said)[:, column].sum(), true[:, column].sum(), said[:, column].sum()
        each[tags[column]] = {
            "AP": average_precision_score(true[:, column], scores[:, column]),
            "f1": 2 * hits / (wanted + given),
            "precision": hits / max(given, 1),
            "recall": hits / wanted,
        }
    means = {"mAP": "AP", "f1": "f1", "precision": "precision", "recall": "recall"}
    figures = {name: np.mean([own[kind] for own in each.values()] or [0]) for name, kind in means.items()}
    figures |= {f"{tag}/{kind}": value for tag, own in each.items() for kind, value in own.items()}
    return {name: float(value) for name, value in figures.items()}


def fit_thresholds(rows: Sequence[Row], tags: Sequence[str], goal: str, target: float) -> dict[str, float]:
    """One for all tags together, and one for each that is common enough."""
    true, _, scores = _tables(rows, tags)
    if not true.any():
        return {}
    figures = {"score_threshold": _threshold(true.ravel(), scores.ravel(), goal, target)}
    for column in np.flatnonzero(np.minimum(true.sum(0), (~true).sum(0)) >= FEWEST).tolist():
        figures[f"{tags[column]}/score_threshold"] = _threshold(true[:, column], scores[:, column], goal, target)
    return figures


def _threshold(true: np.ndarray, scores: np.ndarray, goal: str, target: float) -> float:
    """Halfway to the next lower score, so that rounding moves no photo across it. A missed target gets the nearest."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, cuts = precision_recall_curve(true, scores)
    precision, recall = precision[:-1], recall[:-1]
    values = {
        "f1": 2 * precision * recall / (precision + recall).clip(1e-12),
        "precision": precision,
        "recall": recall,
    }[goal]
    is_reached = values >= min(values.max(), np.inf if goal == "f1" else target)
    cut = cuts[np.where(is_reached, recall if goal == "precision" else precision, -1).argmax()]
    return float((cut + scores[scores < cut].max(initial=0)) / 2)


def details(rows: Sequence[Row], tags: Sequence[str]) -> dict[str, Any]:
    from sklearn.metrics import precision_recall_curve

    true, said, scores = _tables(rows, tags)
    files, curves = [row["truth"].file for row in rows], {}
    for column in np.flatnonzero(true.any(0)).tolist():
        precision, recall, _ = precision_recall_curve(true[:, column], scores[:, column])
        curves[tags[column]] = [round(float(precision[recall >= point].max()), 4) for point in GRID]
    errors = np.abs(true - scores)
    wrong = np.argwhere(true != said).tolist()
    mistakes = [Mistake(n, "missed" if true[n, tag] else "false", tags[tag], errors[n, tag]) for n, tag in wrong]
    faults: list[dict[str, Any]] = [
        {"index": n, "file": files[n], "label": tags[tag] if true[n, tag] else None, "score": float(errors[n, tag])}
        | {"said": f"no {tags[tag]}" if true[n, tag] else tags[tag]}
        for n, tag in wrong
        if errors[n, tag] >= SURE
    ]

    def note(image: int) -> str:
        return ", ".join(f"{each.kind} {each.label}" for each in mistakes if each.image == image)

    faults.sort(key=lambda fault: -fault["score"])
    return {"curves": curves, "label_faults": faults, "worst": worst_images(mistakes, files, note)}
