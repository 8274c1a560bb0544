"""A segmenter's answers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, annotate, as_png, hue
from pipeline.tasks.decoder import Decoder, PredictedImage, summed_logits
from pipeline.tasks.masks.row_metrics import metrics
from pipeline.tasks.result_names import CLASSES_CHUNK, IGNORE
from pipeline.types import Answer, Row, Save, Truth


def paint_mask(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Tints each pixel by its class, darkens the ignored ones, and lists the classes that are present."""
    numbers = Image.fromarray(answer["mask"].astype(np.uint8, copy=False))
    colours = numbers.resize(picture.image.size, Image.Resampling.NEAREST)
    palette = [hue(number) if number < len(picture.classes) else (0, 0, 0) for number in range(256)]
    colours.putpalette([part for colour in palette for part in colour])
    picture.image.paste(Image.blend(picture.image, colours.convert("RGB"), 0.5))
    size = picture.text_size
    for line, label in enumerate(answer["labels"][: picture.image.height // (2 * size)]):
        picture.write(2, 2 + line * (size + 3), label, picture.colour(label))


@dataclass
class Masks(Decoder):
    """For one map, at any stride, of a logit for each class."""

    classes: Sequence[str]

    paint = staticmethod(paint_mask)
    rows_hold_answers = False

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if len(dims[0]) != 3 or not dims[0][0] == len(self.classes) <= IGNORE:
            wanted = f"({len(self.classes)} classes, rows, columns), with {IGNORE} classes at most"
            raise UsageError(f"the output must be {wanted}, but it is {dims[0]}")
        return {"task": "segmentation", "classes": list(self.classes)}

    def merge_classes(self, outputs: Sequence[np.ndarray], groups: Sequence[list[int]]) -> list[np.ndarray]:
        return [summed_logits(outputs[0], groups), *outputs[1:]]

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return metrics(rows, cfg)

    def agreement(self, one: Answer, other: Answer) -> float:
        return float(np.mean(one["mask"] == other["mask"]))

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return annotate(paint_mask, image, answer, self.classes) if "mask" in answer else None

    def write(self, answer: Answer, photo: PredictedImage, save: Save) -> Answer:
        if "mask" not in answer:
            return answer
        png = as_png(answer["mask"], {CLASSES_CHUNK: json.dumps(list(self.classes))})
        return {**answer, "mask": save(f"masks/{photo.stem}.png", png)}
