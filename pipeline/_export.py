"""What the core hands to deploy/, and `export` for a model with no training set-up."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ._errors import RunError, UsageError
from ._images import Preprocess
from ._log import log, log_table, logging_to
from ._report.proof import proof_table
from ._scripts import load_builtin

Inputs = list[Tensor]  # a model's input tensors for one sample, each with a batch axis of 1


class Refusal(RunError):
    """A converted model failed a part of the proof."""


class Runner(Protocol):
    """A bundle's own infer.py, run in a child process. `changes` override the manifest's PostProcess fields."""

    def forward(self, inputs: Inputs) -> list[np.ndarray]: ...
    def answer(self, image: Any, changes: dict[str, Any]) -> dict[str, Any]: ...
    def preprocess(self, image: Any) -> np.ndarray: ...
    def decode(self, outputs: list[np.ndarray], size: Sequence[int], changes: dict[str, Any]) -> dict[str, Any]: ...


@dataclass
class Judge:
    """A task's metric on one split: PyTorch's figure, and a way to get a bundle's."""

    name: str
    higher: bool
    reference: float
    points: float  # the percentage points that may be lost
    samples: int
    score: Callable[[Runner], float]

    @property
    def allowed(self) -> float:
        # For a metric beyond 1 (a percentage, an error in pixels), a point is a hundredth of its value.
        return self.points / 100 * max(1.0, abs(self.reference))

    @property
    def proves(self) -> bool:
        """A model that scores about nothing would pass with any answers."""
        return bool(np.isfinite(self.reference)) and not (self.higher and 0 <= self.reference <= 0.01)

    def loss(self, value: float) -> float:
        return self.reference - value if self.higher else value - self.reference


@dataclass
class Job:
    model: nn.Module  # on the CPU, in eval mode; it takes an `Inputs` as its arguments
    samples: list[Inputs]
    folder: Path
    onnx: Path
    name: str
    precision: str = "fp32"
    onnx2ncnn: str = ""
    image: dict[str, Any] = field(default_factory=dict)  # the manifest's preprocessing, if the input is one image
    post: dict[str, Any] = field(default_factory=lambda: {"task": "raw"})
    output_names: Sequence[str] = ()
    weights: str = ""
    calibration: Callable[[], list[Inputs]] = list
    test: Judge | None = None
    validation: Callable[[], tuple[list[Inputs], Judge | None]] | None = None
    check_links: Callable[[Runner], dict[str, Any]] | None = None


def build_bundle(job: Job) -> dict[str, Any]:
    proof = load_builtin("deploy._bundle").build(job)
    log_table(*proof_table(proof))
    for note in proof["notes"]:
        log.info(note)
    log.info(f"The bundle passed its proof ({proof['precision']}, by the {proof['route']} route): {job.folder}")
    return proof


def export(
    model: nn.Module,
    example_inputs: Tensor | Sequence[Tensor],
    out_dir: str | Path,
    *,
    name: str = "model",
    output_names: Sequence[str] = (),
    preprocess: Preprocess | None = None,
    precision: str = "fp32",
    calibration: Iterable[Tensor | Sequence[Tensor]] | None = None,
) -> dict[str, Any]:
    """Write a proven ncnn bundle of any model into `out_dir`, and return what verification.json holds.

    `example_inputs` are the model's arguments, for a batch of any size; real samples make the best proof.
    `calibration` holds more such batches, which int8 needs. Raises RunError if no route gives a right model.
    """
    if precision not in ("fp32", "fp16", "int8") or Path(name).name != name:
        raise UsageError("precision must be fp32, fp16 or int8, and name a plain file name")
    samples, batches = (
        _samples(example_inputs),
        [s for batch in ([] if calibration is None else calibration) for s in _samples(batch)],
    )
    if precision == "int8" and not batches:
        raise UsageError("int8 needs `calibration`: a few dozen inputs like those that the model will meet")
    if preprocess and [list(tensor.shape[1:]) for tensor in samples[0]] != [
        [preprocess.spec["shape"][2], *preprocess.size]
    ]:
        raise UsageError(
            f"preprocess makes one {preprocess.color} image of {preprocess.size}, which is not the example's shape"
        )
    folder = Path(out_dir).expanduser().resolve()
    job = Job(copy.deepcopy(model).cpu().eval(), samples, folder, folder / f"{name}.onnx", name, precision)
    job.image, job.output_names, job.calibration = preprocess.spec if preprocess else {}, output_names, lambda: batches
    with logging_to(None):
        return build_bundle(job)


def _samples(batch: Tensor | Sequence[Tensor]) -> list[Inputs]:
    tensors = [
        torch.as_tensor(tensor).detach().cpu() for tensor in (batch if isinstance(batch, list | tuple) else [batch])
    ]
    if any(tensor.ndim < 2 or len(tensor) != len(tensors[0]) for tensor in tensors):
        raise UsageError("each input must be a tensor whose first axis is the batch")
    return [[tensor[n : n + 1].contiguous() for tensor in tensors] for n in range(len(tensors[0]))]
