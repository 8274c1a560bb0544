"""`export`: a proven bundle of a model that has no training set-up."""

import copy
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from pipeline.config import schema
from pipeline.config.choices import NCNN
from pipeline.errors import UsageError
from pipeline.exporting.decoding import decode_with, input_frame
from pipeline.exporting.onnx.outside import OutsideModel
from pipeline.exporting.onnx.refusals import require_table
from pipeline.exporting.onnx_reference import OnnxModule, reference_of
from pipeline.exporting.proof.job import Evidence, Job, MetricCheck
from pipeline.exporting.publish import Destination, build_bundles, checked_targets, model_in
from pipeline.exporting.torch_reference import Call
from pipeline.imaging.images import Preprocess
from pipeline.log import logging_to
from pipeline.results.folder import Results
from pipeline.results.names import DEPLOY, PROOF, for_target
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.classes.decoder import Classes
from pipeline.tasks.user_decoder import as_decoder
from pipeline.types import Arrays

NOISE_SAMPLES = 4


def export(
    model: nn.Module | str | Path,
    example_inputs: Tensor | Sequence[Tensor] | None,
    out_dir: str | Path,
    *,
    name: str = "model",
    output_names: Sequence[str] = (),
    preprocess: Preprocess | None = None,
    precision: str = "fp32",
    calibration: Iterable[Tensor | Sequence[Tensor]] | None = None,
    decoder: Any = None,
    classes: Sequence[str] = (),
    metric: Callable[[list[Any]], float] | None = None,
    targets: Sequence[str] = (NCNN,),
) -> dict[str, Any]:
    """Write a proven bundle of any model into `out_dir`, and return what verification.json holds.

    `model` is a module or an ONNX file. `example_inputs` are its arguments, for a batch of any size; real samples make
    the best proof, and an ONNX file of fixed shapes does without. `calibration` holds more such batches, which int8
    needs. With a `decoder`, or a classifier's `classes`, the bundle gives answers, and the proof compares those too.
    `metric` scores the list of the examples' answers (with no decoder, of their outputs); more must be better.
    Of the `targets`, ncnn goes into `out_dir` itself, and each other into deploy_<name>/ there; or beside it, if
    `out_dir` is named deploy. With several, the result is the first one's, with each one's under "targets".
    Raises RunError, once all have been tried, if no route gives a right model for one of them.
    """
    if precision not in ("fp32", "fp16", "int8") or Path(name).name != name:
        raise UsageError("precision must be fp32, fp16 or int8, and name a plain file name")
    targets = checked_targets(targets)
    outside = None
    if not isinstance(model, nn.Module):
        outside = OutsideModel(Path(model).expanduser())
    example = _call(_noise_for(outside, preprocess) if example_inputs is None else example_inputs)
    batches = [_call(batch) for batch in ([] if calibration is None else calibration)]
    if precision == "int8" and not batches:
        raise UsageError("int8 needs `calibration`: a few dozen inputs like those that the model will meet")
    shapes = [tensor.shape[1:] for tensor in example[0]]
    if preprocess and shapes != [(preprocess.spec["shape"][2], *preprocess.size)]:
        raise UsageError(
            f"preprocess makes one {preprocess.color} image of {preprocess.size}, which is not the example's shape"
        )
    decoder = as_decoder(decoder or (Classes(classes) if classes else None))
    destinations = _destinations(Path(out_dir).expanduser().resolve(), targets, name)
    for to in destinations:
        to.claim(name, precision, decoder)

    if outside:
        with logging_to(None):
            outside.fix(shapes, for_decoder=decoder is not None, keeps_tail=NCNN not in targets)
        if isinstance(decoder, Boxes) and decoder.table and len(outside.output_shapes[0]) == 3:
            _as_table(outside, Path(str(model)), decoder.classes)
    module = OnnxModule(outside) if outside else copy.deepcopy(cast(nn.Module, model)).cpu()
    reference = reference_of(module, example, output_names)
    calibrating = [sample for batch in batches for sample in reference.cut(batch)]
    samples = reference.cut(example) + calibrating
    job = Job(reference, Evidence(lambda most: samples if most < 0 else samples[:most]), name, precision)
    job.image = preprocess.spec if preprocess else {}
    job.calibration = lambda: calibrating
    if decoder:
        decode_with(job, decoder, samples[0], preprocess)
        job.least_agreement = _limit("MIN_AGREEMENT", precision)
    if metric:
        job.test.metric = _metric_check(metric, job, reference.cut(example), decoder, preprocess)
    with logging_to(None):
        proof = build_bundles(job, destinations)
    refused = destinations[0].refused
    if not refused.under(""):
        refused.dissolve()
    return proof


def _as_table(outside: OutsideModel, path: Path, classes: Sequence[str]) -> None:
    """YOLOv5's and YOLOX's tables become YOLOv8's."""
    with logging_to(None):
        _, keys = outside.adapt("boxes", len(classes))
    if keys.get("MODEL.OUTPUT", "yolo") != "yolo":
        raise UsageError(f"{path} gives an end-to-end list, not a table; deploy it with edgepipe --weights")
    require_table(outside, path, classes)


def _destinations(out_dir: Path, targets: Sequence[str], name: str) -> list[Destination]:
    refused = Results(out_dir.with_name(f"{out_dir.name}_failed"))
    parent = out_dir.parent if out_dir.name == DEPLOY else out_dir  # as in a results folder
    destinations = []
    for target in targets:
        folder = out_dir if target == NCNN else parent / for_target(DEPLOY, target)
        to = Destination(target, Results(folder), "", refused, for_target(PROOF, target))
        if (present := model_in(to)) not in ("", name):
            raise UsageError(
                f"{folder} holds the bundle of {present}, and a folder holds one; choose another for {name}"
            )
        destinations.append(to)
    return destinations


def _noise_for(outside: OutsideModel | None, preprocess: Preprocess | None) -> list[Tensor]:
    """Example inputs for a model that was given none."""
    shapes = [shape[1:] for shape in outside.input_shapes] if outside else [[0]]
    if preprocess:
        shapes = [[preprocess.spec["shape"][2], *preprocess.size]]
    elif outside and len(shapes) == 1 and not all(shapes[0]) and outside.image_size:
        shapes = [[3, *outside.image_size]]
    if not all(shape and all(shape) for shape in shapes):
        raise UsageError("the inputs' shapes are not fixed; give example inputs, or set PIPELINE.DATA.INPUT_SIZE")
    return [torch.rand(NOISE_SAMPLES, *shape, generator=torch.Generator().manual_seed(0)) for shape in shapes]


def _metric_check(
    metric: Callable[[list[Any]], float], job: Job, samples: list[Arrays], decoder: Any, preprocess: Preprocess | None
) -> MetricCheck:
    frame, run = input_frame(samples[0], preprocess), job.reference.run

    def score(forward: Callable[[Arrays], Arrays]) -> float:
        outputs = [[a.reshape(b.shape) for a, b in zip(forward(sample), fixed, strict=True)] for sample in samples]
        return float(metric([decoder.decode(each, frame) for each in outputs] if decoder else outputs))

    def watches(number: int) -> bool:
        return score(lambda sample: [output * (n != number) for n, output in enumerate(run(sample))]) != figure

    fixed = run(samples[0])
    figure, chance = score(run), score(lambda _: fixed)
    name, points = getattr(metric, "__name__", "metric").strip("<>"), _limit("MAX_LOSS", job.precision)
    return MetricCheck(name, True, figure, chance, points, len(samples), lambda bundle: score(bundle.forward), watches)


def _limit(key: str, precision: str) -> float:
    return schema.DEPLOY[key][precision.upper()].default  # type: ignore[index]


def _call(batch: Tensor | Sequence[Tensor]) -> Call:
    parts = batch if isinstance(batch, list | tuple) else [batch]
    tensors = [torch.as_tensor(part).detach().cpu() for part in parts]
    if any(tensor.ndim < 2 or len(tensor) != len(tensors[0]) or not len(tensor) for tensor in tensors):
        raise UsageError("each input must be a tensor whose first axis is the batch")
    return tensors, {}
