"""A detector's answers."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import Self

from pipeline.errors import UsageError
from pipeline.geometry import box_iou
from pipeline.imaging.drawing import OUTCOME_COLOURS, Picture, annotate, captions
from pipeline.runtime.tiles import with_tiles
from pipeline.tasks.boxes.metrics import metrics
from pipeline.tasks.decoder import Decoder
from pipeline.types import Answer, Row, Truth

MAX_CANDIDATES = 3000  # the most boxes that go into NMS
CLEAR_MARGIN = 0.1  # a box whose score is nearer to the threshold may rightly fall under it in another precision
TWIN_IOU = 0.5
TILE_OVERLAP = 0.25


def paint_truth(picture: Picture, truth: Truth, shapes: np.ndarray) -> None:
    """Each labelled object's box or corners, in the colour of its outcome. A missed one is named."""
    outcomes = truth.details.get("outcome", ["found"] * len(truth.labels))
    for label, shape, outcome in zip(truth.labels, shapes, outcomes, strict=False):
        picture.outline(shape, OUTCOME_COLOURS[outcome])
        if outcome == "missed":
            corners = np.reshape(shape, (-1, 2)) * picture.scale
            picture.write(corners[:, 0].min(), corners[:, 1].max() + 1, f"missed {label}", OUTCOME_COLOURS[outcome])


def paint_boxes(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Answers are in colour, with the best on top."""
    if truth:
        paint_truth(picture, truth, truth.boxes)
    boxes = np.reshape(answer.get("boxes", ()), (-1, 4)) * picture.scale
    for colour, text, box in reversed(list(zip(picture.colours(answer), captions(answer), boxes, strict=False))):
        picture.pen.rectangle(box.tolist(), outline=colour, width=max(2, picture.text_size // 7))
        picture.write(box[0], box[1] - picture.text_size - 1, text, colour)


@dataclass
class Boxes(Decoder):
    """For a map at each stride: four distances in strides, then a logit for each class."""

    classes: Sequence[str]
    score_threshold: float = 0.25
    nms_iou: float = 0.6
    max_detections: int = 100
    _: KW_ONLY
    tile: Sequence[int] = ()  # the height and width of tiles to look at too, in the photo's pixels
    table: bool = False  # for one (4 + classes, cells) table of centre, size and scores instead, as YOLO11 exports

    paint = staticmethod(paint_boxes)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if self.table:
            self._require_shapes(dims[:1], "cells", 2)
            return {"task": "yolo_detection", **self._settings()}
        self._require_shapes(dims, "rows, columns", 3)
        strides = [input_size[0] / shape[1] for shape in dims]
        return {"task": "tiled_detection" if self.tile else "detection", **self._settings(), "strides": strides}

    def _require_shapes(self, dims: Sequence[Sequence[int]], axes: str, rank: int) -> None:
        if any(len(shape) != rank or shape[0] != 4 + len(self.classes) for shape in dims):
            hint = "; for a YOLO export, set MODEL.OUTPUT yolo" if len(dims[0]) == 2 != rank else ""
            raise UsageError(
                f"each output must be (4 + {len(self.classes)} classes, {axes}), but they are {dims}{hint}"
            )

    def _settings(self) -> dict[str, Any]:
        return {
            "classes": list(self.classes),
            "score_threshold": self.score_threshold,
            "nms_iou": self.nms_iou,
            "max_candidates": MAX_CANDIDATES,
            "max_detections": self.max_detections,
        } | ({"tile": list(self.tile), "tile_overlap": TILE_OVERLAP} if self.tile else {})

    def at_threshold(self, score: float) -> Self:
        return replace(self, score_threshold=score)

    def merge_classes(self, outputs: Sequence[np.ndarray], groups: Sequence[list[int]]) -> list[np.ndarray]:
        return [np.stack([*output[:4], *(output[4:][group].max(0) for group in groups)]) for output in outputs]

    def look_closer(self, answer: Answer, image: np.ndarray, look: Callable[[np.ndarray], Any]) -> Answer:
        return with_tiles(dict(answer), image, look, self._settings())

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return metrics(rows, cfg)

    def agreement(self, one: Answer, other: Answer) -> float:
        """The share of the clear boxes, on either side, that have a twin on the other."""
        twins = self.twins(one, other)
        clear = np.concatenate([one["scores"], other["scores"]]) >= self.score_threshold + CLEAR_MARGIN
        return float(np.concatenate([twins.any(1), twins.any(0)])[clear].mean()) if clear.any() else 1.0

    def twins(self, one: Answer, other: Answer) -> np.ndarray:
        """For each object of one answer and each of the other, whether they are the same."""
        same_class = np.equal.outer(np.array(one["labels"], object), np.array(other["labels"], object))
        overlaps = box_iou(np.reshape(one["boxes"], (-1, 1, 4)), np.reshape(other["boxes"], (1, -1, 4)))
        return same_class & (overlaps >= TWIN_IOU)

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return annotate(self.paint, image, answer, self.classes) if {"labels", "scores"} <= answer.keys() else None


class BoxesWithMore(Boxes):
    """For a detector's maps, followed by as many that say more of each cell's object, and perhaps by one for all."""

    def merge_classes(self, outputs: Sequence[np.ndarray], groups: Sequence[list[int]]) -> list[np.ndarray]:
        levels = len(outputs) // 2
        return [*super().merge_classes(outputs[:levels], groups), *outputs[levels:]]
