"""What shared code may ask of the task `rotated`: its evaluator, its shapes for drafts, and its TaskSpec."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.data.drafts import ShapeConverter, with_scores
from pipeline.data.formats.shapes import POLYGON, RLE, ROTATED, Shape
from pipeline.imaging.figures import polygon_path
from pipeline.runtime.kinds.rotated import ROTATED as ROTATED_KIND
from pipeline.tasks.boxes.evaluator import BoxEvaluator
from pipeline.tasks.boxes.matching import Matching
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.result_files import ShapeField, read_results
from pipeline.tasks.rotated.decoder import Corners
from pipeline.tasks.rotated.metrics import BY_ROTATED_BOX
from pipeline.types import Answer, Paths, Prediction, Survey, Truth


class RotatedEvaluator(BoxEvaluator[Corners]):
    @property
    def matching(self) -> Matching:
        return BY_ROTATED_BOX

    def outline(self, record: Truth | Prediction, index: int) -> Paths:
        return polygon_path((record.details if isinstance(record, Truth) else record.per_object)["corners"][index])

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        field = ShapeField("corners", "segmentation", _parse_corners)
        for answer in read_results(source, truths, self.decoder.classes, survey.category_ids, shape_field=field):
            corners = np.reshape(answer["corners"], (-1, 4, 2))
            yield answer | {"boxes": np.hstack([corners.min(1), corners.max(1)]).tolist()}


def _parse_corners(written: object) -> list[list[float]]:
    corners = np.array(written, float)
    if corners.size != 8 or not np.isfinite(corners).all():
        raise ValueError("a rotated box is four corners, each a finite x and y")
    return corners.reshape(4, 2).tolist()


def rotated_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    outlines = np.reshape(answer["corners"], (-1, 8)).tolist()
    return with_scores(list(map(Shape.from_corners, answer["labels"], outlines)), answer)


SPEC = replace(
    BOXES,
    name="rotated",
    model_folder="rotated",
    config="rotated.yml",
    config_follows_format=False,
    dataset_scripts=("rotated",),
    shapes={POLYGON, ROTATED, RLE},
    labels_noun="outlines",
    kinds=(ROTATED_KIND,),
    decoder=Corners,
    evaluator=RotatedEvaluator,
    to_shapes=ShapeConverter(ROTATED, rotated_shapes),
)
