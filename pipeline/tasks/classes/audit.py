"""A classifier's fusion of views, its audit of labels, and its pseudo-labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from pipeline.tasks.spec import View
from pipeline.types import Answer, Fault, PseudoLabel, Row, Truth

MIN_PSEUDO_LABEL_SCORE = 0.5


def fuse_views(views: Sequence[View], size: Sequence[int]) -> Answer:
    """Return each class's mean score over the views, best first."""
    means = defaultdict[str, float](float)
    for answer, _ in views:
        for label, score in zip(answer["labels"], answer["scores"], strict=True):
            means[label] += score / len(views)
    labels = sorted(means, key=means.__getitem__, reverse=True)
    return {"labels": labels, "scores": [means[label] for label in labels]}


def find_faults(rows: Sequence[Row], classes: Sequence[str], seed: int) -> list[Fault]:
    """Return the labels that the model contradicts, scored by how far its class is ahead of the labelled one."""
    faults: list[Fault] = []
    for index, row in enumerate(rows):
        label, prediction = row["truth"].labels[0], row["prediction"]
        if (best := prediction.labels[0]) != label:
            label_score = dict(zip(prediction.labels, prediction.scores, strict=True)).get(label, 0.0)
            lead = float(prediction.scores[0] - label_score)
            faults.append(Fault(index=index, kind="wrong_class", label=label, suggestion=best, score=lead))
    return sorted(faults, key=lambda fault: -fault["score"])


def select_pseudo_labels(
    answers: Sequence[Answer], labelled: Sequence[Truth], share: float
) -> list[PseudoLabel | None]:
    """Select the surest images of each class, in the labelled images' proportions, so that no class takes over."""
    counts = Counter(truth.labels[0] for truth in labelled)
    quotas = {label: np.ceil(share * count * len(answers) / len(labelled)) for label, count in counts.items()}
    pseudo_labels: list[PseudoLabel | None] = [None] * len(answers)
    answered = [index for index, answer in enumerate(answers) if answer["labels"]]  # a teacher may know other classes
    for index in sorted(answered, key=lambda index: -answers[index]["scores"][0]):
        label, score = answers[index]["labels"][0], answers[index]["scores"][0]
        if score >= MIN_PSEUDO_LABEL_SCORE and quotas.get(label, 0) > 0:
            quotas[label] -= 1
            pseudo_labels[index] = {"sure": {"labels": [label]}}
    return pseudo_labels
