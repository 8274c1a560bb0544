"""The decoders of boxes (of maps and YOLO's table, with NMS, and of queries, without), and how boxes are drawn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
from typing_extensions import Self

from pipeline.class_axes import ClassAxis, to_cutoffs
from pipeline.errors import UsageError
from pipeline.geometry import box_iou
from pipeline.imaging.drawing import Picture, format_captions
from pipeline.runtime.image import Frame
from pipeline.runtime.tiles import merge_tile_predictions
from pipeline.tasks.boxes.metrics import compute_metrics
from pipeline.tasks.decoder import Decoder, Shapes
from pipeline.types import Answer, Arrays, PostProcess

MAX_CANDIDATES = 3000  # that go into NMS
SCORE_MARGIN = 0.1  # a box whose score is nearer to the threshold may rightly fall under it in another precision
SAME_OBJECT_IOU = 0.5
TILE_OVERLAP = 0.25


def paint_boxes(picture: Picture, answer: Answer) -> None:
    """Draw the boxes, with the best on top."""
    boxes = np.reshape(answer.get("boxes", ()), (-1, 4)) * picture.scale
    for colour, text, box in reversed(list(zip(picture.colours(answer), format_captions(answer), boxes, strict=False))):
        picture.pen.rectangle(box.tolist(), outline=colour, width=max(2, picture.text_size // 7))
        picture.write(box[0], box[1] - picture.text_size - 1, text, colour)


@dataclass
class Boxes(Decoder):
    """Decodes a map for each stride, of four distances in strides and then a logit for each class.

    Args:
        classes: The names, in the order of the logits.
        score_threshold: The lowest score that is reported.
        nms_iou: The IoU above which NMS drops the worse of two boxes of one class.
        max_detections: The most boxes in an answer.
        class_thresholds: The classes that have a threshold of their own, in place of score_threshold.
        tile: The height and width of tiles to run the model on too, in the image's pixels.
        table: Decode one (4 + classes, cells) table of centre, size and scores instead, as YOLO11 exports.
    """

    classes: Sequence[str]
    score_threshold: float = 0.25
    nms_iou: float = 0.6
    max_detections: int = 100
    _: KW_ONLY
    class_thresholds: Mapping[str, float] = field(default_factory=dict)
    tile: Sequence[int] = ()
    table: bool = False

    paint = staticmethod(paint_boxes)
    metrics = staticmethod(compute_metrics)

    @property
    def thresholds(self) -> dict[str, float]:
        """The lowest score that is reported for each class."""
        return {name: self.class_thresholds.get(name, self.score_threshold) for name in self.classes}

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        if self.table:
            self._require_shapes(shapes[:1], "cells", rank=2)
            return {"task": "yolo_detection", **self._settings()}
        self._require_shapes(shapes, "rows, columns", rank=3)
        strides = [input_size[0] / shape[1] for shape in shapes]
        return {"task": "tiled_detection" if self.tile else "detection", **self._settings(), "strides": strides}

    def _require_shapes(self, shapes: Shapes, axes: str, rank: int) -> None:
        if any(len(shape) != rank or shape[0] != 4 + len(self.classes) for shape in shapes):
            hint = "; for a YOLO export, set MODEL.OUTPUT yolo" if len(shapes[0]) == 2 and not self.table else ""
            expected = f"(4 + {len(self.classes)} classes, {axes})"
            raise UsageError(f"each output must be {expected}, but they are {shapes}{hint}")

    def _settings(self) -> PostProcess:
        settings: PostProcess = {
            "classes": list(self.classes),
            "score_threshold": self.score_threshold,
            "nms_iou": self.nms_iou,
            "max_candidates": MAX_CANDIDATES,
            "max_detections": self.max_detections,
        }
        if self.class_thresholds:
            settings |= {"thresholds": list(self.thresholds.values()), "fitted_threshold": self.score_threshold}
        if self.tile:
            settings |= {"tile": list(self.tile), "tile_overlap": TILE_OVERLAP}
        return settings

    def at_threshold(self, score: float) -> Self:
        return replace(self, score_threshold=score, class_thresholds={})

    def class_axes(self, shapes: Shapes) -> dict[int, ClassAxis]:
        if self.table:  # of scores, not logits
            return {0: ClassAxis(start=4)}
        return dict.fromkeys(range(len(shapes)), ClassAxis(start=4, cutoffs=to_cutoffs(self.thresholds.values())))

    def merge_tile_predictions(
        self, answer: Answer, image: np.ndarray, predict: Callable[[np.ndarray], Answer]
    ) -> Answer:
        return merge_tile_predictions(answer, image, predict, self._settings())

    def agreement(self, one: Answer, other: Answer) -> float:
        """Return the share of either answer's confident objects that the other has too."""
        is_same = self.same_objects(one, other)
        is_matched = np.concatenate([is_same.any(1), is_same.any(0)])
        thresholds = np.array([*map(self.thresholds.get, [*one["labels"], *other["labels"]])], float)
        is_confident = np.concatenate([one["scores"], other["scores"]]) >= thresholds + SCORE_MARGIN
        return float(is_matched[is_confident].mean()) if is_confident.any() else 1.0

    def same_objects(self, one: Answer, other: Answer) -> np.ndarray:
        """Return whether each object of one answer is the same as each of the other, as a matrix."""
        same_class = np.equal.outer(np.array(one["labels"], object), np.array(other["labels"], object))
        iou = box_iou(np.reshape(one["boxes"], (-1, 1, 4)), np.reshape(other["boxes"], (1, -1, 4)))
        return same_class & (iou >= SAME_OBJECT_IOU)


class BoxesWithBranch(Boxes):
    """The base for a detector's maps that are followed by another branch's, and perhaps by one map for all."""

    def class_axes(self, shapes: Shapes) -> dict[int, ClassAxis]:
        return super().class_axes(shapes[: len(shapes) // 2])


@dataclass
class Queries(Boxes):
    """Decodes (queries, 4) of centre and size in shares of the input, then (queries, classes) of logits, with no NMS.

    Args:
        exclusive: The values are the logarithms of a softmax, and only each query's best class counts.
            The other arguments are those of `Boxes`.
    """

    exclusive: bool = field(default=False, kw_only=True)

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        queries, classes = shapes[0][0], len(self.classes)
        if list(map(list, shapes)) != [[queries, 4], [queries, classes]]:
            raise UsageError(f"the outputs must be (queries, 4) and (queries, {classes} classes), not {shapes}")
        settings = self._settings()
        del settings["nms_iou"]
        return {"task": "exclusive_queries" if self.exclusive else "queries", **settings}

    def decode_softmax(self, outputs: Sequence[np.ndarray], frame: Frame, floor: float) -> Answer | None:
        if not self.exclusive or self.tile:
            return None
        shares = np.exp(outputs[1].astype(np.float64)).clip(1e-30, 1 - 1e-9)
        each_alone = replace(self.at_threshold(floor), exclusive=False, max_detections=MAX_CANDIDATES)
        return each_alone.decode([outputs[0], np.log(shares / (1 - shares))], frame)

    def class_axes(self, shapes: Shapes) -> dict[int, ClassAxis]:
        cutoffs = () if self.exclusive else to_cutoffs(self.thresholds.values())
        return {1: ClassAxis(axis=1, is_softmax=self.exclusive, cutoffs=cutoffs)}

    def align_outputs(self, outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> Arrays:
        """Put the queries in the order of `expected`. Rounding may swap two in a model that ranks them."""
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        _, order = linear_sum_assignment(cdist(np.hstack(expected), np.hstack(outputs), "sqeuclidean"))
        return [output[order] for output in outputs]
