"""A detector's threshold, its part of the report, and its result files."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from pipeline.imaging.drawing import annotate
from pipeline.log import log
from pipeline.results.files import json_list
from pipeline.results.names import COCO_RESULTS, KITTI_RESULTS
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.boxes.details import details, fit_threshold, outcomes
from pipeline.tasks.decoder import PredictedImage, columns
from pipeline.tasks.evaluator import Details, Evaluator, PredictionWriter
from pipeline.tasks.result_files import coco_results, kitti_results, read_results
from pipeline.types import Answer, Metrics, Row, Save, Survey, Truth

B = TypeVar("B", bound=Boxes)


class BoxEvaluator(Evaluator[B]):
    def fit_thresholds(self, rows: Sequence[Row], goal: str, target: float) -> Metrics:
        threshold = fit_threshold(*columns(rows), list(self.decoder.classes), goal, target)
        return {} if threshold is None else {"score_threshold": threshold}

    def details(self, rows: Sequence[Row]) -> Details:
        return details(*columns(rows), list(self.decoder.classes), self.decoder.score_threshold)

    def draw(self, image: np.ndarray, row: Row) -> np.ndarray:
        classes, shown = list(self.decoder.classes), row["prediction"].above(self.decoder.score_threshold)
        of_labels, of_answers = outcomes(row["truth"], shown, classes)
        truth = replace(row["truth"], details=row["truth"].details | {"outcome": np.array(of_labels)})
        answer = shown.to_json() | {"outcomes": of_answers}
        return annotate(self.decoder.paint, image, answer, classes, truth, resize=True)

    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        truths, predictions = columns(rows)
        formats = self.cfg.PIPELINE.TEST.FORMATS
        if "coco" in formats:
            save(COCO_RESULTS, json_list(coco_results(truths, predictions, self.decoder.classes, survey.category_ids)))
        if "kitti" in formats:
            for stem, text in kitti_results(predictions):
                save(f"{KITTI_RESULTS}/{stem}.txt", text)

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_results(source, truths, self.decoder.classes, survey.category_ids, kind="boxes")


class BoxWriter(PredictionWriter[B]):
    boxes = 0

    def add(self, answer: Answer, image: PredictedImage) -> None:
        self.boxes += len(answer.get("boxes", ()))

    def finish(self) -> None:
        least = f"{self.decoder.score_threshold:.3g}"
        log.info(f"Found {self.boxes} boxes with a score of at least {least}; PREDICT.SCORE_THRESHOLD sets another")
