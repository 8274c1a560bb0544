"""A model's answer in Python: the dict, with arrays, and a picture that a notebook shows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast, overload

import numpy as np
from PIL import Image

from pipeline.errors import UsageError
from pipeline.imaging.drawing import encode_png
from pipeline.runtime.types import Counts, DwellTimes, Event, Rle
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.spec import TaskSpec
from pipeline.types import Answer

MAX_NOTEBOOK_SIDE = 960
Draw = Callable[[Answer], np.ndarray | None]  # draws an answer on the image that it is for


class AnswerFormat(NamedTuple):
    """What a model's answers are."""

    spec: TaskSpec | None  # None for raw outputs, and for a user's own decoder
    classes: Sequence[str]
    points: Sequence[str] = ()

    @classmethod
    def of(cls, decoder: Decoder | None) -> AnswerFormat:
        return cls(spec_for_decoder(decoder), getattr(decoder, "classes", ()), getattr(decoder, "points", ()))


class ModelAnswer(dict[str, Any]):
    """What a `Model` says of one image: a dict of `labels` and `scores`, best first, and the task's other fields.

    The attributes give the same as numpy arrays, which have their shape and type even if nothing was found.
    As the last value of a notebook's cell, an answer shows as its picture. Pickled or copied, it is a plain dict.

    Example:
        >>> answer = load()("photo.jpg")
        >>> answer["labels"], answer.boxes[answer.scores > 0.5]
    """

    def __init__(self, answer: Mapping[str, object], classes: Sequence[str], draw: Draw) -> None:
        super().__init__(answer)
        self._classes, self._draw = classes, draw

    @property
    def boxes(self) -> np.ndarray[tuple[int, int], np.dtype[np.float64]]:
        """Each label's x1, y1, x2, y2 in the image's pixels, as (N, 4). A task that has no boxes gives (0, 4)."""
        return np.array(self.get("boxes", ()), np.float64).reshape(-1, 4)

    @property
    def scores(self) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
        """Each label's score, as (N,)."""
        return np.array(self.get("scores", ()), np.float64).reshape(-1)

    @property
    def class_ids(self) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
        """Each label's place in the model's `classes`, as (N,)."""
        labels = self.get("labels", ())
        if unknown := [label for label in labels if label not in self._classes]:
            raise UsageError(f"{unknown[0]!r} is none of the model's classes; give your decoder a list of `classes`")
        return np.fromiter(map(self._classes.index, labels), np.int64).reshape(-1)

    def picture(self) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]] | None:
        """Draw the answer on its image.

        Returns:
            RGB pixels of the image's own size, or None if the decoder draws nothing.
        """
        return self._draw(cast(Answer, self))

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return dict, (dict(self),)

    def _repr_png_(self) -> bytes | None:
        try:
            picture = self.picture()
        except UsageError:  # its image is gone, so the notebook shows the dict
            return None
        if picture is None:
            return None
        shown = Image.fromarray(picture)
        shown.thumbnail((MAX_NOTEBOOK_SIDE, MAX_NOTEBOOK_SIDE))
        return encode_png(np.asarray(shown))

    if TYPE_CHECKING:  # the fields of TrackedAnswer, which as a TypedDict can't be the base of a class with methods

        @overload
        def __getitem__(self, key: Literal["labels"]) -> list[str]: ...
        @overload
        def __getitem__(self, key: Literal["scores"]) -> list[float]: ...
        @overload
        def __getitem__(self, key: Literal["boxes", "regions", "origins"]) -> list[list[float]]: ...
        @overload
        def __getitem__(self, key: Literal["keypoints", "corners"]) -> list[list[list[float]]]: ...
        @overload
        def __getitem__(self, key: Literal["masks"]) -> list[Rle]: ...
        @overload
        def __getitem__(self, key: Literal["mask", "heat"]) -> np.ndarray[tuple[int, int], np.dtype[np.uint8]]: ...
        @overload
        def __getitem__(self, key: Literal["all_scores"]) -> dict[str, float]: ...
        @overload
        def __getitem__(self, key: Literal["anomaly", "seconds"]) -> float: ...
        @overload
        def __getitem__(self, key: Literal["areas", "ids"]) -> list[int]: ...
        @overload
        def __getitem__(self, key: Literal["frame", "dropped"]) -> int: ...
        @overload
        def __getitem__(self, key: Literal["file", "unusable"]) -> str: ...
        @overload
        def __getitem__(self, key: Literal["events"]) -> list[Event]: ...
        @overload
        def __getitem__(self, key: Literal["counts"]) -> Counts: ...
        @overload
        def __getitem__(self, key: Literal["inside"]) -> DwellTimes: ...
        @overload
        def __getitem__(self, key: str) -> Any: ...  # a user's decoder may add any other
        def __getitem__(self, key: str) -> Any: ...
