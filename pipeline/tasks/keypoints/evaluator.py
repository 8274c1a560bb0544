"""A keypoint model's result files, which have a file of the points' names beside them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pipeline.errors import UsageError
from pipeline.results.files import as_json
from pipeline.results.names import POINT_NAMES
from pipeline.tasks.boxes.evaluator import BoxEvaluator, BoxWriter
from pipeline.tasks.keypoints.decoder import Points
from pipeline.tasks.keypoints.metrics import coco_keypoints
from pipeline.tasks.result_files import ShapeField, parse_names, parse_numbers, read_results
from pipeline.types import Answer, Prediction, Row, Save, Survey, Truth


class KeypointEvaluator(BoxEvaluator[Points]):
    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        save(POINT_NAMES, as_json(list(self.decoder.points)))
        super().write_results(rows, survey, save)

    def coco_fields(self, prediction: Prediction, index: int) -> Mapping[str, object]:
        return coco_keypoints(prediction, index)

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        order = _read_point_order(source.with_name(POINT_NAMES), list(survey.points))

        def parse_points(written: ArrayLike) -> np.ndarray:
            return np.reshape(parse_numbers(np.ravel(written), 3 * len(order)), (-1, 3))[order]

        field = ShapeField("keypoints", "keypoints", parse_points, _enclosing_bbox)
        return read_results(source, truths, self.decoder.classes, survey.category_ids, shape_field=field)


class KeypointWriter(BoxWriter[Points]):
    def finish(self) -> None:
        super().finish()
        self.save(POINT_NAMES, as_json(list(self.decoder.points)))


def _read_point_order(file: Path, data_names: list[str]) -> list[int]:
    """Return each of the data's points' index in the results. Points that either side only numbers keep their order."""
    numbers = [str(index) for index in range(len(data_names))]
    names = parse_names(file.read_bytes(), file) if file.is_file() else numbers
    if numbers in (names, data_names):
        return list(range(len(data_names)))
    if sorted(names) != sorted(data_names):
        raise UsageError(f"{file} names the points {', '.join(names)}, but the data's are {', '.join(data_names)}")
    return [names.index(name) for name in data_names]


def _enclosing_bbox(points: np.ndarray) -> list[float]:
    """Return the x, y, width and height that COCO gives a result that has only keypoints."""
    return [*points[:, :2].min(0), *np.ptp(points[:, :2], axis=0)]
