"""What a task does with many answers at once: those of a test set, and those of --mode predict."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from easydict import EasyDict

from pipeline.errors import UsageError
from pipeline.tasks.decoder import Decoder, PredictedImage
from pipeline.types import Answer, Details, Metrics, Row, Save, Survey, Truth

D = TypeVar("D", bound=Decoder)


class Evaluator(Generic[D]):
    """Fits thresholds, fills the report, and reads and writes result files. This base serves a user's decoder."""

    def __init__(self, decoder: D, cfg: EasyDict) -> None:
        self.decoder, self.cfg = decoder, cfg

    def fit_thresholds(self, rows: Sequence[Row], goal: str, target: float) -> Metrics:
        """Return `score_threshold`, and any `<class>/score_threshold`, fitted on a validation's rows.

        Args:
            rows: The truth and the prediction of each image.
            goal: "f1" to maximise that, or "precision" or "recall" to reach `target`.
            target: PREDICT.FIT_TARGET.
        """
        return {}

    def details(self, rows: Sequence[Row]) -> Details:
        """Return the curves, the confusion matrix and the worst images."""
        return {}

    def draw(self, image: np.ndarray, row: Row) -> np.ndarray | None:
        """Return a test image with its answer and its truth drawn on it, at a size that reads well."""
        return self.decoder.draw(image, row["prediction"].to_json())

    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        """Save the files that go beside a test's predictions.json."""

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        """Return the answer for each truth from anyone's result files, for --mode score."""
        raise UsageError("--mode score needs a built-in decoder, whose results have a known format")


class PredictionWriter(Generic[D]):
    """Writes what --mode predict keeps of all its answers together. This base writes nothing."""

    def __init__(self, decoder: D, save: Save) -> None:
        self.decoder, self.save = decoder, save

    def add(self, answer: Answer, image: PredictedImage) -> None:
        """Take note of one image's answer."""

    def finish(self) -> None:
        """Write the files, after the last image."""
