"""Answers that are boxes with keypoints."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.contracts import MetricsScript, Row
from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, hue
from pipeline.results.files import as_json
from pipeline.results.names import POINT_NAMES
from pipeline.scripts import load_builtin
from pipeline.tasks.boxes.decoder import BoxesWithMore, paint_boxes
from pipeline.tasks.decoder import Answer, Save
from pipeline.tasks.result_files import read_results
from pipeline.tasks.result_names import point_order
from pipeline.types import Survey, Truth

COCO_SIGMAS = (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89)  # in thousandths
SHOWN_POINT = 0.1  # the least score of a point that is drawn
TWIN_DISTANCE = 0.1  # of a box's diagonal: how far twins' points may lie apart, on average


def oks_sigmas(count: int, given: Sequence[float] = ()) -> list[float]:
    """The tolerance of each of that many points in COCO's OKS."""
    if given and len(given) != count:
        raise UsageError(f"MODEL.SIGMAS has {len(given)} values, but there are {count} keypoints")
    return list(given) or ([n / 1000 for n in COCO_SIGMAS] if count == len(COCO_SIGMAS) else [1 / count] * count)


def paint_points(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Over the boxes: true points as white rings, and answers as dots with a colour for each point."""
    paint_boxes(picture, answer, truth)
    scale, size = picture.scale, picture.text_size
    if truth and "keypoints" in truth.details:
        for x, y, visibility in truth.details["keypoints"].reshape(-1, 3):
            if visibility > 0:
                picture.pen.circle((x * scale, y * scale), size / 5 + 1, outline="black", width=3)
                picture.pen.circle((x * scale, y * scale), size / 5, outline="white")
    for points in answer.get("keypoints", ()):
        for number, (x, y, score) in enumerate(points):
            if score >= SHOWN_POINT:
                picture.pen.circle((x * scale, y * scale), size / 4, fill=hue(number), outline="black")


@dataclass
class Points(BoxesWithMore):
    """For a detector's maps, then a map at each stride with two offsets and a logit for each point."""

    points: Sequence[str] = field(default=(), kw_only=True)

    kind = "points"
    _paint = staticmethod(paint_points)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        boxes, points = dims[: len(dims) // 2], dims[len(dims) // 2 :]
        if [[3 * len(self.points), *shape[1:]] for shape in boxes] != list(map(list, points)):
            raise UsageError(f"the maps of boxes must be followed by as many of 3 * {len(self.points)} points: {dims}")
        return super().entry(boxes, input_size) | {"task": "keypoints", "points": list(self.points)}

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return load_builtin("tasks.keypoints.row_metrics", MetricsScript).metrics(rows, cfg)

    def twins(self, one: Answer, other: Answer) -> np.ndarray:
        a, b = (np.reshape(answer["keypoints"], (-1, len(self.points), 3))[..., :2] for answer in (one, other))
        boxes = np.reshape(one["boxes"], (-1, 4))
        diagonals = np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1)
        distances = np.linalg.norm(a[:, None] - b, axis=3).mean(2)
        return super().twins(one, other) & (distances <= TWIN_DISTANCE * diagonals[:, None])

    def finish(self, save: Save) -> None:
        super().finish(save)
        save(POINT_NAMES, as_json(list(self.points)))

    def write_test(self, rows: Sequence[Row], survey: Survey, save: Save) -> dict[str, Any]:
        save(POINT_NAMES, as_json(list(self.points)))
        return super().write_test(rows, survey, save)

    def read(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        order = point_order(source, survey.points)
        for answer in read_results(source, truths, self.classes, survey.category_ids, "points", len(survey.points)):
            yield answer | {"keypoints": [points[order] for points in answer["keypoints"]]}
