"""What auditing labels and learning from unlabelled photos ask of a kind of answer. eval/_judges/ provides it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from pipeline.contracts import Row
from pipeline.types import Truth

Answer = Mapping[str, Any]
# A doubt about one label. It has `index`, which is its row's place, `kind`, `score`, `label` and `suggestion`;
# for an object also `box` and `suggested_box`, and whatever else `corrected` needs.
Fault = dict[str, Any]
# What to learn of one photo: an answer under `sure`, and one under `unsure` for what is neither object nor background.
Lesson = Mapping[str, Answer]


class View(NamedTuple):
    """The answer for one way of looking at a photo. The first view is always the plain one."""

    answer: Answer
    is_mirrored: bool


class Judge(Protocol):
    def combined(self, views: Sequence[View], size: Sequence[int]) -> Answer:
        """One answer for a photo of that size, which is more often right than that of any one view."""

    def faults(self, rows: Sequence[Row], classes: Sequence[str], seed: int) -> list[Fault]:
        """The labels to doubt, likeliest first. No row's answer is from a model that trained on its photo."""

    def corrected(self, row: Row, faults: Sequence[Fault], classes: Sequence[str]) -> Answer:
        """A photo's labels as an answer, with those faults put right."""


class Tutor(Protocol):
    def lessons(self, answers: Sequence[Answer], labelled: Sequence[Truth], share: float) -> list[Lesson | None]:
        """What to learn from each unlabelled photo's answer. None leaves the photo out.

        The best answers are taken, up to that share of the labels that the labelled photos lead one to expect.
        """


class Unlabelled(Protocol):
    """A folder of photos, as a dataset's `unlabelled` gives it."""

    @property
    def files(self) -> list[str]: ...
    def source(self, file: str) -> Any: ...
    def harder(self, labelled: Any) -> Any:
        """The same training set, with stronger augmentation."""

    def blended(self, sample: Any, draw: Callable[[], Any]) -> Any:
        """A training sample with another laid over it, which `draw` gives, where the task allows that."""

    def taught(self, lessons: Mapping[str, Lesson], like: Any) -> Any:
        """A training set of those files, whose samples have the form of the dataset `like`."""
