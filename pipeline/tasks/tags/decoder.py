"""Answers that are any number of tags."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.errors import UsageError
from pipeline.imaging.drawing import OUTCOME_COLOURS, Picture, annotate, captions
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.tags.metrics import metrics
from pipeline.types import Answer, Row, Truth

CLEAR_MARGIN = 0.05  # a tag whose score is nearer to its threshold may rightly cross it in another precision


def paint_tags(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """One below the other, in the corner."""
    missed = []
    if truth:
        answer = {**answer, "outcomes": ["right" if tag in truth.labels else "false" for tag in answer["labels"]]}
        missed = [tag for tag in truth.labels if tag in picture.classes and tag not in answer["labels"]]
    lines = list(zip(captions(answer), picture.colours(answer), strict=True))
    lines += [(f"missed {tag}", OUTCOME_COLOURS["missed"]) for tag in missed]
    for line, (text, colour) in enumerate(lines):
        picture.write(2, 2 + line * (picture.text_size + 3), text, colour)


@dataclass
class TagScores(Decoder):
    """For a logit for each tag. `thresholds` are in the order of `classes`; with none, each is 0.5."""

    classes: Sequence[str]
    thresholds: Sequence[float] = ()

    paint = staticmethod(paint_tags)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if not math.prod(dims[0]) == len(self.classes) == len(self._cuts):
            counts = f"{math.prod(dims[0])} logits, {len(self.classes)} tags and {len(self._cuts)} thresholds"
            raise UsageError(f"each tag needs a logit and a threshold, but there are {counts}")
        return {"task": "tags", "classes": list(self.classes), "thresholds": self._cuts}

    @property
    def _cuts(self) -> list[float]:
        return list(self.thresholds) or [0.5] * len(self.classes)

    def _margins(self, answer: Answer) -> np.ndarray:
        return np.subtract([answer["all_scores"][name] for name in self.classes], self._cuts)

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return metrics(rows, cfg)

    def agreement(self, one: Answer, other: Answer) -> float:
        first, second = self._margins(one), self._margins(other)
        return float((((first >= 0) == (second >= 0)) | (np.abs(first - second) < CLEAR_MARGIN)).all())

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return annotate(paint_tags, image, answer, self.classes) if "labels" in answer else None
