"""A classifier's answers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.contracts import ClassDetailsScript, ClassScoresScript, MetricsScript
from pipeline.errors import UsageError
from pipeline.imaging.drawing import OUTCOME_COLOURS, Picture, annotate, captions
from pipeline.results.files import as_npz
from pipeline.results.names import SCORES
from pipeline.scripts import load_builtin
from pipeline.tasks.auditing import Judge, Tutor
from pipeline.tasks.decoder import Answer, Decoder, Photo, Row, Save, columns, summed_logits
from pipeline.tasks.drafts import Drafts
from pipeline.tasks.result_files import read_results
from pipeline.types import Survey, Truth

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
    drafts: Sequence[str] = field(default=(), kw_only=True)  # the formats in which predict also writes its answers
    _written: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    kind = "classes"
    _paint = staticmethod(paint_class)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if math.prod(dims[0]) != len(self.classes):
            raise UsageError(f"the model gives {math.prod(dims[0])} logits, but there are {len(self.classes)} classes")
        return {"task": "classification", "classes": list(self.classes), "top_k": TOP_K}

    def scores(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Every class's score, where an answer has only the best."""
        runtime = load_builtin("runtime.kinds.classes", ClassScoresScript)
        return runtime.class_scores(outputs[0], self.entry([outputs[0].shape], ())).astype("f4")

    def merge_classes(self, outputs: Sequence[np.ndarray], groups: Sequence[list[int]]) -> list[np.ndarray]:
        return [summed_logits(outputs[0].ravel(), groups), *outputs[1:]]

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return load_builtin("tasks.classes.row_metrics", MetricsScript).metrics(rows, cfg)

    def judge(self) -> Judge:
        return load_builtin("tasks.classes.audit", Judge)

    def tutor(self) -> Tutor:
        return load_builtin("tasks.classes.audit", Tutor)

    def agreement(self, one: Answer, other: Answer) -> float:
        return float(one["labels"][0] == other["labels"][0])

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return annotate(paint_class, image, answer, self.classes) if {"labels", "scores"} <= answer.keys() else None

    def write(self, answer: Answer, photo: Photo, save: Save) -> Answer:
        if {"labels", "scores"} <= answer.keys():
            self._written[photo.name] = self.scores(photo.outputs)
            self._draft_writer.add(answer, photo, save)
        return answer

    @cached_property
    def _draft_writer(self) -> Drafts:
        return Drafts(self.drafts, self.kind, self.classes)

    def finish(self, save: Save) -> None:
        self._draft_writer.finish(save)
        if self._written:
            scores, files = np.stack(list(self._written.values())), list(self._written)
            save(SCORES, as_npz(scores=scores, labels=scores.argmax(1), files=files, classes=self.classes))

    def write_test(self, rows: Sequence[Row], survey: Survey, save: Save) -> dict[str, Any]:
        truths, predictions = columns(rows)
        if rows[0].get("scores") is not None:
            numbers = {name: number for number, name in enumerate(self.classes)}
            labels, files = [numbers[truth.labels[0]] for truth in truths], [truth.file for truth in truths]
            scores = [row["scores"] for row in rows]
            save(SCORES, as_npz(scores=scores, labels=labels, files=files, classes=self.classes))
        return load_builtin("tasks.classes.details", ClassDetailsScript).details(
            truths, predictions, list(self.classes)
        )

    def draw_test(self, image: np.ndarray, row: Row) -> np.ndarray:
        return annotate(paint_class, image, row["prediction"].to_json(), self.classes, row["truth"], resize=True)

    def read(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_results(source, truths, self.classes, {}, kind="classes")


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
