"""`export`: a proven bundle of a model that has no training set-up."""

import copy
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.config import schema
from pipeline.config.choices import NCNN
from pipeline.errors import UsageError
from pipeline.exporting.decoding import attach_decoder, input_frame
from pipeline.exporting.destinations import Destination
from pipeline.exporting.onnx.external import ExternalOnnxModel, require_yolo_table
from pipeline.exporting.onnx_reference import OnnxModule, make_reference
from pipeline.exporting.proof.job import ExportJob, Forward, MetricCheck, ProofSplit
from pipeline.exporting.proof.record import Proof
from pipeline.exporting.publish import build_bundles, check_targets
from pipeline.exporting.torch_reference import ModelArguments
from pipeline.imaging.images import Preprocess
from pipeline.log import logging_to
from pipeline.results.folder import ResultsDir
from pipeline.results.names import DEPLOY, PROOF, for_target
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.classes.decoder import Classes
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.user_decoder import wrap_decoder
from pipeline.types import Arrays

Metric = Callable[[list[Any]], float]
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
    metric: Metric | None = None,
    targets: Sequence[str] = (NCNN,),
) -> Proof:
    """Write a bundle of any model, once it is proven to give the model's outputs.

    Args:
        model: A PyTorch module, which is left as it is, or the path of an ONNX file.
        example_inputs: The model's arguments, for a batch of any size. Real samples make the best proof. With None,
            noise is used, in the shape that `preprocess` or the ONNX file gives.
        out_dir: Where ncnn's bundle goes. Each other target's goes into deploy_<target>/ there; or beside it, if
            `out_dir` is named deploy.
        name: The stem of the model's files and of its manifest.
        output_names: A name for each output, in place of the model's own.
        preprocess: How a photo becomes the input, so that the bundle takes photos.
        precision: "fp32", "fp16" or "int8".
        calibration: More batches like `example_inputs`. int8 needs them.
        decoder: Turns the outputs into answers. The bundle then gives those, and the proof compares them too.
        classes: A classifier's class names, short for `decoder=Classes(classes)`.
        metric: Scores the list of the examples' answers (with no decoder, of their outputs). More must be better.
        targets: One or more of "ncnn", "onnxruntime", "openvino", "litert" and "web".

    Returns:
        What verification.json holds. For several targets it is the first one's, with each one's under "targets".

    Raises:
        UsageError: An argument is wrong, or a target is not installed.
        RunError: A target's model failed its proof. The other targets' bundles are still written.

    Example:
        >>> import torch
        >>> model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
        >>> samples, preprocess = torch.randn(8, 3, 48, 64), Preprocess((48, 64))
        >>> export(model, samples, "bundle", preprocess=preprocess, classes=["cat", "dog"])
    """
    if precision not in ("fp32", "fp16", "int8") or Path(name).name != name:
        raise UsageError("precision must be fp32, fp16 or int8, and name a plain file name")
    targets = check_targets(targets)
    source = model if isinstance(model, nn.Module) else ExternalOnnxModel(Path(model).expanduser())
    example = _as_call(_noise_inputs(source, preprocess) if example_inputs is None else example_inputs)
    batches = [] if calibration is None else [_as_call(batch) for batch in calibration]
    if precision == "int8" and not batches:
        raise UsageError("int8 needs `calibration`: a few dozen inputs like those that the model will meet")
    shapes = [tensor.shape[1:] for tensor in example[0]]
    if preprocess and shapes != [(preprocess.spec["shape"][2], *preprocess.size)]:
        raise UsageError(
            f"preprocess makes one {preprocess.color} image of {preprocess.size}, which is not the example's shape"
        )
    decoder = wrap_decoder(decoder or (Classes(classes) if classes else None))
    destinations = _destinations(Path(out_dir).expanduser().resolve(), targets, name)
    for destination in destinations:
        destination.require_free(name, precision, decoder)

    module = _prepare_module(source, shapes, decoder, targets)
    reference = make_reference(module, example, output_names)
    calibration_samples = [sample for batch in batches for sample in reference.split_batch(batch)]
    samples = reference.split_batch(example) + calibration_samples
    job = ExportJob(reference, ProofSplit(lambda limit: samples if limit < 0 else samples[:limit]), name, precision)
    job.image = preprocess.spec if preprocess else {}
    job.calibration = lambda: calibration_samples
    if decoder:
        attach_decoder(job, decoder, samples[0], preprocess)
        job.min_agreement = _default_limit("MIN_AGREEMENT", precision)
    if metric:
        job.test.metric = _metric_check(metric, job, reference.split_batch(example), decoder, preprocess)
    with logging_to(None):
        proof = build_bundles(job, destinations)
    refused = destinations[0].refused
    if not refused.files_under(""):
        refused.remove_all()
    return proof


def _prepare_module(
    model: nn.Module | ExternalOnnxModel,
    shapes: Sequence[Sequence[int]],
    decoder: Decoder | None,
    targets: Sequence[str],
) -> nn.Module:
    """Return a copy of a module on the CPU, or an ONNX model in the form that the decoder and the targets take."""
    if isinstance(model, nn.Module):
        return copy.deepcopy(model).cpu()
    with logging_to(None):
        model.make_static(shapes, for_decoder=decoder is not None, keeps_tail=NCNN not in targets)
        if isinstance(decoder, Boxes) and decoder.table and len(model.output_shapes[0]) == 3:
            _, keys = model.convert_layout("boxes", len(decoder.classes))  # YOLOv5's and YOLOX's tables become YOLOv8's
            if keys.get("MODEL.OUTPUT", "yolo") != "yolo":
                raise UsageError(f"{model.path} gives an end-to-end list, not a table; use `edgepipe deploy --weights`")
            require_yolo_table(model, decoder.classes)
    return OnnxModule(model)


def _destinations(out_dir: Path, targets: Sequence[str], name: str) -> list[Destination]:
    refused = ResultsDir(out_dir.with_name(f"{out_dir.name}_failed"))
    parent = out_dir.parent if out_dir.name == DEPLOY else out_dir  # as in a results folder
    destinations = []
    for target in targets:
        folder = out_dir if target == NCNN else parent / for_target(DEPLOY, target)
        destination = Destination(target, ResultsDir(folder), "", refused, for_target(PROOF, target))
        present = destination.published_model()
        if present not in ("", name):
            raise UsageError(
                f"{folder} holds the bundle of {present}, and a folder holds one; choose another for {name}"
            )
        destinations.append(destination)
    return destinations


def _noise_inputs(model: nn.Module | ExternalOnnxModel, preprocess: Preprocess | None) -> list[Tensor]:
    """Return example inputs for a model that was given none."""
    shapes = [[0]]
    if preprocess:
        shapes = [[preprocess.spec["shape"][2], *preprocess.size]]
    elif isinstance(model, ExternalOnnxModel):
        shapes = [shape[1:] for shape in model.input_shapes]
        if len(shapes) == 1 and not all(shapes[0]) and model.image_size:
            shapes = [[3, *model.image_size]]
    if not all(shape and all(shape) for shape in shapes):
        raise UsageError("the inputs' shapes are not fixed; give example inputs, or set PIPELINE.DATA.INPUT_SIZE")
    return [torch.rand(NOISE_SAMPLES, *shape, generator=torch.Generator().manual_seed(0)) for shape in shapes]


def _metric_check(
    metric: Metric, job: ExportJob, samples: list[Arrays], decoder: Decoder | None, preprocess: Preprocess | None
) -> MetricCheck:
    frame = input_frame(samples[0], preprocess)
    first_outputs = job.reference.run(samples[0])

    def score(forward: Forward) -> float:
        results = []
        for sample in samples:
            outputs = [output.reshape(like.shape) for output, like in zip(forward(sample), first_outputs, strict=True)]
            results.append(decoder.decode(outputs, frame) if decoder else outputs)
        return float(metric(results))

    def depends_on(index: int) -> bool:
        def with_output_zeroed(sample: Arrays) -> Arrays:
            return [output * 0 if n == index else output for n, output in enumerate(job.reference.run(sample))]

        return score(with_output_zeroed) != reference_score

    reference_score = score(job.reference.run)
    return MetricCheck(
        name=getattr(metric, "__name__", "metric").strip("<>"),
        higher_is_better=True,
        reference=reference_score,
        chance=score(lambda _: first_outputs),
        max_loss_points=_default_limit("MAX_LOSS", job.precision),
        num_samples=len(samples),
        score=lambda bundle: score(bundle.forward),
        depends_on=depends_on,
    )


def _default_limit(key: str, precision: str) -> float:
    return schema.DEPLOY[key][precision.upper()].default  # type: ignore[index]


def _as_call(batch: Tensor | Sequence[Tensor]) -> ModelArguments:
    parts = batch if isinstance(batch, list | tuple) else [batch]
    tensors = [torch.as_tensor(part).detach().cpu() for part in parts]
    if any(tensor.ndim < 2 or len(tensor) != len(tensors[0]) or not len(tensor) for tensor in tensors):
        raise UsageError("each input must be a tensor whose first axis is the batch")
    return tensors, {}
