"""A classifier's curve, its mistakes, and the labels that it casts doubt on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.tasks.classes.metrics import answers, positive_scores
from pipeline.tasks.worst import GRID, LABEL_FAULT, Mistake, worst_images
from pipeline.types import Prediction, Truth

SURE = 0.8  # the least score of an answer that casts doubt on a label


def details(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: list[str]) -> dict[str, Any]:
    from sklearn.metrics import precision_recall_curve

    true, said = answers(truths, predictions, classes)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (true[said >= 0], said[said >= 0]), 1)
    wrong = {
        n: {
            "index": n,
            "file": truths[n].file,
            "label": truths[n].labels[0],
            "said": classes[said[n]],
            "score": float(predictions[n].scores[0]),
        }
        for n in sorted(np.flatnonzero((true != said) & (said >= 0)).tolist(), key=lambda n: -predictions[n].scores[0])
    }
    mistakes = (
        Mistake(n, LABEL_FAULT if each["score"] >= SURE else "wrong class", each["label"], each["score"])
        for n, each in wrong.items()
    )
    curves, files = {}, [truth.file for truth in truths]
    if len(classes) == 2 == len(set(true)):
        precision, recall, _ = precision_recall_curve(true, positive_scores(predictions, classes[1]))
        curves[classes[1]] = [round(float(precision[recall >= point].max()), 4) for point in GRID]
    return {
        "curves": curves,
        "confusion": {"names": classes, "counts": counts.tolist()},
        "label_faults": [each for each in wrong.values() if each["score"] >= SURE],
        "worst": worst_images(mistakes, files, lambda n: "is {label}, said {said} ({score:.2f})".format(**wrong[n])),
    }
