"""A segmenter's answers."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipeline.contracts import MaskDetailsScript, MetricsScript
from pipeline.errors import DataError, Problem, UsageError
from pipeline.imaging.drawing import Picture, annotate, as_png, hue, sheet
from pipeline.scripts import load_builtin
from pipeline.tasks.decoder import Answer, Decoder, Photo, Row, Save, summed_logits
from pipeline.tasks.drafts import Drafts
from pipeline.tasks.result_files import mask_files
from pipeline.tasks.result_names import CLASSES_CHUNK, IGNORE, mask_numbers
from pipeline.types import Survey, Truth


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
    drafts: Sequence[str] = field(default=(), kw_only=True)  # the formats in which predict also writes its answers

    kind = "masks"
    _paint = staticmethod(paint_mask)
    rows_hold_answers = False

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if len(dims[0]) != 3 or not dims[0][0] == len(self.classes) <= IGNORE:
            wanted = f"({len(self.classes)} classes, rows, columns), with {IGNORE} classes at most"
            raise UsageError(f"the output must be {wanted}, but it is {dims[0]}")
        return {"task": "segmentation", "classes": list(self.classes)}

    def merge_classes(self, outputs: Sequence[np.ndarray], groups: Sequence[list[int]]) -> list[np.ndarray]:
        return [summed_logits(outputs[0], groups), *outputs[1:]]

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return load_builtin("tasks.masks.row_metrics", MetricsScript).metrics(rows, cfg)

    def agreement(self, one: Answer, other: Answer) -> float:
        return float(np.mean(one["mask"] == other["mask"]))

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return annotate(paint_mask, image, answer, self.classes) if "mask" in answer else None

    def write(self, answer: Answer, photo: Photo, save: Save) -> Answer:
        if "mask" not in answer:
            return answer
        self._draft_writer.add(answer, photo, save)
        png = as_png(answer["mask"], {CLASSES_CHUNK: json.dumps(list(self.classes))})
        return {**answer, "mask": save(f"masks/{photo.stem}.png", png)}

    def finish(self, save: Save) -> None:
        self._draft_writer.finish(save)

    @cached_property
    def _draft_writer(self) -> Drafts:
        return Drafts(self.drafts, self.kind, self.classes)

    def write_test(self, rows: Sequence[Row], survey: Survey, save: Save) -> dict[str, Any]:
        if "confusion" not in rows[0]:  # a task may collect rows of its own
            return {}
        return load_builtin("tasks.masks.details", MaskDetailsScript).details(rows, list(self.classes))

    def draw_test(self, image: np.ndarray, row: Row) -> np.ndarray:
        """The answer, beside the truth."""
        answers, truth = [row["prediction"].to_json()], row["truth"]
        if truth.mask is not None:
            answers.append({"labels": truth.labels, "mask": truth.mask})
        return sheet([annotate(paint_mask, image, answer, self.classes, resize=True) for answer in answers])

    def read(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        for truth, file in zip(truths, mask_files(source, truths), strict=True):
            try:
                with Image.open(file, formats=["PNG"]) as png:
                    if png.mode not in ("L", "P") or png.size[::-1] != truth.size:
                        raise ValueError(f"expected 8-bit class numbers, {truth.size[1]}x{truth.size[0]}")
                    mask = mask_numbers(png, file, source, self.classes)
            except (OSError, ValueError, Image.DecompressionBombError) as error:
                raise DataError([Problem(str(file), None, f"not a mask of {truth.file}: {error}")]) from None
            yield {"labels": [], "scores": [], "mask": mask}
