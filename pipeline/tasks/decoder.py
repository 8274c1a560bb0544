"""What the core asks of a decoder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from typing_extensions import Self

from pipeline.imaging.drawing import Painter
from pipeline.runtime.image import Frame
from pipeline.runtime.model import decode
from pipeline.types import Answer, Arrays, Prediction, Row, Save, Truth


class PredictedImage(NamedTuple):
    """The image that an answer is for, as a decoder's `write` is told."""

    name: str
    stem: str  # the name without its suffix, unless another photo has that too
    size: Sequence[int]
    outputs: Arrays
    frame: Frame | None = None
    original: Path | np.ndarray | None = None  # its file or, for a video's frame, its pixels


class Decoder:
    """The base of the built-in decoders, whose decoding is that of the bundle's infer.py."""

    score_threshold: float  # only of a decoder of boxes
    paint: ClassVar[Painter]  # draws its kind of answer
    rows_hold_answers = True  # if not, a test runs the model again for what it writes and draws

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        """Its fields in the manifest, for outputs of those shapes."""
        raise NotImplementedError

    def decode(self, outputs: Sequence[np.ndarray], frame: Frame) -> dict[str, Any]:
        """The answer in one image's outputs, which have no batch axis."""
        entry = self.entry([output.shape for output in outputs], frame.input_size)
        return decode(outputs, frame.size, frame.spec, entry)

    def at_threshold(self, score: float) -> Self:
        """The same decoder, but reporting all that has at least that score."""
        return self

    def look_closer(self, answer: Answer, image: np.ndarray, look: Callable[[np.ndarray], Any]) -> Answer:
        """Improve on the answer for a whole image. `look(part)` runs the network on any RGB image, and decodes."""
        return answer

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float] | None:
        """The figures of a test's rows, for the default metric script. None if it declares none."""
        return None

    def agreement(self, one: Answer, other: Answer) -> float:
        """How far two answers for one image say the same, from 0 to 1."""
        raise NotImplementedError

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        """An RGB image with the answer on it, at the same size."""
        return None

    def write(self, answer: Answer, photo: PredictedImage, save: Save) -> Answer:
        """Save any files of one predicted answer. Returns it as predictions.json is to have it."""
        return answer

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
