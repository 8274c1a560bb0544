"""Selecting which of a teacher's boxes to learn from.

Scores mean little after training on a few images, so the labelled images set the measure: they say how many objects
of each class to expect, and the best-scoring boxes fill a share of that number.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, cast

import numpy as np

from pipeline.geometry import box_iou
from pipeline.types import Answer, PseudoLabel, Truth

MIN_SURE_SCORE = 0.25  # in case the images hold fewer objects than expected
UNSURE_SHARE, MIN_UNSURE_SCORE = 1.5, 0.1  # the boxes that come next are neither object nor background
DUPLICATE_IOU = 0.5


def select_pseudo_labels(
    answers: Sequence[Answer], labelled: Sequence[Truth], share: float
) -> list[PseudoLabel | None]:
    """Return each image's pseudo-label, or None if it has no sure object, since the teacher often missed one there."""
    counts = Counter(label for truth in labelled for label in compress(truth.labels, ~truth.ignored))
    expected = {label: count * len(answers) / len(labelled) for label, count in counts.items()}
    sure = _class_thresholds(answers, expected, share, MIN_SURE_SCORE)
    unsure = _class_thresholds(answers, expected, UNSURE_SHARE, MIN_UNSURE_SCORE)
    return [_to_pseudo_label(answer, sure, unsure) for answer in answers]


def _class_thresholds(
    answers: Sequence[Answer], expected: Mapping[str, float], share: float, min_score: float
) -> dict[str, float]:
    """Return the score for each class that lets through that share of its expected objects."""
    scores: dict[str, list[float]] = {label: [] for label in expected}
    for answer in answers:
        for label, score in zip(answer["labels"], answer["scores"], strict=True):
            if label in scores:
                scores[label].append(score)
    best = {label: sorted(scores[label], reverse=True)[: math.ceil(share * count)] for label, count in expected.items()}
    return {label: max(min(kept, default=min_score), min_score) for label, kept in best.items()}


def _to_pseudo_label(answer: Answer, sure: Mapping[str, float], unsure: Mapping[str, float]) -> PseudoLabel | None:
    boxes = np.reshape(answer["boxes"], (-1, 4))
    iou = box_iou(boxes[:, None], boxes[None])
    sure_rows: list[int] = []
    unsure_rows: list[int] = []
    for row, (label, score) in enumerate(zip(answer["labels"], answer["scores"], strict=True)):
        if (iou[row, sure_rows] >= DUPLICATE_IOU).any():  # a second guess at an object that is settled
            continue
        if score >= sure.get(label, np.inf):
            sure_rows.append(row)
        elif score >= unsure.get(label, np.inf):
            unsure_rows.append(row)
    return {"sure": _take(answer, sure_rows), "unsure": _take(answer, unsure_rows)} if sure_rows else None


def _take(answer: Mapping[str, Any], rows: Sequence[int]) -> Answer:
    return cast(Answer, {name: [column[row] for row in rows] for name, column in answer.items()})
