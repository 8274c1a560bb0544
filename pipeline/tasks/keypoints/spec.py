"""The task `keypoints`: boxes, each with named points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats import shapes as drawn
from pipeline.data.formats.shapes import POINT, SKELETON, Shape
from pipeline.runtime.kinds.points import POINTS
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.boxes.spec import box_shapes
from pipeline.tasks.keypoints.decoder import Points
from pipeline.tasks.keypoints.evaluator import KeypointEvaluator, KeypointWriter
from pipeline.types import Answer

SURE_POINT = 0.1  # a point with a lower score is left unlabelled


def _keypoint_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    shapes = box_shapes(answer, size, classes, points)
    for shape, found in zip(shapes, answer.get("keypoints", ()), strict=False):
        shape.points = _sure_points(dict(zip(points, np.asarray(found).tolist(), strict=True)), size)
    return shapes


def _sure_points(scored: drawn.Points, size: Sequence[int]) -> drawn.Points:
    """As labels have them: x, y and 2, or zeros for a point that is doubtful or outside the photo."""
    return {
        name: (x, y, 2) if score >= SURE_POINT and 0 <= x <= size[1] and 0 <= y <= size[0] else (0, 0, 0)
        for name, (x, y, score) in scored.items()
    }


SPEC = replace(
    BOXES,
    name="keypoints",
    model_folder="keypoints",
    config="pose.yml",
    config_follows_format=False,
    dataset_scripts=("keypoints",),
    shapes={POINT, SKELETON},
    labels_noun="keypoints",
    kinds=(POINTS,),
    decoder=Points,
    evaluator=KeypointEvaluator,
    prediction_writer=KeypointWriter,
    to_shapes=ShapeConverter(POINT, _keypoint_shapes),
)
