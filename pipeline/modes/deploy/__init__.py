"""--mode deploy: describe the trained task to deploy/, with real inputs and the means to judge the result."""

from __future__ import annotations

import copy
from collections import Counter
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pipeline.config.check import leaves
from pipeline.config.load import plain
from pipeline.data.protocol import offers, spread, subset
from pipeline.engine.evaluate import evaluating
from pipeline.errors import UsageError
from pipeline.exporting.decoding import decode_with
from pipeline.exporting.onnx_reference import OnnxModule, reference_of
from pipeline.exporting.proof.job import Job
from pipeline.exporting.publish import Destination, build_bundles, checked_targets, destinations_in
from pipeline.imaging.images import Preprocess
from pipeline.log import log
from pipeline.modes.deploy.proof_data import TaskEvidence, model_call, single_batches
from pipeline.report.page import write_report
from pipeline.results.names import REPORT
from pipeline.run.run import Run
from pipeline.tasks.user_decoder import decoder_of
from pipeline.tensors import tensors_in
from pipeline.training.threshold import load_fitted
from pipeline.types import Arrays

if TYPE_CHECKING:
    from pipeline.base import Pipeline

LOOKED_AT = 16  # samples whose values are checked against the declared preprocessing
# With those that flags set, all that makes one bundle of a checkpoint differ from another.
SETTINGS = tuple(
    f"PIPELINE.{key}"
    for key in (
        "DEPLOY.",
        "PREDICT.SCORE_THRESHOLD",
        "PREDICT.FIT_",
        "PREDICT.FALSE_ALARMS",
        "TEST.NMS_IOU",
        "TEST.MAX_DETECTIONS",
        "TEST.TEST_EPOCH",
    )
)


def deploy(run: Run, task: Pipeline) -> dict[str, Any]:
    with run.logging(REPORT), run.single_process():
        weights = load_fitted(run, task)
        log.info(f"Deploying {weights}")
        claim(run, task)
        try:
            with evaluating(run):
                job = _describe(run, task)
                job.about = {"weights": weights, "settings": _settings(run)}
                return build_bundles(job, _destinations(run))
        finally:
            write_report(run, task.best_metric)


def claim(run: Run, task: Pipeline) -> None:
    """Refuse now what would stop deploying."""
    for destination in _destinations(run):
        destination.claim(run.pipe.TRAIN.SNAPSHOT_PREFIX, run.pipe.DEPLOY.PRECISION, decoder_of(task))


def _destinations(run: Run) -> list[Destination]:
    return destinations_in(run.results, checked_targets(run.pipe.DEPLOY.TARGETS, run.pipe.DEPLOY.ONNX2NCNN))


def _settings(run: Run) -> dict[str, Any]:
    flagged = {key for key in run.written.flagged if not key.startswith(("PIPELINE.TRAIN.", "PIPELINE.DATA.ROOT"))}
    settings = {key: value for key, value in leaves(plain(run.cfg)) if key.startswith(SETTINGS) or key in flagged}
    del settings["PIPELINE.DEPLOY.TARGETS"]  # a bundle is the same whichever others are made with it
    return settings


def _describe(run: Run, task: Pipeline) -> Job:
    settings = run.pipe.DEPLOY
    _, dataset = next(run.test_sets(task))
    if not task.has_classes:
        dataset = _of_one_shape(run, task, dataset)
    model = task.model
    if task.device.type != "cpu" and not isinstance(model, OnnxModule):
        model = copy.deepcopy(model).cpu()
    batch = next(single_batches(run, task, dataset, 1))
    reference = reference_of(model, model_call(model, batch))
    decoder = decoder_of(task)
    source = TaskEvidence(run, task, reference, decoder)
    job = Job(reference, source.evidence(dataset), run.pipe.TRAIN.SNAPSHOT_PREFIX, settings.PRECISION)
    job.onnx2ncnn = settings.ONNX2NCNN
    job.least_agreement = settings.MIN_AGREEMENT[settings.PRECISION.upper()]
    job.calibration = lambda: list(source.samples(run.splits.plain_train, settings.CALIBRATION_IMAGES))
    if getattr(dataset, "labelled", True) is not False:
        job.validation = cache(lambda: source.evidence(run.splits.validation))
    from_files = decoder is not None and offers(dataset, "source")
    preprocess = _preprocess(run, reference.sample)
    if preprocess:
        job.image = preprocess.spec
        if from_files:
            job.check_links = partial(source.check_links, dataset)
            job.image = job.image | ({} if task.has_classes else {"assumed": False})
        else:
            job.image = job.image | {"assumed": _is_guess(run, task, list(job.test.samples(LOOKED_AT)))}
    if decoder:
        decode_with(job, decoder, reference.sample, preprocess)
    elif _is_classifier(batch, reference.run(reference.sample)):
        job.agreement = lambda one, other: float(one[0].argmax() == other[0].argmax())
    return job


def _of_one_shape(run: Run, task: Pipeline, whole: Any) -> Any:
    """At a batch of one, test samples may differ in size. A bundle has one, so it gets the most common."""
    if run.pipe.TEST.BATCH_SIZE > 1:
        return whole
    dataset = spread(whole, run.pipe.DEPLOY.MAX_IMAGES)
    shapes = [
        str([list(t.shape[1:]) for t in tensors_in(batch[0])]) for batch in single_batches(run, task, dataset, -1)
    ]
    ((common, count),) = Counter(shapes).most_common(1)
    if count == len(shapes):
        return whole
    log.warning(
        f"the test samples differ in shape; the bundle takes {common}, and is proven on the {count} of that shape"
    )
    return subset(dataset, [number for number, shape in enumerate(shapes) if shape == common])


def _preprocess(run: Run, sample: Arrays) -> Preprocess | None:
    """If the input is one image."""
    shape = list(sample[0].shape)
    if not (len(sample) == 1 and len(shape) == 3 and shape[0] in (1, 3)):
        return None
    run.models.input_shape = shape
    preprocess = run.preprocess()
    if list(preprocess.size) != shape[1:]:
        raise UsageError(f"the dataset's images are {shape[1:]}, but DATA.INPUT_SIZE is {list(preprocess.size)}")
    return preprocess


def _is_guess(run: Run, task: Pipeline, samples: list[Arrays]) -> bool:
    """True if the manifest's preprocessing can't be verified, for a task whose proof starts at its tensors."""
    log.info(
        "The proof starts at your dataset's tensors. To cover preprocessing too, "
        "the task needs a decoder, and the dataset a source(index)."
    )
    declared = run.pipe.DATA.INPUT_SIZE and not task.has_classes  # those have it filled in for them
    if declared and all(_could_make(run.preprocess(), torch.from_numpy(sample[0])) for sample in samples):
        return False
    log.warning("the manifest's preprocessing is a guess: set DATA.INPUT_SIZE, RESIZE, MEAN and STD as in your dataset")
    return True


def _could_make(preprocess: Preprocess, tensor: torch.Tensor) -> bool:
    """Whether it is some 8-bit image, normalised as declared."""
    pixels = preprocess.denormalize(tensor)
    return torch.allclose(preprocess.normalize(np.repeat(pixels, 3 // pixels.shape[2], 2)), tensor, atol=1e-3)


def _is_classifier(batch: Any, outputs: Arrays) -> bool:
    """A class number for a target and one row of logits mean the same in any task, with a decoder or without."""
    is_number = isinstance(batch[1], torch.Tensor) and batch[1].shape == (1,) and batch[1].dtype == torch.int64
    return is_number and len(outputs) == 1 and outputs[0].ndim == 1 and 0 <= batch[1][0] < len(outputs[0]) > 1
