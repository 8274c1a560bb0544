"""Choosing the config, or the weights that carry one, where --cfg names none."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pipeline.config.schema import TRAIN
from pipeline.data.layout import detect_config
from pipeline.errors import UsageError
from pipeline.results.checkpoint import (
    Checkpoint,
    CorruptCheckpointError,
    find_best_snapshot,
    find_default_weights,
    hub_model_name,
    is_onnx,
)
from pipeline.run.options import Options
from pipeline.run.read_config import read_config
from pipeline.tasks.boxes import mot
from pipeline.tasks.registry import TASKS, spec_for_manifest

if TYPE_CHECKING:
    from pipeline.exporting.onnx.external import ExternalOnnxModel

RAW = "raw"  # PIPELINE.MODEL.TASK for an ONNX model whose outputs mean nothing known
UNLABELLED = {"SCRIPT": "unlabelled", "LOADER": "UnlabelledPhotos"}
DETECTOR = TASKS["boxes"]  # what the pretrained detector and those of the hub give


def choose_config(options: Options) -> Options:
    """Return the options with the `cfg`, or else the `weights`, that --data, --task and --weights call for."""
    if options.cfg is not None:
        return options
    if hub_model_name(options.weights):
        return _for_hub_detector(options)
    if is_onnx(options.weights):
        return _for_onnx(options)
    if _weights_carry_a_config(options):
        return options
    if options.data:
        return _for_trained_run(options) or _for_data(options)
    if options.mode == "latency" and not options.weights:
        return replace(options, cfg=[TASKS[options.task or DETECTOR.name].config])
    if options.task:
        raise UsageError(f"--task {options.task} says what to learn from the labels, so it needs --data DIR")
    if options.mode in ("predict", "deploy") and not options.weights:
        return replace(options, weights=find_default_weights(_results_folder(options)))
    return options


def _results_folder(options: Options) -> Path:
    return Path(options.output or TRAIN["RESULTS_ROOT"].default).expanduser()


def _for_trained_run(options: Options) -> Options | None:
    """A run that is used or resumed has its task already, whatever else the labels of --data allow."""
    goes_on = options.mode in ("test", "deploy", "predict") or (options.mode == "train" and options.resume is True)
    snapshot = find_best_snapshot(_results_folder(options)) if goes_on and not options.weights else None
    try:
        config = Checkpoint.load(snapshot).config if snapshot else None
    except CorruptCheckpointError:  # the mode passes over it
        return None
    if not config:
        return None
    folder, prefix = config["PIPELINE"]["MODEL"]["TASK"], config["PIPELINE"]["TRAIN"]["SNAPSHOT_PREFIX"]
    task = next((name for name, spec in TASKS.items() if spec.model_folder == folder), None)
    if not task or options.task not in (None, task):
        return None
    chosen = _for_data(replace(options, task=task))
    return replace(chosen, cfg=[*cast(list[str], chosen.cfg), {"PIPELINE": {"TRAIN": {"SNAPSHOT_PREFIX": prefix}}}])


def _weights_carry_a_config(options: Options) -> bool:
    """A checkpoint of another task than --task serves only to fine-tune from."""
    if not options.weights:
        return False
    if not (options.task or options.data):  # nothing else could give one, so the file need not be opened yet
        return True
    config = Checkpoint.load(options.weights).config
    if not config:
        return False
    return not options.task or config["PIPELINE"]["MODEL"]["TASK"] == TASKS[options.task].model_folder


def _for_data(options: Options) -> Options:
    root = Path(options.data or "").expanduser()
    if options.mode == "score" and mot.find_sequences(root):
        return replace(options, cfg=[DETECTOR.config])
    flags = read_config(replace(options, cfg={}), {}, check=False)
    implied = (name for name, spec in TASKS.items() if flags.flagged.intersection(spec.own_keys))
    columns = flags.cfg.PIPELINE.DATA.COLUMNS
    choice = detect_config(root, options.task or next(implied, ""), columns)
    if options.mode == "audit" and not options.task and (other := TASKS[choice.task].audited_as):
        choice = detect_config(root, other, columns)
    return replace(options, cfg=[choice.config], note=choice.note)


def _for_hub_detector(options: Options) -> Options:
    if options.task not in (None, DETECTOR.name):
        raise UsageError(f"{options.weights} is taken for a detector, so it can't give --task {options.task}")
    if options.data:
        return _for_data(replace(options, task=DETECTOR.name))
    if options.mode not in ("predict", "deploy", "latency"):
        raise UsageError(f"`{options.mode}` needs --data DIR")
    return replace(options, cfg=[DETECTOR.config, {"PIPELINE": {"DATA": UNLABELLED}}])


def _for_onnx(options: Options) -> Options:
    """A file that names its task has that one, whatever else the labels of --data allow."""
    if options.task:
        return _for_data(options) if options.data else replace(options, cfg=[TASKS[options.task].config])

    from pipeline.exporting.onnx.external import ExternalOnnxModel

    model = ExternalOnnxModel(Path(options.weights or "").expanduser())
    task = _stated_task(model, has_data=bool(options.data))
    if options.data:
        return _for_data(replace(options, task=task))
    if task:
        note = f"{options.weights} describes itself: it gives {task}."
        return replace(options, task=task, cfg=[TASKS[task].config], note=note)
    if config := _config_by_outputs(model):
        return replace(options, cfg=[config], note=f"{options.weights} names its classes, so the config is {config}.")
    return replace(options, cfg={"PIPELINE": {"MODEL": {"TASK": RAW}}})


def _stated_task(model: "ExternalOnnxModel", has_data: bool) -> str | None:
    """Return the task that a file of our own describes, or that Ultralytics' metadata names."""
    if model.description.get("preprocessing") and (spec := spec_for_manifest(model.description["decoding"])):
        return spec.name
    has_class_names = bool(model.classes) or has_data
    return model.task if model.task not in ("", DETECTOR.name) and has_class_names else None


def _config_by_outputs(model: "ExternalOnnxModel") -> str | None:
    """Return the config for a classifier or a detector that names its classes."""
    ranks = model.output_ranks
    guess = "classify" if ranks == [2] else "detect" if set(ranks) - {5} == {3} else ""
    configs = {"classify": "imagefolder.yml", "detect": "yolo.yml"}
    return configs.get(model.metadata.get("task") or guess) if model.classes else None
