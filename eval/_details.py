"""What the report shows beyond the metrics: curves, the confusion matrix, the best threshold and the worst images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline import Prediction, Truth

from ._boxes import overlapping
from .voc import IOU, Matches, match

WORST = 8
GRID = np.linspace(0, 1, 101)


def detection_details(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: list[str]) -> dict[str, Any]:
    matches = match(truths, predictions, classes)
    curves = {}
    for label in matches.labels():
        recall, precision = matches.curve(label)
        curves[classes[label]] = np.append(precision, 0)[np.searchsorted(recall, GRID)].round(4).tolist()
    threshold, f1 = _best_threshold(matches)
    shown = matches.scores >= threshold

    def per_image(images: np.ndarray) -> np.ndarray:
        return np.bincount(images, minlength=len(truths))

    missed = per_image(matches.wanted.image[matches.counted]) - per_image(matches.found.image[matches.hit & shown])
    false = per_image(matches.found.image[matches.false & shown])
    worst = [int(n) for n in np.argsort(-(missed + false), kind="stable")[:WORST] if missed[n] + false[n]]
    return {
        "curves": curves,
        "threshold": threshold,
        "f1": f1,
        "confusion": {"names": [*classes, "background"], "counts": _confusion(matches, shown, len(classes))},
        "worst": [{"index": n, "file": truths[n].file, "note": f"{missed[n]} missed, {false[n]} false"} for n in worst],
    }


def _best_threshold(matches: Matches) -> tuple[float, float]:
    """The score at which F1 over all classes is highest, and that F1."""
    rows = np.flatnonzero(matches.hit | matches.false)
    if not matches.hit.any():
        return 0.25, 0.0
    rows = rows[np.argsort(-matches.scores[rows], kind="stable")]
    f1 = 2 * np.cumsum(matches.hit[rows]) / (np.arange(1, len(rows) + 1) + matches.counted.sum())
    return float(matches.scores[rows[f1.argmax()]]), float(f1.max())


def _confusion(matches: Matches, shown: np.ndarray, background: int) -> list[list[int]]:
    """Rows are true classes. Boxes are paired by overlap, those of the same class first."""
    wanted, found = matches.wanted, matches.found
    true, claim, overlap = overlapping(wanted, found, IOU)
    free_true, free_found = matches.counted.copy(), shown & (matches.hit | matches.false)
    counts = np.zeros((background + 1, background + 1), int)
    for pair in np.lexsort((-overlap, wanted.label[true] != found.label[claim])):
        if free_true[true[pair]] and free_found[claim[pair]]:
            free_true[true[pair]] = free_found[claim[pair]] = False
            counts[wanted.label[true[pair]], found.label[claim[pair]]] += 1
    np.add.at(counts[:, background], wanted.label[free_true], 1)
    np.add.at(counts[background], found.label[free_found], 1)
    return counts.tolist()


def class_details(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: list[str]) -> dict[str, Any]:
    from sklearn.metrics import precision_recall_curve

    from .classification import answers, positive_scores

    true, said = answers(truths, predictions, classes)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (true[said >= 0], said[said >= 0]), 1)
    mistakes = sorted(np.flatnonzero((true != said) & (said >= 0)).tolist(), key=lambda n: -predictions[n].scores[0])
    notes = {n: f"is {truths[n].labels[0]}, said {classes[said[n]]} ({predictions[n].scores[0]:.2f})" for n in mistakes}
    curves = {}
    if len(classes) == 2 == len(set(true)):
        precision, recall, _ = precision_recall_curve(true, positive_scores(predictions, classes[1]))
        curves[classes[1]] = [round(float(precision[recall >= point].max()), 4) for point in GRID]
    return {
        "curves": curves,
        "confusion": {"names": classes, "counts": counts.tolist()},
        "worst": [{"index": n, "file": truths[n].file, "note": notes[n]} for n in mistakes[:WORST]],
    }
