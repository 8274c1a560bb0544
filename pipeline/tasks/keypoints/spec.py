"""What shared code may ask of the task `keypoints`: its evaluator, its shapes for drafts, and its TaskSpec."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import KEYPOINT, SKELETON, Shape
from pipeline.errors import UsageError
from pipeline.imaging.figures import make_mark
from pipeline.results.files import as_json
from pipeline.results.names import POINT_NAMES
from pipeline.runtime.draft_rules import MIN_POINT_SCORE
from pipeline.runtime.kinds.keypoints import KEYPOINTS as KEYPOINTS_KIND
from pipeline.tasks.boxes.error_analysis import RIGHT, Outcome
from pipeline.tasks.boxes.evaluator import BoxEvaluator
from pipeline.tasks.boxes.matching import Matching
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.boxes.spec import BoxWriter, box_shapes
from pipeline.tasks.keypoints.decoder import Points
from pipeline.tasks.keypoints.metrics import coco_keypoints, match_by_pose
from pipeline.tasks.result_files import ShapeField, parse_names, parse_numbers, read_results
from pipeline.types import Answer, Mark, Prediction, Row, Save, Survey, Truth

VISIBLE, UNLABELLED = 2, (0, 0, 0)


class KeypointEvaluator(BoxEvaluator[Points]):
    @property
    def matching(self) -> Matching:
        return match_by_pose(self.cfg)

    def pair_marks(self, row: Row, outcome: Outcome) -> list[Mark]:
        """Join each of the answer's points to its true place."""
        assert row["prediction"].keypoints is not None
        true = row["truth"].details["keypoints"][outcome.gt]
        said, true = row["prediction"].keypoints[outcome.detection, true[:, 2] > 0, :2], true[true[:, 2] > 0, :2]
        labels, is_right = [row["truth"].labels[outcome.gt]], outcome.kind == RIGHT
        lines_and_dots = [*np.hstack([said, true]).tolist(), *said.tolist()]
        return [
            make_mark(lines_and_dots, "right" if is_right else "misfit", labels, minor=is_right),
            make_mark(true.tolist(), "label", labels, minor=is_right),
        ]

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


def keypoint_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    """Return the boxes with their points. One that is doubtful or outside the image is left unlabelled."""
    shapes = box_shapes(answer, size, classes, points)
    for shape, keypoints in zip(shapes, answer.get("keypoints", ()), strict=False):
        shape.keypoints = {
            name: (x, y, VISIBLE)
            if score >= MIN_POINT_SCORE and 0 <= x <= size[1] and 0 <= y <= size[0]
            else UNLABELLED
            for name, (x, y, score) in zip(points, np.asarray(keypoints).tolist(), strict=True)
        }
    return shapes


SPEC = replace(
    BOXES,
    name="keypoints",
    model_folder="keypoints",
    config="pose.yml",
    config_follows_format=False,
    dataset_scripts=("keypoints",),
    shapes={KEYPOINT, SKELETON},
    labels_noun="keypoints",
    kinds=(KEYPOINTS_KIND,),
    decoder=Points,
    evaluator=KeypointEvaluator,
    prediction_writer=KeypointWriter,
    to_shapes=ShapeConverter(KEYPOINT, keypoint_shapes),
)
