"""Fine-tuning a detector from its ONNX file. It opens as a checkpoint whose config holds the rebuilt network."""

import hashlib
from pathlib import Path

import numpy as np

from pipeline.engine.evaluate import eval_mode
from pipeline.engine.loading import load_batches, run_model
from pipeline.engine.sampler import BatchPlan
from pipeline.engine.weights import stored_config
from pipeline.errors import UsageError
from pipeline.exporting.onnx.external import ExternalOnnxModel
from pipeline.exporting.onnx.rebuild import rebuild_detector
from pipeline.log import log, logging_to
from pipeline.networks.graph import calibrating_norms
from pipeline.networks.hub import find_onnx_file
from pipeline.networks.pretrained import packaged_classes
from pipeline.results.checkpoint import FORMAT_VERSION, Checkpoint, hub_model_name, is_onnx
from pipeline.run.run import Run

CALIBRATION_BATCHES, CALIBRATION_BATCH_SIZE = 4, 8
MAX_LICENCE_LENGTH = 80


def open_onnx_detector(run: Run, name: str | Path) -> Checkpoint:
    """Return the detector in that file, or in hf://OWNER/NAME/FILE.onnx, for the run's task to start from."""
    if "GRAPH" not in run.cfg.MODEL or not run.task.default_model:
        raise UsageError(
            f"{name} is an ONNX file, and only boxes, masks, keypoints, instances and rotated boxes can be trained "
            "from one. For other tasks it can be tested and deployed"
        )
    path = find_onnx_file(name)
    file = ExternalOnnxModel(path)
    with logging_to(None, speak=False):  # how its tail would be decoded is of no interest
        detector = rebuild_detector(file)
    coco, licence = packaged_classes(), file.metadata.get("license", "")[:MAX_LICENCE_LENGTH]
    classes = file.classes or (coco if detector.num_classes == len(coco) else [""] * detector.num_classes)
    origin = f"hf://{hub_model_name(name)}" if hub_model_name(name) else path.name
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    config = {
        "PIPELINE": {
            "MODEL": {"TASK": run.task.default_model[0]},
            "DATA": {**detector.preprocessing, "CLASSES": classes},
        },
        "MODEL": {"GRAPH": detector.architecture.to_json(), "STARTED_FROM": [origin, digest, licence]},
    }
    terms = f", whose licence is {licence}" if licence else ""
    state = {"format_version": FORMAT_VERSION, "config": config, "labels": classes, "model": detector.weights}
    if file.task not in ("", "boxes"):
        log.info(f"Only the detector in {origin} is kept. The branch for {file.task} is not.")
    return Checkpoint(path, state | {"origin": f"the detector in {origin}{terms}"})


def resolve_for_onnx_start(run: Run) -> None:
    """Resolve the config, for the model that training would make if --weights is an ONNX file."""
    weights = run.options.weights
    detector = open_onnx_detector(run, weights) if weights and is_onnx(weights) else None
    run.resolve_config(stored_config(detector, "fine_tune") or run.stored)


def start_from_onnx(run: Run, detector: Checkpoint) -> None:
    """Give the run's model the file's weights, with the BatchNorms set from training photos."""
    model, stored = run.task.model, detector.state["config"]
    if stored["MODEL"]["GRAPH"] != run.cfg.MODEL.GRAPH:
        raise UsageError(f"MODEL.GRAPH is of another network than {detector.path}; leave that key out of the config")
    if not hasattr(model, "load_rebuilt"):
        raise UsageError(f"only a built-in model, or a subclass of one, can start from {detector.path}")
    for key, value in stored["PIPELINE"]["DATA"].items():
        if key != "CLASSES" and run.pipe.DATA[key] != value:
            log.warning(f"DATA.{key} is {run.pipe.DATA[key]}, but {detector.path.name} was likely trained with {value}")
    model.load_rebuilt(detector.weights, detector.state["labels"], run.pipe.DATA.CLASSES)

    order = np.random.default_rng(run.pipe.SEED).permutation(len(run.splits.train))
    batches = np.resize(order, (CALIBRATION_BATCHES, CALIBRATION_BATCH_SIZE)).tolist()
    with eval_mode(run), calibrating_norms(model):
        for batch in load_batches(run.splits.train, map(BatchPlan, batches), run.pipe, workers=False):
            run_model(model, run.task.prepare_batch(batch), run.task.device)
