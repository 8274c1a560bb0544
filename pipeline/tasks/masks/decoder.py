"""The decoder of semantic masks, and how they are drawn."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from pipeline.class_axes import ClassAxis
from pipeline.data.formats.shapes import IGNORE_INDEX
from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, encode_png, palette_colour
from pipeline.tasks.decoder import Decoder, PredictedImage, Shapes
from pipeline.tasks.masks.metrics import compute_metrics
from pipeline.types import Answer, PostProcess, Save

CLASSES_CHUNK = "classes"  # the text in a mask's PNG file that names its values, as a JSON list


def tint_mask(picture: Picture, answer: Answer) -> None:
    """Tint each pixel by its class, and darken the ignored ones."""
    class_ids = Image.fromarray(answer["mask"].astype(np.uint8, copy=False))
    colours = class_ids.resize(picture.image.size, Image.Resampling.NEAREST)
    palette = [palette_colour(index) if index < len(picture.classes) else (0, 0, 0) for index in range(256)]
    colours.putpalette([channel for colour in palette for channel in colour])
    picture.image.paste(Image.blend(picture.image, colours.convert("RGB"), 0.5))


def paint_mask(picture: Picture, answer: Answer) -> None:
    """Tint each pixel by its class, and list the classes that are present."""
    tint_mask(picture, answer)
    size = picture.text_size
    for line, label in enumerate(answer["labels"][: picture.image.height // (2 * size)]):
        picture.write(2, 2 + line * (size + 3), label, picture.colour(label))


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

    def class_axes(self, shapes: Shapes) -> dict[int, ClassAxis]:
        return {0: ClassAxis(is_softmax=True)}

    def agreement(self, one: Answer, other: Answer) -> float:
        return float(np.mean(one["mask"] == other["mask"]))

    def write(self, answer: Answer, photo: PredictedImage, save: Save) -> dict[str, Any]:
        if "mask" not in answer:
            return dict(answer)
        png = encode_png(answer["mask"], {CLASSES_CHUNK: json.dumps(list(self.classes))})
        return {**answer, "mask": save(f"masks/{photo.stem}.png", png)}
