"""Reading result files of rotated boxes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pipeline.tasks.boxes.evaluator import BoxEvaluator
from pipeline.tasks.result_files import ShapeField, read_results
from pipeline.tasks.rotated.decoder import Corners
from pipeline.types import Answer, Survey, Truth


class RotatedEvaluator(BoxEvaluator[Corners]):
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
