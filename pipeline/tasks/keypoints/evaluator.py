"""A keypoint model's result files, which name their points."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.results.files import as_json
from pipeline.results.names import POINT_NAMES
from pipeline.tasks.boxes.evaluator import BoxEvaluator, BoxWriter
from pipeline.tasks.keypoints.decoder import Points
from pipeline.tasks.result_files import read_results
from pipeline.tasks.result_names import point_order
from pipeline.types import Answer, Row, Save, Survey, Truth


class KeypointEvaluator(BoxEvaluator[Points]):
    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        save(POINT_NAMES, as_json(list(self.decoder.points)))
        super().write_results(rows, survey, save)

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        order = point_order(source, survey.points)
        for answer in read_results(
            source, truths, self.decoder.classes, survey.category_ids, "points", len(survey.points)
        ):
            yield answer | {"keypoints": [points[order] for points in answer["keypoints"]]}


class KeypointWriter(BoxWriter[Points]):
    def finish(self) -> None:
        super().finish()
        self.save(POINT_NAMES, as_json(list(self.decoder.points)))
