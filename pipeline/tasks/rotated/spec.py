"""The task `rotated`: boxes at any angle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import (
    POLYGON,
    ROTATED,
    RUNS,
    Shape,
    rotated,
)
from pipeline.runtime.kinds.rotated import ROTATED as ROTATED_KIND
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.rotated.decoder import Corners
from pipeline.tasks.rotated.evaluator import RotatedEvaluator
from pipeline.types import Answer


def _rotated_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    corners = np.reshape(answer["corners"], (-1, 8)).tolist()
    return [rotated(label, own) for label, own in zip(answer["labels"], corners, strict=True)]


SPEC = replace(
    BOXES,
    name="rotated",
    model_folder="rotated",
    config="rotated.yml",
    config_follows_format=False,
    dataset_scripts=("rotated",),
    shapes={POLYGON, ROTATED, RUNS},
    labels_noun="outlines",
    kinds=(ROTATED_KIND,),
    decoder=Corners,
    evaluator=RotatedEvaluator,
    to_shapes=ShapeConverter(ROTATED, _rotated_shapes),
)
