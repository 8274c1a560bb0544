"""A detector's threshold, its part of the report, and its result files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

import numpy as np

from pipeline.imaging.drawing import annotate
from pipeline.log import log
from pipeline.results.files import stream_json_list
from pipeline.results.names import COCO_RESULTS, KITTI_RESULTS
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.boxes.error_analysis import analyse_errors, fit_threshold, match_outcomes
from pipeline.tasks.decoder import PredictedImage
from pipeline.tasks.evaluator import Evaluator, PredictionWriter
from pipeline.tasks.metrics import unzip_rows
from pipeline.tasks.result_files import coco_category_ids, coco_image_ids, read_results
from pipeline.types import Answer, Details, Metrics, Prediction, Row, Save, Survey, Truth

KITTI_LINE = "{} -1 -1 -10 {:.4f} {:.4f} {:.4f} {:.4f} -1 -1 -1 -1000 -1000 -1000 -10 {:.8f}\n"

B = TypeVar("B", bound=Boxes)


class BoxEvaluator(Evaluator[B]):
    def fit_thresholds(self, rows: Sequence[Row], goal: str, target: float) -> Metrics:
        threshold = fit_threshold(*unzip_rows(rows), self.decoder.classes, goal, target)
        return {} if threshold is None else {"score_threshold": threshold}

    def details(self, rows: Sequence[Row]) -> Details:
        return analyse_errors(*unzip_rows(rows), self.decoder.classes, self.decoder.score_threshold)

    def draw(self, image: np.ndarray, row: Row) -> np.ndarray:
        shown = row["prediction"].above(self.decoder.score_threshold)
        gt_outcomes, outcomes = match_outcomes(row["truth"], shown, self.decoder.classes)
        truth = replace(row["truth"], details=row["truth"].details | {"outcome": np.array(gt_outcomes)})
        answer = shown.to_json() | {"outcomes": outcomes}
        return annotate(self.decoder.paint, image, answer, self.decoder.classes, truth, resize=True)

    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        truths, predictions = unzip_rows(rows)
        if "coco" in self.cfg.PIPELINE.TEST.FORMATS:
            save(COCO_RESULTS, stream_json_list(self._coco_results(truths, predictions, survey)))
        if "kitti" in self.cfg.PIPELINE.TEST.FORMATS:
            for prediction in predictions:
                lines = [
                    KITTI_LINE.format(label.replace(" ", "_"), *box, score)
                    for label, score, box in _objects(prediction)
                ]
                save(f"{KITTI_RESULTS}/{PurePosixPath(prediction.file).stem}.txt", "".join(lines))

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_results(source, truths, self.decoder.classes, survey.category_ids)

    def coco_fields(self, prediction: Prediction, index: int) -> Mapping[str, object]:
        """Return what the COCO result of the object at that index has beyond its box."""
        return {}

    def _coco_results(
        self, truths: Sequence[Truth], predictions: Sequence[Prediction], survey: Survey
    ) -> Iterator[dict[str, object]]:
        category_ids = coco_category_ids(self.decoder.classes, survey.category_ids)
        for image_id, prediction in zip(coco_image_ids(truths), predictions, strict=True):
            for index, (label, score, (x1, y1, x2, y2)) in enumerate(_objects(prediction)):
                if label in category_ids:
                    ids = {"image_id": image_id, "category_id": category_ids[label]}
                    bbox = [x1, y1, x2 - x1, y2 - y1]
                    yield {**ids, "bbox": bbox, "score": score, **self.coco_fields(prediction, index)}


class BoxWriter(PredictionWriter[B]):
    """Says how many boxes were found."""

    box_count = 0

    def add(self, answer: Answer, image: PredictedImage) -> None:
        self.box_count += len(answer.get("boxes", ()))

    def finish(self) -> None:
        log.info(
            f"Found {self.box_count} boxes with a score of at least {self.decoder.score_threshold:.3g}; "
            "PREDICT.SCORE_THRESHOLD sets another"
        )


def _objects(prediction: Prediction) -> Iterator[tuple[str, float, list[float]]]:
    assert prediction.boxes is not None
    return zip(prediction.labels, prediction.scores.tolist(), prediction.boxes.tolist(), strict=True)
