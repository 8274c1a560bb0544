"""What a task does with many answers at once: those of a test set, and those of --mode predict."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from easydict import EasyDict

from pipeline.errors import UsageError
from pipeline.tasks.decoder import Decoder, PredictedImage
from pipeline.types import Answer, Details, Metrics, Row, Save, Survey, Truth, WorstImage

D = TypeVar("D", bound=Decoder)
MAX_WORST_IMAGES = 36
LABEL_FAULT = "likely label fault"  # a kind of mistake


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


class Mistake(NamedTuple):
    image: int  # the index of its row
    kind: str
    label: str  # the class that it concerns
    weight: float


def select_worst_images(
    mistakes: Iterable[Mistake], files: Sequence[str], describe: Callable[[int], str]
) -> list[WorstImage]:
    """Take the worst of each kind of mistake and of each class in turn, so that a common one hides no other."""
    totals = [0.0] * len(files)
    by_kind: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    by_class: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for image, kind, label, weight in mistakes:
        totals[image] += weight
        by_kind[kind][image] += weight
        by_class[label][image] += weight
    groups = [table[name] for table in (by_kind, by_class) for name in sorted(table, reverse=True)]
    rankings = [sorted(group, key=group.__getitem__, reverse=True)[:MAX_WORST_IMAGES] for group in groups]
    in_turn = dict.fromkeys(image for images in zip_longest(*rankings) for image in images if image is not None)
    return [
        {
            "index": image,
            "file": files[image],
            "note": describe(image),
            "kinds": [kind for kind, group in by_kind.items() if image in group],
            "classes": [label for label, group in by_class.items() if image in group],
        }
        for image in sorted(list(in_turn)[:MAX_WORST_IMAGES], key=lambda image: -totals[image])
    ]
