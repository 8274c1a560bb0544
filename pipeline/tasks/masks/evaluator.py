"""A segmenter's part of the report, and reading its result files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.errors import DataError, Problem
from pipeline.imaging.drawing import annotate, sheet
from pipeline.tasks.evaluator import Details, Evaluator
from pipeline.tasks.masks.decoder import Masks, paint_mask
from pipeline.tasks.masks.details import details
from pipeline.tasks.result_files import mask_files
from pipeline.tasks.result_names import mask_numbers
from pipeline.types import Answer, Row, Survey, Truth


class MaskEvaluator(Evaluator[Masks]):
    def details(self, rows: Sequence[Row]) -> Details:
        has_own_rows = "confusion" not in rows[0]  # a subclass of the task may collect others
        return {} if has_own_rows else details(rows, list(self.decoder.classes))

    def draw(self, image: np.ndarray, row: Row) -> np.ndarray:
        """The answer, beside the truth."""
        answers, truth = [row["prediction"].to_json()], row["truth"]
        if truth.mask is not None:
            answers.append({"labels": truth.labels, "mask": truth.mask})
        return sheet([annotate(paint_mask, image, answer, self.decoder.classes, resize=True) for answer in answers])

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        for truth, file in zip(truths, mask_files(source, truths), strict=True):
            try:
                with Image.open(file, formats=["PNG"]) as png:
                    if png.mode not in ("L", "P") or png.size[::-1] != truth.size:
                        raise ValueError(f"expected 8-bit class numbers, {truth.size[1]}x{truth.size[0]}")
                    mask = mask_numbers(png, file, source, self.decoder.classes)
            except (OSError, ValueError, Image.DecompressionBombError) as error:
                raise DataError([Problem(str(file), None, f"not a mask of {truth.file}: {error}")]) from None
            yield {"labels": [], "scores": [], "mask": mask}
