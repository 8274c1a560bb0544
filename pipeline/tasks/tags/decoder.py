"""The decoder of tags, and how they are drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.class_axes import ClassAxis, to_cutoffs
from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, format_captions
from pipeline.tasks.decoder import Decoder, Shapes
from pipeline.tasks.tags.metrics import compute_metrics
from pipeline.types import Answer, PostProcess

SCORE_MARGIN = 0.05  # a tag whose score is nearer to its threshold may rightly cross it in another precision


def paint_tags(picture: Picture, answer: Answer) -> None:
    """Write the tags in the corner, one below the other."""
    for line, (text, colour) in enumerate(zip(format_captions(answer), picture.colours(answer), strict=True)):
        picture.write(2, 2 + line * (picture.text_size + 3), text, colour)


@dataclass
class TagScores(Decoder):
    """Decodes a logit for each tag. An answer has the tags that reach their thresholds, and `all_scores`.

    Args:
        classes: The tags' names, in the order of the logits.
        thresholds: A score threshold for each tag. With none, each is 0.5.
    """

    classes: Sequence[str]
    thresholds: Sequence[float] = ()

    paint = staticmethod(paint_tags)
    metrics = staticmethod(compute_metrics)
    drawn_fields = ("labels",)

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        logit_count, thresholds = math.prod(shapes[0]), self._tag_thresholds()
        if not logit_count == len(self.classes) == len(thresholds):
            counts = f"{logit_count} logits, {len(self.classes)} tags and {len(thresholds)} thresholds"
            raise UsageError(f"each tag needs a logit and a threshold, but there are {counts}")
        return {"task": "tags", "classes": list(self.classes), "thresholds": thresholds}

    def class_axes(self, shapes: Shapes) -> dict[int, ClassAxis]:
        return {0: ClassAxis(int(np.argmax(shapes[0])), cutoffs=to_cutoffs(self._tag_thresholds()))}

    def agreement(self, one: Answer, other: Answer) -> float:
        """Return 1 if each tag is on the same side of its threshold in both answers, or nearly has the same score."""
        first, second = self._margins(one), self._margins(other)
        return float((((first >= 0) == (second >= 0)) | (np.abs(first - second) < SCORE_MARGIN)).all())

    def _tag_thresholds(self) -> list[float]:
        return list(self.thresholds) or [0.5] * len(self.classes)

    def _margins(self, answer: Answer) -> np.ndarray:
        return np.subtract([answer["all_scores"][name] for name in self.classes], self._tag_thresholds())
