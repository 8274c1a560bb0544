"""What the proof is given: a model's reference outputs, real inputs, and the means to judge a conversion."""

import errno
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from pipeline.errors import RunError
from pipeline.exporting.proof.record import Proof
from pipeline.types import Answer, Arrays, ImageSource, ImageSpec, PostProcess

Forward = Callable[[Arrays], Arrays]  # from one sample's inputs to its outputs
MIN_ALLOWED_LOSS = 1e-6  # for rounding


class ProofError(RunError):
    """A model failed a part of the proof."""


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


class Reference(Protocol):
    """The model as it was trained: the source of the right outputs, and of the files that converters read."""

    name: str
    routes: Sequence[str]  # the exporters that it can use, best first
    output_names: Sequence[str]

    def run(self, sample: Arrays) -> Arrays: ...

    def require_static_graph(self, samples: Sequence[Arrays]) -> None:
        """Refuse a model that no static graph can stand for."""

    def write(self, route: str, folder: Path) -> Path:
        """Export the model by that route, and return the file."""


class BundleRunner(Protocol):
    """A bundle's own code, run in another process. `overrides` replace fields of the manifest's decoding."""

    def forward(self, sample: Arrays) -> Arrays: ...
    def answer(self, image: ImageSource, overrides: PostProcess) -> Answer: ...
    def preprocess(self, image: ImageSource) -> np.ndarray: ...
    def decode(self, outputs: Arrays, size: Sequence[int], overrides: PostProcess) -> Answer: ...


@dataclass
class MetricCheck:
    """A task's metric on one split: the reference's score, and the way to a bundle's."""

    name: str
    higher_is_better: bool
    reference: float
    chance: float  # the score of outputs that ignore the input; NaN if there is none
    max_loss_points: float
    num_samples: int
    score: Callable[[BundleRunner], float]
    depends_on: Callable[[int], bool]  # whether the score depends on the output of that index

    @property
    def is_fraction(self) -> bool:
        return self.higher_is_better and 0 <= self.reference <= 1

    @property
    def allowed_loss(self) -> float:
        """What may be lost. A point is a hundredth: of 1 for a fraction such as accuracy, else of the score itself."""
        share = self.max_loss_points / 100
        return share if self.is_fraction else max(share * abs(self.reference), MIN_ALLOWED_LOSS)

    @property
    def is_informative(self) -> bool:
        """Whether it proves anything. A model that scores about 0, or within luck of chance, would pass in any case."""
        if not math.isfinite(self.reference) or (self.is_fraction and self.reference <= 0.01):
            return False
        deviation = abs(self.chance * (1 - self.chance)) ** 0.5 if self.is_fraction else abs(self.chance)
        return not self.loss(self.chance) <= 2 * deviation / self.num_samples**0.5  # true for a chance of NaN

    def loss(self, value: float) -> float:
        return self.reference - value if self.higher_is_better else value - self.reference


@dataclass
class ProofSplit:
    """One split of real inputs, with its metric."""

    samples: Callable[[int], Iterable[Arrays]]  # at most that many, spread over the split; -1 for all
    metric: MetricCheck | None = None


@dataclass
class ExportJob:
    """One model to export, in one precision, for any target."""

    reference: Reference
    test: ProofSplit
    name: str  # the stem of the model's files
    precision: str = "fp32"
    onnx2ncnn: str = ""
    image: ImageSpec = field(default_factory=ImageSpec)  # the manifest's preprocessing, if the input is one image
    post: PostProcess = field(default_factory=lambda: PostProcess(task="raw"))  # and its decoding
    decoder_file: Path | None = None
    started_from: Sequence[str] = ()  # MODEL.STARTED_FROM: the ONNX file that the model was fine-tuned from
    # Both take a sample's outputs and the reference's. One says how far their answers agree; the other puts the
    # outputs into the reference's order, for a model whose order is free.
    agreement: Callable[[Arrays, Arrays], float] | None = None
    align_outputs: Callable[[Arrays, Arrays], Arrays] | None = None
    min_agreement: float = 0.0
    calibration: Callable[[], list[Arrays]] = list
    validation: Callable[[], ProofSplit] | None = None  # for choosing which layers int8 leaves out
    check_links: Callable[[BundleRunner], dict[str, int]] | None = None  # compares preprocessing and decoding
    provenance: Proof = field(default_factory=Proof)  # the proof's `weights`, `settings` and first `notes`
