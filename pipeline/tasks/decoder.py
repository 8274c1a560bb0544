"""The Decoder base class, and the helpers that lead from a model's output to answers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from easydict import EasyDict
from typing_extensions import Self

from pipeline.class_axes import ClassAxis
from pipeline.imaging.drawing import Picture, annotate
from pipeline.runtime.image import Frame
from pipeline.runtime.model import decode
from pipeline.types import Answer, Arrays, Metrics, PostProcess, Prediction, Row, Save

Shapes = Sequence[Sequence[int]]  # of one sample's outputs


class PredictedImage(NamedTuple):
    """The image that an answer is for, as a decoder's `write` gets it."""

    name: str
    stem: str  # the name without its suffix, unless another image has that too
    size: Sequence[int]
    outputs: Arrays
    frame: Frame | None = None
    original: Path | np.ndarray | None = None  # its file or, for a video's frame, its pixels


class Decoder:
    """The base of the built-in decoders. They decode with the very code of the bundle's infer.py."""

    classes: Sequence[str]
    drawn_fields: ClassVar[Sequence[str]] = ("labels", "scores")  # what `paint` needs of an answer
    rows_hold_answers = True  # if not, a test runs the model again for what it writes and draws

    @staticmethod
    def paint(picture: Picture, answer: Answer) -> None:
        """Draw an answer on a picture."""

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        """Return the manifest's fields for decoding outputs of those shapes, or refuse shapes that don't fit."""
        raise NotImplementedError

    def decode(self, outputs: Sequence[np.ndarray], frame: Frame) -> Answer:
        """Turn one image's outputs into its answer.

        Args:
            outputs: The model's arrays for the image, with no batch axis.
            frame: How the image was fitted to the input, as `Preprocess.frame(size)` gives it.

        Returns:
            The answer, best first, in the pixels of the original image.

        Example:
            >>> Classes(["cat", "dog"]).decode([np.array([0.0, 2.0])], Preprocess((32, 32)).frame((48, 64)))["labels"]
            ['dog', 'cat']
        """
        post = self.manifest_entry([output.shape for output in outputs], frame.input_size)
        return decode(outputs, frame.size, frame.spec, post)

    def decode_softmax(self, outputs: Sequence[np.ndarray], frame: Frame, floor: float) -> Answer | None:
        """Return an answer that has the classes which lose too, down to that score; or None if there is no softmax."""
        return None

    def at_threshold(self, score: float) -> Self:
        """Return the same decoder, but one that reports every object with at least that score."""
        return self

    def class_axes(self, shapes: Shapes) -> dict[int, ClassAxis]:
        """Return where the outputs, by their numbers, have their classes. With none, DATA.CLASS_MAP is refused."""
        return {}

    def merge_tile_predictions(
        self, answer: Answer, image: np.ndarray, predict: Callable[[np.ndarray], Answer]
    ) -> Answer:
        """Merge a whole image's answer with those of its tiles. `predict` returns the answer for any RGB image."""
        return answer

    def metrics(self, rows: Sequence[Row], cfg: EasyDict) -> Metrics | None:
        """Compute a test's metrics, for the default metric script.

        Args:
            rows: The `truth` and the `prediction` of each image.
            cfg: The whole config.

        Returns:
            Each metric by its name, such as "AP" or "cat/AP", or None if the decoder declares none.
        """
        return None

    def agreement(self, one: Answer, other: Answer) -> float:
        """Compare two answers for one image, for the proof.

        Args:
            one: The answer of the trained model or of its export.
            other: The answer of the other.

        Returns:
            How far they say the same, from 0 to 1.
        """
        raise NotImplementedError

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        """Draw an answer on a copy of its image.

        Args:
            image: The original's RGB pixels.
            answer: What `decode` returned for it.

        Returns:
            RGB pixels of the same size, or None if the answer has nothing to draw.
        """
        can_draw = all(name in answer for name in self.drawn_fields)
        return annotate(self.paint, image, answer, self.classes) if can_draw else None

    def write(self, answer: Answer, photo: PredictedImage, save: Save) -> dict[str, Any]:
        """Save the parts of an answer that don't belong in JSON, such as a mask.

        Args:
            answer: What `decode` returned.
            photo: The image's name, stem, size and raw outputs.
            save: `save(name, content)` writes a file beside predictions.json, and returns its name.

        Returns:
            The answer as predictions.json is to list it.
        """
        return dict(answer)

    def source_file(self) -> Path | None:
        """Return the source file that the bundle must carry to decode, which a built-in decoder doesn't need."""
        return None


def unbatch_outputs(output: Any) -> Iterator[Arrays]:
    """Split a model's output for a batch into each sample's arrays, which `decode` takes."""
    from pipeline.tensors import flatten_tensors

    arrays = [tensor.detach().float().cpu().numpy() for tensor in flatten_tensors(output)]
    return map(list, zip(*arrays, strict=True))


def prediction_rows(table: Iterable[Any]) -> list[Row]:
    """Return a test's rows of truth and prediction, or none if the task collects rows of its own kind."""
    rows = list(table)
    return rows if rows and "truth" in rows[0] and isinstance(rows[0].get("prediction"), Prediction) else []
