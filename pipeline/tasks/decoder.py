"""What the core asks of a decoder."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Self

from pipeline.contracts import Frame, ModelScript, Row
from pipeline.errors import UsageError
from pipeline.scripts import load_builtin
from pipeline.tasks.auditing import Judge, Tutor
from pipeline.types import Prediction, Survey, Truth

Answer = Mapping[str, Any]
Save = Callable[[str, str | bytes | Iterable[str]], str]  # writes a file beside predictions.json; returns its name

runtime = load_builtin("runtime.model", ModelScript)


class Photo(NamedTuple):
    """One image of --mode predict."""

    name: str
    stem: str  # the name without its suffix, unless another photo has that too
    size: Sequence[int]
    outputs: list[np.ndarray]
    frame: Frame | None = None
    original: Path | np.ndarray | None = None  # its file or, for a video's frame, its pixels


class Decoder:
    """The base of the built-in decoders, whose decoding is that of the bundle's infer.py."""

    # The kind of answer. It names the module that decodes it in the bundle's Python, and its C++ header.
    kind = ""
    rows_hold_answers = True  # if not, a test runs the model again for what it writes and draws

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        """Its fields in the manifest, for outputs of those shapes."""
        raise NotImplementedError

    def decode(self, outputs: Sequence[np.ndarray], frame: Frame) -> dict[str, Any]:
        """The answer in one image's outputs, which have no batch axis."""
        entry = self.entry([output.shape for output in outputs], frame.input_size)
        return runtime.decode(outputs, frame.size, frame.spec, entry)

    def at_threshold(self, score: float) -> Self:
        """The same decoder, but reporting all that has at least that score."""
        return self

    def look_closer(self, answer: Answer, image: np.ndarray, look: Callable[[np.ndarray], Any]) -> Answer:
        """Improve on the answer for a whole image. `look(part)` runs the network on any RGB image, and decodes."""
        return answer

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float] | None:
        """The figures of a test's rows, for the default metric script. None if it declares none."""
        return None

    def fit_threshold(self, rows: Sequence[Row], goal: str, target: float) -> float | Mapping[str, float] | None:
        """The score threshold that meets PREDICT.FIT_THRESHOLD on a validation's rows, if it has a threshold.

        Several are given as figures: `score_threshold`, and `<class>/score_threshold`.
        """
        return None

    def judge(self) -> Judge | None:
        """What --mode audit needs for this kind of answer, if it can be audited."""
        return None

    def tutor(self) -> Tutor | None:
        """What DATA.UNLABELLED needs beside a judge, if this kind of answer can be learnt so."""
        return None

    def agreement(self, one: Answer, other: Answer) -> float:
        """How far two answers for one image say the same, from 0 to 1."""
        raise NotImplementedError

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        """An RGB image with the answer on it, at the same size."""
        return None

    def write(self, answer: Answer, photo: Photo, save: Save) -> Answer:
        """Save any files of one predicted answer. Returns it as predictions.json is to have it."""
        return answer

    def finish(self, save: Save) -> None:
        """After the last `write`."""

    def write_test(self, rows: Sequence[Row], survey: Survey, save: Save) -> dict[str, Any]:
        """Save any files of a test. Returns what the report shows beyond the metrics."""
        return {}

    def draw_test(self, image: np.ndarray, row: Row) -> np.ndarray | None:
        """A test image with its answer and its truth, at a size that reads well."""
        return self.draw(image, row["prediction"].to_json())

    def read(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        """For --mode score: the answer for each truth, from anyone's results."""
        raise UsageError("--mode score needs a built-in decoder, whose results have a known format")

    def file(self) -> Path | None:
        """The code that the bundle must carry to decode."""
        return None


def each_sample(output: Any) -> Iterator[list[np.ndarray]]:
    """A model's output for a batch, as a list of arrays for each sample: what `decode` takes."""
    from pipeline.tensors import tensors_in

    arrays = [tensor.detach().float().cpu().numpy() for tensor in tensors_in(output)]
    return map(list, zip(*arrays, strict=True))


def summed_logits(logits: np.ndarray, groups: Sequence[list[int]]) -> np.ndarray:
    """A logit for each group of classes, which a softmax turns into the sum of their scores."""
    return np.stack([np.logaddexp.reduce(logits[group]) for group in groups])


def answer_rows(table: Iterable[Any]) -> list[Row]:
    """A test's rows, unless the task collects rows of its own kind."""
    rows = list(table)
    return rows if rows and "truth" in rows[0] and isinstance(rows[0].get("prediction"), Prediction) else []


def columns(rows: Sequence[Row]) -> tuple[list[Truth], list[Prediction]]:
    return [row["truth"] for row in rows], [row["prediction"] for row in rows]
