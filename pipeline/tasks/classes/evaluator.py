"""A classifier's part of the report, and its result files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pipeline.imaging.drawing import annotate
from pipeline.results.files import as_npz
from pipeline.results.names import SCORES
from pipeline.tasks.classes.decoder import Classes, paint_class
from pipeline.tasks.classes.details import details
from pipeline.tasks.decoder import PredictedImage, columns
from pipeline.tasks.evaluator import Details, Evaluator, PredictionWriter
from pipeline.tasks.result_files import read_results
from pipeline.types import Answer, Row, Save, Survey, Truth


class ClassEvaluator(Evaluator[Classes]):
    def details(self, rows: Sequence[Row]) -> Details:
        return details(*columns(rows), list(self.decoder.classes))

    def draw(self, image: np.ndarray, row: Row) -> np.ndarray:
        return annotate(
            paint_class, image, row["prediction"].to_json(), self.decoder.classes, row["truth"], resize=True
        )

    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        if rows[0].get("scores") is None:
            return
        numbers = {name: number for number, name in enumerate(self.decoder.classes)}
        labels = [numbers[row["truth"].labels[0]] for row in rows]
        files, scores = [row["truth"].file for row in rows], [row["scores"] for row in rows]
        save(SCORES, as_npz(scores=scores, labels=labels, files=files, classes=self.decoder.classes))

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_results(source, truths, self.decoder.classes, {}, kind="classes")


class ScoreWriter(PredictionWriter[Classes]):
    """Writes every class's score for each image, where an answer has only the best."""

    def __init__(self, decoder: Classes, save: Save) -> None:
        super().__init__(decoder, save)
        self.scores: dict[str, np.ndarray] = {}

    def add(self, answer: Answer, image: PredictedImage) -> None:
        if {"labels", "scores"} <= answer.keys():
            self.scores[image.name] = self.decoder.scores(image.outputs)

    def finish(self) -> None:
        if self.scores:
            scores, files = np.stack(list(self.scores.values())), list(self.scores)
            self.save(SCORES, as_npz(scores=scores, labels=scores.argmax(1), files=files, classes=self.decoder.classes))
