"""A segmenter's confusion matrix and its worst images."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.tasks.masks.metrics import confusion_matrix
from pipeline.tasks.worst import Mistake, worst_images


def details(rows: Sequence[Mapping[str, Any]], classes: list[str]) -> dict[str, Any]:
    mistakes, notes = [], {}
    for number, (true, said, counts) in enumerate(row["confusion"].T for row in rows):
        shares = counts * (true != said) / max(counts.sum(), 1)
        if shares.any():  # an image is filed under the class of its largest mistake
            mistakes.append(Mistake(number, "wrong pixels", classes[true[shares.argmax()]], shares.sum()))
            notes[number] = f"{shares.sum():.0%} of the pixels are wrong; the answer is left, the truth right"
    counts = confusion_matrix((row["confusion"] for row in rows), len(classes))[:, :-1]
    return {
        "curves": {},
        "confusion": {"names": classes, "counts": counts.tolist(), "as_shares": True},
        "worst": worst_images(mistakes, [row["truth"].file for row in rows], notes.get),
    }
