"""The evaluator of boxes, and the base of those whose objects have another shape."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeVar

import numpy as np

from pipeline.imaging.figures import Figure, Panel, make_mark, polygon_path
from pipeline.results.files import stream_json_list
from pipeline.results.names import COCO_RESULTS, KITTI_RESULTS
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.boxes.error_analysis import (
    MISFIT,
    MISSED,
    RIGHT,
    Outcome,
    analyse_errors,
    find_outcomes,
    to_mistake,
)
from pipeline.tasks.boxes.matching import BY_BOX, MIN_FIT, Matcher, Matches, Matching
from pipeline.tasks.boxes.thresholds import fit_thresholds
from pipeline.tasks.evaluator import Evaluator
from pipeline.tasks.metrics import thresholds_by_class, unzip_rows
from pipeline.tasks.result_files import coco_category_ids, coco_image_ids, read_results
from pipeline.tasks.worst_images import Mistake
from pipeline.types import Answer, Details, Mark, Metrics, Paths, Prediction, Row, Save, Survey, Truth

KITTI_LINE = "{} -1 -1 -10 {:.4f} {:.4f} {:.4f} {:.4f} -1 -1 -1 -1000 -1000 -1000 -10 {:.8f}\n"

B = TypeVar("B", bound=Boxes)


class BoxEvaluator(Evaluator[B]):
    @property
    def matching(self) -> Matching:
        return BY_BOX

    def outline(self, record: Truth | Prediction, index: int) -> Paths:
        """Return the shape to draw for the object at that index."""
        assert record.boxes is not None
        return polygon_path(record.boxes[index])

    def pair_marks(self, row: Row, outcome: Outcome) -> list[Mark]:
        """Return what else shows how an answer lies on its label."""
        return []

    def fit_thresholds(self, rows: Sequence[Row], goal: str, target: float) -> Metrics:
        return fit_thresholds(self._match(rows), self.decoder.classes, goal, target)

    def cross_fit(self, rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
        predict = self.cfg.PIPELINE.PREDICT
        fitted = self.fit_thresholds(others, predict.FIT_THRESHOLD, predict.FIT_TARGET)
        if not self.decoder.class_thresholds:  # as in a checkpoint from before 0.3
            fitted = {name: value for name, value in fitted.items() if "/" not in name}
        thresholds = thresholds_by_class(fitted, self.decoder.classes, predict.SCORE_THRESHOLD)
        return [row | {"thresholds": thresholds} for row in rows]

    def details(self, rows: Sequence[Row]) -> Details:
        decoder, matching, (truths, _) = self.decoder, self.matching, unzip_rows(rows)
        details = analyse_errors(self._match(rows), self._is_shown(rows), truths, decoder.classes, matching.misfit)
        details |= {"matching": f"{matching.measure} is at least {MIN_FIT}", "threshold": decoder.score_threshold}
        return details | {"thresholds": decoder.thresholds} if decoder.class_thresholds else details

    def figure(self, image: np.ndarray, row: Row) -> Figure:
        truth, prediction, matches = row["truth"], row["prediction"], self._match([row])
        ignored = np.flatnonzero(~matches.is_counted).tolist()
        marks = [make_mark(self.outline(truth, index), "ignored", minor=True) for index in ignored]
        for outcome in find_outcomes(matches, self._is_shown([row])):
            kind, gt, detection = outcome
            if kind == RIGHT:
                caption, labels = f"{truth.labels[gt]} {prediction.scores[detection]:.2f}", [truth.labels[gt]]
                marks.append(make_mark(self.outline(prediction, detection), "right", labels, caption, minor=True))
            else:
                marks += self._mistake_marks(
                    row, outcome, to_mistake(matches, outcome, self.decoder.classes, self.matching.misfit)
                )
            if kind in (RIGHT, MISFIT):
                marks += self.pair_marks(row, outcome)
        return Figure([Panel(image, marks)])

    def _mistake_marks(self, row: Row, outcome: Outcome, mistake: Mistake) -> list[Mark]:
        kind, gt, detection = outcome
        if kind == MISSED:
            return [make_mark(self.outline(row["truth"], gt), "missed", mistake.labels, mistake.note)]
        shape, caption = self.outline(row["prediction"], detection), mistake.note
        if kind == MISFIT:
            label = make_mark(self.outline(row["truth"], gt), "label", mistake.labels)
            return [label, make_mark(shape, "misfit", mistake.labels, caption)]
        return [make_mark(shape, "false", mistake.labels, f"{caption} {row['prediction'].scores[detection]:.2f}")]

    def _match(self, rows: Sequence[Row]) -> Matches:
        return Matcher(*unzip_rows(rows), self.decoder.classes, self.matching).match()

    def _is_shown(self, rows: Sequence[Row]) -> np.ndarray:
        """Return whether each detection of the rows reaches its class's threshold."""
        own = self.decoder.thresholds
        thresholds = [row.get("thresholds", own).get(label, 1) for row in rows for label in row["prediction"].labels]
        return np.concatenate([row["prediction"].scores for row in rows]) >= thresholds

    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        truths, predictions = unzip_rows(rows)
        if "coco" in self.cfg.PIPELINE.TEST.FORMATS:
            save(COCO_RESULTS, stream_json_list(self._coco_results(truths, predictions, survey)))
        if "kitti" in self.cfg.PIPELINE.TEST.FORMATS:
            for prediction in predictions:
                objects = _objects(prediction)
                lines = [KITTI_LINE.format(label.replace(" ", "_"), *box, score) for label, score, box in objects]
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


def _objects(prediction: Prediction) -> Iterator[tuple[str, float, list[float]]]:
    assert prediction.boxes is not None
    return zip(prediction.labels, prediction.scores.tolist(), prediction.boxes.tolist(), strict=True)
