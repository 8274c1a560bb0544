"""The judge and the tutor of classes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.types import Answer, Row, Truth

LEAST_SCORE = 0.5  # of an answer that is taught


def combined(views: Sequence[tuple[Answer, bool]], size: Sequence[int]) -> Answer:
    means = defaultdict[str, float](float)
    for answer, _ in views:
        for label, score in zip(answer["labels"], answer["scores"], strict=True):
            means[label] += score / len(views)
    labels = sorted(means, key=means.__getitem__, reverse=True)
    return {"labels": labels, "scores": [means[label] for label in labels]}


def faults(rows: Sequence[Row], classes: Sequence[str], seed: int) -> list[dict[str, Any]]:
    """The score is how far the model's class is ahead of the labelled one."""
    found = []
    for index, row in enumerate(rows):
        label, answer = row["truth"].labels[0], row["prediction"]
        if answer.labels[0] != label:
            own = dict(zip(answer.labels, answer.scores, strict=True)).get(label, 0.0)
            fault = {"index": index, "kind": "wrong_class", "label": label, "suggestion": answer.labels[0]}
            found.append(fault | {"score": float(answer.scores[0] - own)})
    return sorted(found, key=lambda fault: -fault["score"])


def corrected(row: Mapping[str, Any], faults: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> Answer:
    return {"labels": [fault["suggestion"] for fault in faults] or row["truth"].labels}


def lessons(answers: Sequence[Answer], labelled: Sequence[Truth], share: float) -> list[dict[str, Answer] | None]:
    """The surest photos of each class, in the shares that the labelled photos have, so that no class takes over."""
    counts = Counter(truth.labels[0] for truth in labelled)
    room = {label: np.ceil(share * count * len(answers) / len(labelled)) for label, count in counts.items()}
    found: list[dict[str, Answer] | None] = [None] * len(answers)
    for number in sorted(range(len(answers)), key=lambda number: -answers[number]["scores"][0]):
        label, score = answers[number]["labels"][0], answers[number]["scores"][0]
        if score >= LEAST_SCORE and room.get(label, 0) > 0:
            room[label] -= 1
            found[number] = {"sure": {"labels": [label]}}
    return found
