"""`export`: a proven bundle of a model that has no training set-up."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ._config.schema import DEPLOY
from ._errors import UsageError
from ._images import Preprocess
from ._log import logging_to
from ._publish import Destination, build_bundle, decode_with, model_in
from ._reference import Call, TorchReference
from ._results import PROOF, Results
from .decoders._own import as_decoder
from .proof import Evidence, Job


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
    decoder: Any = None,
) -> dict[str, Any]:
    """Write a proven ncnn bundle of any model into `out_dir`, and return what verification.json holds.

    `example_inputs` are the model's arguments, for a batch of any size; real samples make the best proof.
    `calibration` holds more such batches, which int8 needs. With a `decoder`, the bundle gives answers, and the proof
    compares those too. Raises RunError if no route gives a right model.
    """
    if precision not in ("fp32", "fp16", "int8") or Path(name).name != name:
        raise UsageError("precision must be fp32, fp16 or int8, and name a plain file name")
    example, batches = _call(example_inputs), [_call(batch) for batch in ([] if calibration is None else calibration)]
    if precision == "int8" and not batches:
        raise UsageError("int8 needs `calibration`: a few dozen inputs like those that the model will meet")
    shapes = [tensor.shape[1:] for tensor in example[0]]
    if preprocess and shapes != [(preprocess.spec["shape"][2], *preprocess.size)]:
        raise UsageError(
            f"preprocess makes one {preprocess.color} image of {preprocess.size}, which is not the example's shape"
        )
    folder, decoder = Path(out_dir).expanduser().resolve(), as_decoder(decoder)
    to = Destination(Results(folder), "", Results(folder.with_name(f"{folder.name}_failed")), PROOF)
    if (present := model_in(to)) not in ("", name):
        raise UsageError(f"{folder} holds the bundle of {present}, and a folder holds one; choose another for {name}")
    to.claim(name, precision, decoder)

    reference = TorchReference(copy.deepcopy(model).cpu(), example, output_names)
    calibrating = [sample for batch in batches for sample in reference.cut(batch)]
    samples = reference.cut(example) + calibrating
    job = Job(reference, Evidence(lambda most: samples if most < 0 else samples[:most]), name, precision)
    job.image, job.calibration = preprocess.spec if preprocess else {}, lambda: calibrating
    if decoder:
        decode_with(job, decoder, samples[0], preprocess)
        job.least_agreement = DEPLOY["MIN_AGREEMENT"][precision.upper()].default  # type: ignore[index]
    with logging_to(None):
        proof = build_bundle(job, to)
    if not to.refused.under(""):
        to.refused.dissolve()
    return proof


def _call(batch: Tensor | Sequence[Tensor]) -> Call:
    parts = batch if isinstance(batch, list | tuple) else [batch]
    tensors = [torch.as_tensor(part).detach().cpu() for part in parts]
    if any(tensor.ndim < 2 or len(tensor) != len(tensors[0]) or not len(tensor) for tensor in tensors):
        raise UsageError("each input must be a tensor whose first axis is the batch")
    return tensors, {}
