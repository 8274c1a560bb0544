"""What the core hands to deploy/: a model's reference outputs, real inputs, and the means to judge a conversion."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pipeline.errors import RunError
from pipeline.types import Arrays

ROUNDING = 1e-6


class Refusal(RunError):
    """A model failed a part of the proof."""


class Reference(Protocol):
    """The model as it was trained: the source of the right outputs, and of the files that converters read."""

    name: str
    routes: Sequence[str]
    output_names: Sequence[str]

    def run(self, sample: Arrays) -> Arrays: ...

    def examine(self, samples: Sequence[Arrays]) -> None:
        """Raise Refusal if no fixed graph can be this model."""

    def write(self, route: str, folder: Path) -> Path:
        """Export the model in that route's form."""


class Runner(Protocol):
    """A bundle's own infer.py, run in a child process. `changes` override the manifest's PostProcess fields."""

    def forward(self, sample: Arrays) -> Arrays: ...
    def answer(self, image: Any, changes: dict[str, Any]) -> dict[str, Any]: ...
    def preprocess(self, image: Any) -> np.ndarray: ...
    def decode(self, outputs: Arrays, size: Sequence[int], changes: dict[str, Any]) -> dict[str, Any]: ...


@dataclass
class MetricCheck:
    """A task's metric on one split: the reference's figure, and the way to a bundle's."""

    name: str
    higher: bool
    reference: float
    chance: float  # the figure for outputs that ignore the input; NaN if there is none
    points: float  # what may be lost
    samples: int
    score: Callable[[Runner], float]
    watches: Callable[[int], bool]  # whether the figure depends on the output of that number

    @property
    def is_share(self) -> bool:
        return self.higher and 0 <= self.reference <= 1

    @property
    def allowed(self) -> float:
        """A point is a hundredth: of 1 for a share such as accuracy, and of its own value for any other metric."""
        return self.points / 100 if self.is_share else max(self.points / 100 * abs(self.reference), ROUNDING)

    @property
    def proves(self) -> bool:
        """A model that scores about nothing, or within luck of chance, would pass with any answers."""
        if not math.isfinite(self.reference) or (self.is_share and self.reference <= 0.01):
            return False
        deviation = abs(self.chance * (1 - self.chance)) ** 0.5 if self.is_share else abs(self.chance)
        return not self.loss(self.chance) <= 2 * deviation / self.samples**0.5

    def loss(self, value: float) -> float:
        return self.reference - value if self.higher else value - self.reference


@dataclass
class Evidence:
    """One split of real inputs."""

    samples: Callable[[int], Iterable[Arrays]]  # at most that many, spread over the split; -1 for all
    metric: MetricCheck | None = None


@dataclass
class Job:
    reference: Reference
    test: Evidence
    name: str
    precision: str = "fp32"
    onnx2ncnn: str = ""
    image: dict[str, Any] = field(default_factory=dict)  # the manifest's preprocessing, if the input is one image
    post: dict[str, Any] = field(default_factory=lambda: {"task": "raw"})  # and its decoding
    decoder_file: Path | None = None
    agreement: Callable[[Arrays, Arrays], float] | None = None  # of the answers in two models' outputs for a sample
    least_agreement: float = 0.0
    calibration: Callable[[], list[Arrays]] = list
    validation: Callable[[], Evidence] | None = None  # for choosing which layers int8 spares
    check_links: Callable[[Runner], dict[str, Any]] | None = None
    about: dict[str, Any] = field(default_factory=dict)  # further fields of verification.json
    aligned: Callable[[Arrays, Arrays], Arrays] | None = (
        None  # one model's outputs in another's order, if theirs is free
    )
