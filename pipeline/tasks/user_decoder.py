"""A user's own decoder: any object with `decode(outputs, frame)`, from a file that the bundle can carry."""

import ast
import dataclasses
import inspect
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from easydict import EasyDict

from pipeline.errors import UsageError
from pipeline.results.files import as_json
from pipeline.runtime.image import Frame
from pipeline.tasks.decoder import Decoder, PredictedImage, Shapes
from pipeline.types import Answer, Metrics, PostProcess, Row, Save

if TYPE_CHECKING:
    from pipeline.base import Pipeline

ALLOWED_IMPORTS = {"numpy", "cv2", *sys.stdlib_module_names}  # all that a device is sure to have
TOLERANCE = 0.05  # for a decoder that doesn't say when its answers agree


def get_decoder(task: "Pipeline") -> Decoder | None:
    """Return what the task's `decoder()` hook gives, as a Decoder, or None if it leaves its outputs raw."""
    # Through the class, since a task may well keep a part of its model in `self.decoder`.
    hook = type(task).decoder
    takes_only_self = inspect.isfunction(hook) and len(inspect.signature(hook).parameters) == 1
    return wrap_decoder(hook(task)) if takes_only_self else None


def wrap_decoder(decoder: object) -> Decoder | None:
    """Wrap a user's decoder, and return a built-in one or None as it is."""
    return decoder if decoder is None or isinstance(decoder, Decoder) else UserDecoder(decoder)


class UserDecoder(Decoder):
    """Wraps a user's decoder, and supplies the methods that it leaves out."""

    def __init__(self, wrapped: Any) -> None:
        if isinstance(wrapped, type) or not hasattr(wrapped, "decode"):
            raise UsageError(f"a decoder must be an object with decode(outputs, frame), not {wrapped!r}")
        self.wrapped, self.name = wrapped, type(wrapped).__name__

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        settings = self.wrapped.settings() if hasattr(self.wrapped, "settings") else _init_arguments(self.wrapped)
        try:
            inspect.signature(type(self.wrapped)).bind(**settings)
            return {"task": "custom", "class": self.name, "settings": json.loads(as_json(settings))}
        except (TypeError, AttributeError) as error:
            raise UsageError(
                f"the bundle can't make {self.name} again ({error}); give it settings(), "
                "which returns its constructor's arguments as JSON values"
            ) from None

    def decode(self, outputs: Sequence[np.ndarray], frame: Frame) -> Answer:
        answer = self.wrapped.decode(list(outputs), frame)
        if not isinstance(answer, Mapping):
            raise UsageError(f"{self.name}.decode() must return a dict")
        return cast(Answer, dict(answer))

    def metrics(self, rows: Sequence[Row], cfg: EasyDict) -> Metrics | None:
        return self.wrapped.metrics(rows, cfg) if callable(getattr(self.wrapped, "metrics", None)) else None

    def agreement(self, one: Answer, other: Answer) -> float:
        if hasattr(self.wrapped, "agreement"):
            return float(self.wrapped.agreement(one, other))
        return float(is_close(one, other, rtol=TOLERANCE, atol=TOLERANCE))

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return self.wrapped.draw(image.copy(), answer) if hasattr(self.wrapped, "draw") else None

    def write(self, answer: Answer, photo: PredictedImage, save: Save) -> dict[str, Any]:
        return self.wrapped.write(answer, photo, save) if hasattr(self.wrapped, "write") else dict(answer)

    def source_file(self) -> Path:
        decoder_class = type(self.wrapped)
        path = Path(getattr(sys.modules[decoder_class.__module__], "__file__", None) or "")
        advice = f"the bundle carries the file of {self.name}, so that must need only numpy and OpenCV"
        if not path.is_file() or "<locals>" in decoder_class.__qualname__:
            raise UsageError(f"{advice}; define the class at the top of a file of its own")
        for line, module in _list_imports(path):
            if module.partition(".")[0] not in ALLOWED_IMPORTS:
                raise UsageError(f"{advice}, but {path}:{line} imports {module}")
        self._require_round_trip()
        return path

    def _require_round_trip(self) -> None:
        """Refuse a decoder that loses an argument in the manifest, which may show only in rare answers."""
        settings = self.manifest_entry((), ())["settings"]
        try:
            rebuilt = type(self.wrapped)(**settings)
        except Exception as error:  # a user's code can fail in any way
            raise UsageError(f"the bundle can't make {self.name} again from {settings!r:.200}: {error!r}") from None
        for argument in inspect.signature(type(self.wrapped)).parameters:
            for name in (argument, f"_{argument}"):
                before, after = getattr(self.wrapped, name, None), getattr(rebuilt, name, None)
                if _is_plain_data(before) and not is_close(before, after, equal_nan=True):
                    raise UsageError(
                        f"the bundle would make {self.name} with {name} = {after!r:.100}, not {before!r:.100}. Give it "
                        "settings(), which returns its constructor's arguments as JSON values; JSON's keys are text"
                    )


def _is_plain_data(value: object) -> bool:
    """Return whether it can be compared by value."""
    if isinstance(value, Mapping):
        return all(map(_is_plain_data, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain_data, value))
    return value is None or isinstance(value, str | int | float | np.generic | np.ndarray)


def _init_arguments(decoder: object) -> dict[str, object]:
    """Return the arguments of its constructor that it keeps under their own names."""
    if dataclasses.is_dataclass(decoder):
        return {field.name: getattr(decoder, field.name) for field in dataclasses.fields(decoder) if field.init}
    parameters = inspect.signature(type(decoder)).parameters
    return {name: getattr(decoder, name) for name in parameters if hasattr(decoder, name)}


def _list_imports(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the line and the module of each import in a source file."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield node.lineno, "." * node.level + (node.module or "")
        elif isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)


def is_close(one: Any, other: Any, **tolerance: Any) -> bool:
    """Return whether two nested values are equal, with floats as near as np.allclose's `tolerance` allows."""
    if isinstance(one, Mapping):
        same_keys = isinstance(other, Mapping) and one.keys() == other.keys()
        return same_keys and all(is_close(one[key], other[key], **tolerance) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(is_close(*pair, **tolerance) for pair in zip(one, other, strict=True))
    if np.shape(one) != np.shape(other):
        return False
    are_floats = np.asarray(one).dtype.kind == np.asarray(other).dtype.kind == "f"
    return bool(np.allclose(one, other, **tolerance) if are_floats else np.array_equal(one, other))
