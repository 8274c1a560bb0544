"""A detector's answers."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._drawing import annotate
from .._errors import UsageError
from .._files import json_list
from .._log import log
from .._records import Prediction, Survey, Truth
from .._scripts import load_builtin
from ._decoder import Answer, Decoder, Photo, Row, Save, columns
from ._result_files import coco_results, kitti_results, read_results, yolo_rows

MAX_CANDIDATES = 3000  # the most boxes that go into NMS
CLEAR_MARGIN = 0.1  # a box whose score is nearer to the threshold may rightly fall under it in another precision
TWIN_IOU = 0.5


@dataclass
class Boxes(Decoder):
    """For a map at each stride: four distances in strides, then a logit for each class."""

    classes: Sequence[str]
    score_threshold: float = 0.25
    nms_iou: float = 0.6
    max_detections: int = 100
    _: KW_ONLY
    yolo_labels: bool = False  # whether predict also writes drafts for labelling
    formats: Sequence[str] = ()  # the benchmarks in whose form a test also writes its results
    _written: int = field(default=0, init=False, repr=False)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if any(len(shape) != 3 or shape[0] < 4 + len(self.classes) for shape in dims):
            raise UsageError(
                f"each output must be (4 + {len(self.classes)} classes, rows, columns), but they are {dims}"
            )
        return {
            "task": "detection",
            "classes": list(self.classes),
            "score_threshold": self.score_threshold,
            "nms_iou": self.nms_iou,
            "max_candidates": MAX_CANDIDATES,
            "max_detections": self.max_detections,
            "strides": [input_size[0] / shape[1] for shape in dims],
        }

    def at_threshold(self, score: float) -> Self:
        return replace(self, score_threshold=score)

    def agreement(self, one: Answer, other: Answer) -> float:
        """The share of the clear boxes, on either side, that have a twin on the other."""
        twins = (_overlaps(one["boxes"], other["boxes"]) >= TWIN_IOU) & np.equal.outer(
            np.array(one["labels"], object), np.array(other["labels"], object)
        )
        clear = np.concatenate([one["scores"], other["scores"]]) >= self.score_threshold + CLEAR_MARGIN
        return float(np.concatenate([twins.any(1), twins.any(0)])[clear].mean()) if clear.any() else 1.0

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return annotate(image, answer, self.classes) if {"labels", "scores"} <= answer.keys() else None

    def write(self, answer: Answer, photo: Photo, save: Save) -> Answer:
        self._written += len(answer.get("boxes", ()))
        if self.yolo_labels and {"labels", "boxes"} <= answer.keys():
            save(f"labels/{photo.stem}.txt", yolo_rows(answer, photo.size, self.classes))
        return answer

    def finish(self, save: Save) -> None:
        log.info(
            f"Found {self._written} boxes with a score of at least {self.score_threshold} (PREDICT.SCORE_THRESHOLD)"
        )
        if self.yolo_labels:
            save("labels/classes.txt", "".join(f"{name}\n" for name in self.classes))

    def write_test(self, rows: Sequence[Row], survey: Survey, save: Save) -> dict[str, Any]:
        truths, predictions = columns(rows)
        if "coco" in self.formats:
            save("coco_results.json", json_list(coco_results(truths, predictions, self.classes, survey.category_ids)))
        for stem, text in kitti_results(predictions) if "kitti" in self.formats else ():
            save(f"kitti_results/{stem}.txt", text)
        return load_builtin("eval._details").detection_details(truths, predictions, list(self.classes))

    def draw_test(self, image: np.ndarray, row: Row, threshold: float | None = None) -> np.ndarray:
        shown: Prediction = row["prediction"].above(self.score_threshold if threshold is None else threshold)
        return annotate(image, shown.to_json(), self.classes, row["truth"], resize=True)

    def read(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_results(source, truths, self.classes, survey.category_ids, boxes=True)


def _overlaps(one: Any, other: Any) -> np.ndarray:
    """The IoU of each box of one list with each of the other."""
    a, b = np.reshape(one, (-1, 1, 4)), np.reshape(other, (1, -1, 4))
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
    return shared / ((a[..., 2:] - a[..., :2]).prod(2) + (b[..., 2:] - b[..., :2]).prod(2) - shared)
