"""What a task does with many answers at once: those of a test set, and those of `predict`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from easydict import EasyDict

from pipeline.errors import UsageError
from pipeline.imaging.figures import Figure, Panel
from pipeline.runtime.types import Predict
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

    def uses_fitted_thresholds(self, fitted: Metrics) -> bool:
        """Return whether the decoder's thresholds are from those metrics of a validation."""
        return bool(self.cfg.PIPELINE.PREDICT.FIT_THRESHOLD) and "score_threshold" in fitted

    def cross_fit(self, rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
        """Return the rows as they fare with thresholds that are fitted on the `others` alone."""
        return list(rows)

    def details(self, rows: Sequence[Row]) -> Details:
        """Return the curves, the confusion matrix and the worst images."""
        return {}

    def trials(self, rows: Sequence[Row], read: Callable[[int], np.ndarray], predict: Predict) -> Details:
        """Return the details that take more runs of the model. `read` gives a row's photo, by its position."""
        return {}

    def conclusion(self, metrics: Metrics) -> str:
        """Return what a user must know of a test beside its main figure, if anything."""
        return ""

    def figure(self, image: np.ndarray, row: Row) -> Figure | None:
        """Return a test image with its answer and its mistakes, or None if there is nothing to draw."""
        drawn = self.decoder.draw(image, row["prediction"].to_json())
        return None if drawn is None else Figure([Panel(drawn)])

    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        """Save the files that go beside a test's predictions.json."""

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        """Return the answer for each truth from anyone's result files, for `score`."""
        raise UsageError("`score` needs a built-in decoder, whose results have a known format")


class PredictionWriter(Generic[D]):
    """Writes what `predict` keeps of all its answers together. This base writes nothing."""

    def __init__(self, decoder: D, save: Save) -> None:
        self.decoder, self.save = decoder, save

    def add(self, answer: Answer, image: PredictedImage) -> None:
        """Take note of one image's answer."""

    def finish(self) -> None:
        """Write the files, after the last image."""
