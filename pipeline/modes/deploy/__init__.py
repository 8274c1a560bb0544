"""The deploy command: hand the trained task to the exporter, with real inputs and the means to judge each bundle."""

import copy
from collections import Counter
from functools import cache, partial

import numpy as np
import torch

from pipeline.config.check import flatten_keys
from pipeline.config.choices import TARGETS
from pipeline.config.load import flat_values
from pipeline.config.resolve import CLASS_MAP
from pipeline.data.protocol import LabelledDataset, has_method, subsample_evenly, take_subset
from pipeline.engine.class_map import ClassMapping
from pipeline.engine.evaluate import eval_mode
from pipeline.engine.provenance import identify_weights
from pipeline.errors import UsageError
from pipeline.exporting.decoding import attach_decoder
from pipeline.exporting.destinations import Destination, run_destinations
from pipeline.exporting.onnx_reference import OnnxModule, make_reference
from pipeline.exporting.proof.job import ExportJob
from pipeline.exporting.proof.record import Proof, holds_a_sample
from pipeline.exporting.publish import build_bundles, check_targets
from pipeline.imaging.images import Preprocess
from pipeline.log import STANDALONE, log
from pipeline.modes.deploy.proof_data import ProofData, load_single_batches, model_call
from pipeline.privacy import hide_locations
from pipeline.progress import progress_bar
from pipeline.report.page import write_report
from pipeline.results.names import PROOF, REPORT
from pipeline.run.run import Run
from pipeline.tensors import flatten_tensors
from pipeline.training.validation import load_with_threshold
from pipeline.types import Arrays

CHECKED_SAMPLES = 16  # whose values are checked against the declared preprocessing
# With those that flags set, all that makes one bundle of a checkpoint differ from another.
BUNDLE_KEYS = (
    "PIPELINE.DEPLOY.",
    *(f"PIPELINE.PREDICT.{key}" for key in ("SCORE_THRESHOLD", "FIT_", "FALSE_ALARMS", "RECALL")),
    *(f"PIPELINE.TEST.{key}" for key in ("NMS_IOU", "MAX_DETECTIONS", "TEST_EPOCH")),
)


def deploy(run: Run) -> Proof:
    """Build and prove a bundle for each target, and return what verification.json holds."""
    with run.logging(REPORT), run.single_process():
        weights = load_with_threshold(run)
        log.log(STANDALONE, f"Deploying {weights}")
        check_deployable(run)
        _warn_of_photos_in_bundles(run)
        try:
            identity, mapping = identify_weights(run, weights), ClassMapping(run)
            provenance = Proof(**identity, settings=_bundle_settings(run))
            if mapping.groups:
                provenance["settings"][CLASS_MAP] = dict(mapping.class_map)
                provenance["notes"] = [mapping.describe()]
            with progress_bar("export and proof", None), eval_mode(run), mapping.applied():
                job = _build_job(run)
                job.provenance = provenance
                return build_bundles(job, _destinations(run))
        finally:
            write_report(run)
            run.log_locations(Report=REPORT)


def check_deployable(run: Run) -> None:
    """Refuse now what would stop deploying."""
    for destination in _destinations(run):
        destination.require_free(run.pipe.TRAIN.SNAPSHOT_PREFIX, run.pipe.DEPLOY.PRECISION, run.decoder())


def _warn_of_photos_in_bundles(run: Run) -> None:
    for destination in run_destinations(run.results, [name for name in TARGETS if name not in run.pipe.DEPLOY.TARGETS]):
        if holds_a_sample(run.results.read_json(destination.name(PROOF))):
            advice = f"--target {destination.target} makes it anew"
            log.warning(f"{destination.folder} is from an earlier release, and holds one of your photos; {advice}")


def _destinations(run: Run) -> list[Destination]:
    return run_destinations(run.results, check_targets(run.pipe.DEPLOY.TARGETS, run.pipe.DEPLOY.ONNX2NCNN))


def _bundle_settings(run: Run) -> dict[str, object]:
    flagged = {key for key in run.written.flagged if not key.startswith(("PIPELINE.TRAIN.", "PIPELINE.DATA.ROOT"))}
    config, trained_with = flat_values(run.cfg), dict(flatten_keys(run.stored.config if run.stored else {}))
    flagged = {key for key in flagged if config.get(key) != trained_with.get(key)}  # the checkpoint gives the others
    settings = {key: value for key, value in config.items() if key.startswith(BUNDLE_KEYS) or key in flagged}
    del settings["PIPELINE.DEPLOY.TARGETS"]  # a bundle is the same whichever others are made with it
    public = {key: value for key, value in settings.items() if hide_locations(key, value) == value}
    return {key: value for key, value in public.items() if not key.startswith((CLASS_MAP, "PIPELINE.HOOKS"))}


def _build_job(run: Run) -> ExportJob:
    task = run.task
    settings = run.pipe.DEPLOY
    _, dataset = next(run.test_sets())
    if not task.has_classes:
        dataset = _keep_commonest_shape(run, dataset)
    model = task.model
    if task.device.type != "cpu" and not isinstance(model, OnnxModule):
        model = copy.deepcopy(model).cpu()
    batch = next(load_single_batches(run, dataset, limit=1))
    reference = make_reference(model, model_call(model, batch))
    decoder = run.decoder()
    data = ProofData(run, reference, decoder)
    job = ExportJob(reference, data.proof_split(dataset), run.pipe.TRAIN.SNAPSHOT_PREFIX, settings.PRECISION)
    job.onnx2ncnn, job.started_from = settings.ONNX2NCNN, run.cfg.MODEL.get("STARTED_FROM", ())
    job.min_agreement = settings.MIN_AGREEMENT[settings.PRECISION.upper()]
    job.calibration = lambda: list(data.samples(run.splits.plain_train, settings.CALIBRATION_IMAGES))
    if getattr(dataset, "labelled", True) is not False:
        job.validation = cache(lambda: data.proof_split(run.splits.validation))
    preprocess = _image_preprocess(run, reference.sample)
    if preprocess:
        job.image = preprocess.spec
        if decoder and has_method(dataset, "source"):
            job.check_links = partial(data.check_links, dataset)
            if not task.has_classes:
                job.image = job.image | {"assumed": False}
        else:
            samples = list(job.test.samples(CHECKED_SAMPLES))
            job.image = job.image | {"assumed": _is_preprocessing_assumed(run, samples)}
    if decoder:
        attach_decoder(job, decoder, reference.sample, preprocess)
    elif _is_classifier(batch[1], reference.run(reference.sample)):
        job.agreement = lambda one, other: float(one[0].argmax() == other[0].argmax())
    return job


def _keep_commonest_shape(run: Run, whole: LabelledDataset) -> LabelledDataset:
    """Return the samples of the commonest shape: at a batch of one they may differ, and a bundle takes only one."""
    if run.pipe.TEST.BATCH_SIZE > 1:
        return whole
    dataset = subsample_evenly(whole, run.pipe.DEPLOY.MAX_IMAGES)
    batches = load_single_batches(run, dataset)
    shapes = [str([list(tensor.shape[1:]) for tensor in flatten_tensors(batch[0])]) for batch in batches]
    ((common, count),) = Counter(shapes).most_common(1)
    if count == len(shapes):
        return whole
    log.warning(
        f"the test samples differ in shape; the bundle takes {common}, and is proven on the {count} of that shape"
    )
    return take_subset(dataset, [index for index, shape in enumerate(shapes) if shape == common])


def _image_preprocess(run: Run, sample: Arrays) -> Preprocess | None:
    """Return the preprocessing, or None if the input is not one image."""
    shape = list(sample[0].shape)
    if not (len(sample) == 1 and len(shape) == 3 and shape[0] in (1, 3)):
        return None
    run.models.input_shape = shape
    preprocess = run.preprocess()
    if list(preprocess.size) != shape[1:]:
        raise UsageError(f"the dataset's images are {shape[1:]}, but DATA.INPUT_SIZE is {list(preprocess.size)}")
    return preprocess


def _is_preprocessing_assumed(run: Run, samples: list[Arrays]) -> bool:
    """Return whether the manifest's preprocessing is a guess, for a task whose proof starts at its tensors."""
    log.info(
        "The proof starts at your dataset's tensors. To cover preprocessing too, "
        "the task needs a decoder, and the dataset a source(index)."
    )
    declared = run.pipe.DATA.INPUT_SIZE and not run.task.has_classes  # those have it filled in for them
    if declared and all(_is_normalised_by(run.preprocess(), torch.from_numpy(sample[0])) for sample in samples):
        return False
    log.warning("the manifest's preprocessing is a guess: set DATA.INPUT_SIZE, RESIZE, MEAN and STD as in your dataset")
    return True


def _is_normalised_by(preprocess: Preprocess, tensor: torch.Tensor) -> bool:
    """Return whether the tensor is some 8-bit image, normalised as declared."""
    pixels = preprocess.denormalize(tensor)
    return torch.allclose(preprocess.normalize(np.repeat(pixels, 3 // pixels.shape[2], 2)), tensor, atol=1e-3)


def _is_classifier(target: object, outputs: Arrays) -> bool:
    """Return whether the target is a class index and the output a row of logits, which mean the same in any task."""
    if not (isinstance(target, torch.Tensor) and target.shape == (1,) and target.dtype == torch.int64):
        return False
    classes = len(outputs[0]) if len(outputs) == 1 and outputs[0].ndim == 1 else 0
    return classes > 1 and 0 <= int(target[0]) < classes
