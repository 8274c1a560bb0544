"""The metrics of an inspector, and what the report shows of it. A figure that the data can't give is left out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.tasks.worst import Mistake, worst_images
from pipeline.types import Row

SHOWN_RIGHT = 6  # of the photos that were judged rightly, those nearest to the threshold, for each verdict


def _columns(rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each photo: whether it is faulty, its score, and its kind of defect."""
    is_faulty = np.array([row["truth"].labels == ["defect"] for row in rows])
    kinds = np.array([str(row["truth"].details.get("kind", ["defect"])[0]) for row in rows])
    return is_faulty, np.array([row["prediction"].per_image["anomaly"] for row in rows]), kinds


def metrics(rows: Sequence[Row], cfg: Any) -> dict[str, float]:
    from sklearn.metrics import roc_auc_score

    is_faulty, scores, kinds = _columns(rows)
    is_flagged, figures = scores >= 1, {}
    if is_faulty.any() and not is_faulty.all():
        figures["AUROC"] = roc_auc_score(is_faulty, scores)
    outside, inside = sum((row.get("levels", 0) for row in rows), np.zeros((2, 256)))
    if inside.any() and outside.any():
        figures["pixel_AUROC"] = inside @ (outside.cumsum() - outside / 2) / inside.sum() / outside.sum()
    if not is_faulty.all():
        figures["false_alarms"] = is_flagged[~is_faulty].mean()
    if is_faulty.any():
        figures["recall"] = is_flagged[is_faulty].mean()
    figures |= {
        f"{kind}/recall": is_flagged[is_faulty & (kinds == kind)].mean() for kind in np.unique(kinds[is_faulty])
    }
    return {name: float(value) for name, value in figures.items()}


def details(rows: Sequence[Row], oddest: Sequence[tuple[float, str]]) -> dict[str, Any]:
    is_faulty, scores, kinds = _columns(rows)
    names = np.where(is_faulty, kinds, "good").tolist()
    margins = np.abs(np.log(scores.clip(1e-6)))
    is_wrong = (scores >= 1) != is_faulty
    shown = [
        Mistake(n, "missed" if is_faulty[n] else "false alarm", names[n], 1 + margins[n])
        for n in np.flatnonzero(is_wrong).tolist()
    ]
    for side, kind in ((is_faulty, "found"), (~is_faulty, "passed")):
        right = sorted(np.flatnonzero(side & ~is_wrong).tolist(), key=margins.__getitem__)[:SHOWN_RIGHT]
        shown += [Mistake(n, kind, names[n], 1 / (1 + margins[n])) for n in right]
    files = [row["truth"].file for row in rows]
    table = {
        "title": "The oddest of the good photos",
        "note": "These were given as good. Look at those near 1 or above it, and take out any that has a defect.",
        "header": ["photo", "score"],
        "rows": [[name, score] for score, name in oddest],
    }
    return {
        "histograms": {"good": scores[~is_faulty].round(4).tolist(), "faulty": scores[is_faulty].round(4).tolist()},
        "tables": [table] if oddest else [],
        "legend": "Heat has one scale: blue to yellow is under the threshold, and red above it. True defects are cyan.",
        "worst": worst_images(shown, files, lambda n: f"{names[n]}, with a score of {scores[n]:.2f}"),
    }
