"""The judge of tags."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.types import Answer, Row


def combined(views: Sequence[tuple[Answer, bool]], size: Sequence[int]) -> Answer:
    every = [answer["all_scores"] for answer, _ in views]
    means = {tag: sum(scores[tag] for scores in every) / len(every) for tag in every[0]}
    labels = sorted((tag for tag, mean in means.items() if mean >= 0.5), key=means.__getitem__, reverse=True)
    return {"labels": labels, "scores": [means[tag] for tag in labels], "all_scores": means}


def faults(rows: Sequence[Row], classes: Sequence[str], seed: int) -> list[dict[str, Any]]:
    """The score is how far the model's side, for or against the tag, is ahead of the labelled one."""
    found = []
    for index, row in enumerate(rows):
        for tag, score in row["prediction"].per_image["all_scores"].items():
            lead = 2 * score - 1
            if tag in row["truth"].labels and lead < 0:
                found.append({"index": index, "kind": "spurious", "label": tag, "suggestion": None, "score": -lead})
            elif tag not in row["truth"].labels and lead > 0:
                found.append({"index": index, "kind": "missing", "label": None, "suggestion": tag, "score": lead})
    return sorted(found, key=lambda fault: -fault["score"])


def corrected(row: Mapping[str, Any], faults: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> Answer:
    spurious = {fault["label"] for fault in faults}
    missing = [fault["suggestion"] for fault in faults if fault["suggestion"]]
    return {"labels": [tag for tag in row["truth"].labels if tag in classes and tag not in spurious] + missing}
