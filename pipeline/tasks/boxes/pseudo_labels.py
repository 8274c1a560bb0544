"""Which of a teacher's boxes to learn from.

Scores mean little after training on a few photos, so the labelled photos set the measure: they say how many objects
of each class to expect, and the best-scoring boxes fill a share of that number.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.geometry import box_iou
from pipeline.types import Answer, Truth

LEAST_SURE = 0.25  # the least score that is taught, in case the photos hold fewer objects than expected
UNSURE_SHARE, LEAST_UNSURE = 1.5, 0.1  # the boxes that come next are neither object nor background
SAME_PLACE = 0.5  # IoU


def lessons(answers: Sequence[Answer], labelled: Sequence[Truth], share: float) -> list[dict[str, Answer] | None]:
    """A photo with no sure object is left out: the teacher has often missed something there."""
    counts = Counter(
        label for truth in labelled for label, skip in zip(truth.labels, truth.ignored, strict=True) if not skip
    )
    expected = {label: count * len(answers) / len(labelled) for label, count in counts.items()}
    sure = _thresholds(answers, expected, share, LEAST_SURE)
    unsure = _thresholds(answers, expected, UNSURE_SHARE, LEAST_UNSURE)
    return [_lesson(answer, sure, unsure) for answer in answers]


def _thresholds(answers: Sequence[Answer], expected: dict[str, float], share: float, least: float) -> dict[str, float]:
    scores: dict[str, list[float]] = {label: [] for label in expected}
    for answer in answers:
        for label, score in zip(answer["labels"], answer["scores"], strict=True):
            scores.get(label, []).append(score)
    best = {label: sorted(own, reverse=True)[: int(np.ceil(share * expected[label]))] for label, own in scores.items()}
    return {label: max(min(own, default=least), least) for label, own in best.items()}


def _lesson(answer: Answer, sure: dict[str, float], unsure: dict[str, float]) -> dict[str, Answer] | None:
    boxes = np.reshape(answer["boxes"], (-1, 4))
    overlaps = box_iou(boxes[:, None], boxes[None])
    rows: dict[str, list[int]] = {"sure": [], "unsure": []}
    for row, (label, score) in enumerate(zip(answer["labels"], answer["scores"], strict=True)):
        if (overlaps[row, rows["sure"]] >= SAME_PLACE).any():  # a second guess at an object that is settled
            continue
        if score >= sure.get(label, np.inf):
            rows["sure"].append(row)
        elif score >= unsure.get(label, np.inf):
            rows["unsure"].append(row)
    if not rows["sure"]:
        return None
    return {part: {name: [items[row] for row in own] for name, items in answer.items()} for part, own in rows.items()}
