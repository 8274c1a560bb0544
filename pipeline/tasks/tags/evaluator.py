"""A tagger's thresholds, its part of the report, and reading its result files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pipeline.imaging.drawing import annotate
from pipeline.tasks.evaluator import Details, Evaluator
from pipeline.tasks.result_files import read_all_scores
from pipeline.tasks.tags.decoder import TagScores, paint_tags
from pipeline.tasks.tags.metrics import details, fit_thresholds
from pipeline.types import Answer, Metrics, Row, Survey, Truth


class TagEvaluator(Evaluator[TagScores]):
    def fit_thresholds(self, rows: Sequence[Row], goal: str, target: float) -> Metrics:
        return fit_thresholds(rows, self.decoder.classes, goal, target)

    def details(self, rows: Sequence[Row]) -> Details:
        return details(rows, self.decoder.classes)

    def draw(self, image: np.ndarray, row: Row) -> np.ndarray:
        return annotate(paint_tags, image, row["prediction"].to_json(), self.decoder.classes, row["truth"], resize=True)

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_all_scores(source, truths, self.decoder.classes)
