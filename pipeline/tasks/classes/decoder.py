"""A classifier's answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.errors import UsageError
from pipeline.imaging.drawing import OUTCOME_COLOURS, Picture, annotate, captions
from pipeline.runtime.kinds.classes import class_scores
from pipeline.tasks.classes.row_metrics import metrics
from pipeline.tasks.decoder import Decoder, summed_logits
from pipeline.types import Answer, Row, Truth

TOP_K = 5


def paint_class(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """The best class, in the corner; under it the true one, if that is another."""
    outcome = "found" if not truth else "right" if answer["labels"][:1] == truth.labels else "false"
    for text in captions(answer)[:1]:
        picture.write(2, 2, text, OUTCOME_COLOURS[outcome])
    if truth and outcome == "false":
        picture.write(2, picture.text_size + 5, f"missed {truth.labels[0]}", OUTCOME_COLOURS["missed"])


@dataclass
class Classes(Decoder):
    """For a logit for each class."""

    classes: Sequence[str]

    paint = staticmethod(paint_class)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if math.prod(dims[0]) != len(self.classes):
            raise UsageError(f"the model gives {math.prod(dims[0])} logits, but there are {len(self.classes)} classes")
        return {"task": "classification", "classes": list(self.classes), "top_k": TOP_K}

    def scores(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Every class's score, where an answer has only the best."""
        return class_scores(outputs[0], self.entry([outputs[0].shape], ())).astype("f4")

    def merge_classes(self, outputs: Sequence[np.ndarray], groups: Sequence[list[int]]) -> list[np.ndarray]:
        return [summed_logits(outputs[0].ravel(), groups), *outputs[1:]]

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return metrics(rows, cfg)

    def agreement(self, one: Answer, other: Answer) -> float:
        return float(one["labels"][0] == other["labels"][0])

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return annotate(paint_class, image, answer, self.classes) if {"labels", "scores"} <= answer.keys() else None


@dataclass
class Binary(Classes):
    """For one logit. `classes` are the negative name, then the positive; `threshold` is moved to a score of 0.5."""

    threshold: float = 0.5

    merge_classes = None  # type: ignore[assignment]

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if math.prod(dims[0]) != 1 or len(self.classes) != 2:
            raise UsageError(
                f"a binary task has one logit and two classes, not {math.prod(dims[0])} and {self.classes}"
            )
        return {"task": "binary", "classes": list(self.classes), "top_k": TOP_K, "threshold": self.threshold}
