"""The decoders of a classifier (of a logit for each class, or of a binary task's one), and how a class is drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.class_axes import ClassAxis
from pipeline.errors import UsageError
from pipeline.imaging.drawing import WHITE, Picture, format_captions
from pipeline.runtime.image import Frame
from pipeline.runtime.kinds.classes import class_scores
from pipeline.tasks.classes.metrics import compute_metrics
from pipeline.tasks.decoder import Decoder, Shapes
from pipeline.types import Answer, PostProcess

TOP_K = 5


def paint_class(picture: Picture, answer: Answer) -> None:
    """Write the best class in the corner."""
    if answer["labels"]:
        picture.write(2, 2, format_captions(answer)[0], WHITE)


@dataclass
class Classes(Decoder):
    """Decodes a logit for each class, by a softmax. An answer has the five best.

    Args:
        classes: The names, in the order of the logits.
    """

    classes: Sequence[str]

    paint = staticmethod(paint_class)
    metrics = staticmethod(compute_metrics)

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        logit_count = math.prod(shapes[0])
        if logit_count != len(self.classes):
            raise UsageError(f"the model gives {logit_count} logits, but there are {len(self.classes)} classes")
        return {"task": "classification", "classes": list(self.classes), "top_k": TOP_K}

    def scores(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return every class's score, where an answer has only the best."""
        return class_scores(outputs[0], self.manifest_entry([outputs[0].shape], ())).astype(np.float32)

    def decode_softmax(self, outputs: Sequence[np.ndarray], frame: Frame, floor: float) -> Answer:
        scores = self.scores(outputs)
        return {"labels": list(self.classes), "scores": scores.tolist()}  # all, since --classes may drop the best

    def class_axes(self, shapes: Shapes) -> dict[int, ClassAxis]:
        return {0: ClassAxis(int(np.argmax(shapes[0])), is_softmax=True)}

    def agreement(self, one: Answer, other: Answer) -> float:
        return float(one["labels"][0] == other["labels"][0])


@dataclass
class Binary(Classes):
    """Decodes one logit, by a sigmoid.

    Args:
        classes: The negative name, then the positive.
        threshold: The probability from which an image is positive. Scores are shifted so that it comes to 0.5.
    """

    threshold: float = 0.5

    def class_axes(self, shapes: Shapes) -> dict[int, ClassAxis]:
        return {}  # one logit has no classes to merge

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        logit_count = math.prod(shapes[0])
        if logit_count != 1 or len(self.classes) != 2:
            raise UsageError(f"a binary task has one logit and two classes, not {logit_count} and {self.classes}")
        return {"task": "binary", "classes": list(self.classes), "top_k": TOP_K, "threshold": self.threshold}
