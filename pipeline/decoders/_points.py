"""Answers that are boxes with keypoints."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._contracts.records import Survey, Truth
from .._errors import UsageError
from ._boxes import Boxes
from ._decoder import Answer
from ._result_files import read_results

COCO_SIGMAS = (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89)  # in thousandths
TWIN_DISTANCE = 0.1  # of a box's diagonal: how far twins' points may lie apart, on average


def oks_sigmas(count: int, given: Sequence[float] = ()) -> list[float]:
    """The tolerance of each of that many points in COCO's OKS."""
    if given and len(given) != count:
        raise UsageError(f"MODEL.SIGMAS has {len(given)} values, but there are {count} keypoints")
    return list(given) or ([n / 1000 for n in COCO_SIGMAS] if count == len(COCO_SIGMAS) else [1 / count] * count)


@dataclass
class Points(Boxes):
    """For a detector's maps, then a map at each stride with two offsets and a logit for each point."""

    points: Sequence[str] = field(default=(), kw_only=True)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        boxes, points = dims[: len(dims) // 2], dims[len(dims) // 2 :]
        if [[3 * len(self.points), *shape[1:]] for shape in boxes] != list(map(list, points)):
            raise UsageError(f"the maps of boxes must be followed by as many of 3 * {len(self.points)} points: {dims}")
        return super().entry(boxes, input_size) | {"task": "keypoints", "points": list(self.points)}

    def twins(self, one: Answer, other: Answer) -> np.ndarray:
        a, b = (np.reshape(answer["keypoints"], (-1, len(self.points), 3))[..., :2] for answer in (one, other))
        boxes = np.reshape(one["boxes"], (-1, 4))
        diagonals = np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1)
        distances = np.linalg.norm(a[:, None] - b, axis=3).mean(2)
        return super().twins(one, other) & (distances <= TWIN_DISTANCE * diagonals[:, None])

    def read(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_results(source, truths, self.classes, survey.category_ids, "points", len(survey.points))
