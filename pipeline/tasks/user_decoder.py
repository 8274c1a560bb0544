"""A user's own decoder: any object with `decode(outputs, frame)`, from a file that the bundle can carry."""

import ast
import dataclasses
import inspect
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import UsageError
from pipeline.results.files import as_json
from pipeline.runtime.image import Frame
from pipeline.tasks.decoder import Decoder, PredictedImage
from pipeline.types import Answer, Row, Save

ON_A_DEVICE = {"numpy", "cv2", *sys.stdlib_module_names}
NEAR = {"rtol": 0.05, "atol": 0.05}  # for a decoder that doesn't say when its answers agree


def decoder_of(task: Any) -> Decoder | None:
    # Through the class, since a task may well keep a part of its model in `self.decoder`.
    hook = type(task).decoder
    takes_nothing = inspect.isfunction(hook) and len(inspect.signature(hook).parameters) == 1
    return as_decoder(hook(task)) if takes_nothing else None


def as_decoder(given: Any) -> Decoder | None:
    return given if given is None or isinstance(given, Decoder) else UserDecoder(given)


class UserDecoder(Decoder):
    """Wraps a user's decoder, and supplies the methods that it leaves out."""

    def __init__(self, own: Any) -> None:
        if isinstance(own, type) or not hasattr(own, "decode"):
            raise UsageError(f"a decoder must be an object with decode(outputs, frame), not {own!r}")
        self.own, self.name = own, type(own).__name__

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        own = self.own
        settings = own.settings() if hasattr(own, "settings") else _fields(own)
        try:
            inspect.signature(type(own)).bind(**settings)
            return {"task": "custom", "class": self.name, "settings": json.loads(as_json(settings))}
        except (TypeError, AttributeError) as error:
            raise UsageError(
                f"the bundle can't make {self.name} again ({error}); give it settings(), "
                "which returns its constructor's arguments as JSON values"
            ) from None

    def decode(self, outputs: Sequence[np.ndarray], frame: Frame) -> dict[str, Any]:
        answer = self.own.decode(list(outputs), frame)
        if not isinstance(answer, Mapping):
            raise UsageError(f"{self.name}.decode() must return a dict")
        return dict(answer)

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float] | None:
        return self.own.metrics(rows, cfg) if callable(getattr(self.own, "metrics", None)) else None

    def agreement(self, one: Answer, other: Answer) -> float:
        return float(self.own.agreement(one, other) if hasattr(self.own, "agreement") else alike(one, other, **NEAR))

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return self.own.draw(image.copy(), answer) if hasattr(self.own, "draw") else None

    def write(self, answer: Answer, photo: PredictedImage, save: Save) -> Answer:
        return self.own.write(answer, photo, save) if hasattr(self.own, "write") else answer

    def file(self) -> Path:
        path = Path(getattr(sys.modules[type(self.own).__module__], "__file__", None) or "")
        advice = f"the bundle carries the file of {self.name}, so that must need only numpy and OpenCV"
        if not path.is_file() or "<locals>" in type(self.own).__qualname__:
            raise UsageError(f"{advice}; define the class at the top of a file of its own")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if others := [name for name in _imported(node) if name.partition(".")[0] not in ON_A_DEVICE]:
                raise UsageError(f"{advice}, but {path}:{node.lineno} imports {others[0]}")  # type: ignore[attr-defined]
        self._require_kept_arguments()
        return path

    def _require_kept_arguments(self) -> None:
        """An argument that the manifest loses may change only rare answers, which no sample need show."""
        own = self.own
        settings = self.entry((), ())["settings"]
        try:
            again = type(own)(**settings)
        except Exception as error:  # a user's code can fail in any way
            raise UsageError(f"the bundle can't make {self.name} again from {settings!r:.200}: {error!r}") from None
        for argument in inspect.signature(type(own)).parameters:
            for name in (argument, f"_{argument}"):
                now, then = getattr(own, name, None), getattr(again, name, None)
                if _is_data(now) and not alike(now, then, equal_nan=True):
                    raise UsageError(
                        f"the bundle would make {self.name} with {name} = {then!r:.100}, not {now!r:.100}. Give it "
                        "settings(), which returns its constructor's arguments as JSON values; JSON's keys are text"
                    )


def _is_data(value: Any) -> bool:
    """Whether it can be compared by value."""
    if isinstance(value, Mapping):
        return all(map(_is_data, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return value is None or isinstance(value, str | int | float | np.generic | np.ndarray)


def _fields(own: Any) -> dict[str, Any]:
    """The constructor's arguments, where it keeps each under its own name."""
    if dataclasses.is_dataclass(own):
        return {field.name: getattr(own, field.name) for field in dataclasses.fields(own) if field.init}
    return {name: getattr(own, name) for name in inspect.signature(type(own)).parameters if hasattr(own, name)}


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return ["." * node.level + (node.module or "")]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def alike(one: Any, other: Any, **tolerance: Any) -> bool:
    """Whether two answers have the same form and the same values, with fractions as near as np.allclose is told."""
    if isinstance(one, Mapping):
        same_keys = isinstance(other, Mapping) and one.keys() == other.keys()
        return same_keys and all(alike(one[key], other[key], **tolerance) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(alike(*pair, **tolerance) for pair in zip(one, other, strict=True))
    if np.shape(one) != np.shape(other):
        return False
    is_fraction = np.asarray(one).dtype.kind == np.asarray(other).dtype.kind == "f"
    return bool(np.allclose(one, other, **tolerance) if is_fraction else np.array_equal(one, other))
