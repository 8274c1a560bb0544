"""The decoder of semantic masks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.data.formats.shapes import IGNORE_INDEX
from pipeline.errors import UsageError
from pipeline.imaging.drawing import encode_png
from pipeline.tasks.decoder import Decoder, PredictedImage, Shapes, merge_logits
from pipeline.tasks.masks.drawing import paint_mask
from pipeline.tasks.masks.metrics import compute_metrics
from pipeline.types import Answer, Arrays, PostProcess, Save

CLASSES_CHUNK = "classes"  # the text in a mask's PNG file that names its values, as a JSON list


@dataclass
class Masks(Decoder):
    """Decodes one map, at any stride, of a logit for each class. An answer's `mask` has each pixel's class index.

    Args:
        classes: The names, in the order of the logits. There may be 255 at most.
    """

    classes: Sequence[str]

    paint = staticmethod(paint_mask)
    metrics = staticmethod(compute_metrics)
    drawn_fields = ("mask",)
    rows_hold_answers = False

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        if len(shapes[0]) != 3 or shapes[0][0] != len(self.classes) or len(self.classes) > IGNORE_INDEX:
            expected = f"({len(self.classes)} classes, rows, columns), with {IGNORE_INDEX} classes at most"
            raise UsageError(f"the output must be {expected}, but it is {shapes[0]}")
        return {"task": "segmentation", "classes": list(self.classes)}

    def merge_classes(self, outputs: Sequence[np.ndarray], groups: Sequence[list[int]]) -> Arrays:
        return [merge_logits(outputs[0], groups), *outputs[1:]]

    def agreement(self, one: Answer, other: Answer) -> float:
        return float(np.mean(one["mask"] == other["mask"]))

    def write(self, answer: Answer, photo: PredictedImage, save: Save) -> dict[str, Any]:
        if "mask" not in answer:
            return dict(answer)
        png = encode_png(answer["mask"], {CLASSES_CHUNK: json.dumps(list(self.classes))})
        return {**answer, "mask": save(f"masks/{photo.stem}.png", png)}
