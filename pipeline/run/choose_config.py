"""Choosing the config, or the weights that carry one, where --cfg names none."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pipeline.data.layout import detect_config
from pipeline.errors import UsageError
from pipeline.results.checkpoint import (
    PRETRAINED_DETECTOR,
    Checkpoint,
    find_best_snapshot,
    find_default_weights,
    hub_model_name,
    is_onnx,
)
from pipeline.run.options import Options
from pipeline.run.read_config import read_config
from pipeline.run.trained_run import TrainedRun, find_meant_run, holds_a_run, results_folder
from pipeline.tasks.boxes import mot
from pipeline.tasks.registry import TASKS, spec_for_manifest

if TYPE_CHECKING:
    from pipeline.exporting.onnx.external import ExternalOnnxModel

RAW = "raw"  # PIPELINE.MODEL.TASK for an ONNX model whose outputs mean nothing known
UNLABELLED = {"SCRIPT": "unlabelled", "LOADER": "UnlabelledPhotos"}
MODEL_MODES = ("test", "deploy", "predict")  # which use a trained model
DETECTOR = TASKS["boxes"]  # what the pretrained detector and those of the hub give
# What a run keeps with other data too: where its weights are, and what turns its scores into answers.
KEPT = {
    "TRAIN": {"SNAPSHOT_PREFIX"},
    "TEST": {"NMS_IOU"},
    "PREDICT": {"SCORE_THRESHOLD", "FIT_THRESHOLD", "FIT_TARGET", "FALSE_ALARMS", "RECALL"},
}


def choose_config(options: Options) -> Options:
    """Return the options with the `cfg`, or else the `weights`, that the other flags call for."""
    if options.data and holds_a_run(Path(options.data).expanduser()):
        way = "to go on with it, give --resume" if options.mode == "train" else "name it as"
        raise UsageError(f"{options.data} is a run's folder, not labelled photos; {way} --output {options.data}")
    if options.weights and (snapshot := find_best_snapshot(Path(options.weights).expanduser())):
        options = replace(options, weights=snapshot)
    if is_onnx(options.weights) and hub_model_name(options.weights) and options.mode != "train":
        from pipeline.networks.hub import find_onnx_file

        options = replace(options, weights=find_onnx_file(str(options.weights)))
    if options.cfg is not None:
        return options
    if is_onnx(options.weights):
        resumed = _run_to_take_up(replace(options, weights=None)) if options.mode == "train" else None
        return _for_trained_run(options, resumed) if resumed else _for_onnx(options)
    if hub_model_name(options.weights):
        return _for_hub_detector(options)
    if _weights_carry_a_config(options):
        return options
    if run := _run_to_take_up(options):
        return _for_trained_run(options, run)
    if options.data:
        return _for_data(options)
    if options.mode == "latency" and not options.weights:
        return replace(options, cfg=[TASKS[options.task or DETECTOR.name].config])
    if options.task:
        raise UsageError(f"--task {options.task} says what to learn from the labels, so name their folder too")
    if options.mode in ("predict", "deploy"):
        return _for_default_weights(options)
    read_config(replace(options, cfg={}), {}, check=False)  # which says so if --opts has taken the folder
    raise UsageError(_describe_missing_data(options))


def _run_to_take_up(options: Options) -> TrainedRun | None:
    """Return the run in --output, if the command is about its model, or else needs its data."""
    if options.mode == "train":
        is_wanted = options.resume is True or bool(options.resume and not options.data)
    else:
        is_wanted = options.mode in MODEL_MODES or (options.mode != "latency" and not options.data)
    run = TrainedRun.find(results_folder(options)) if is_wanted and not options.weights else None
    return run if run and options.task in (None, run.task) else None


def _for_trained_run(options: Options, run: TrainedRun) -> Options:
    """With no data, a run has its own config. With data, it keeps its task, whatever else the labels allow."""
    if not options.data:
        needs_data = options.mode != "predict" and run.data_root.is_absolute()  # a relative root may be no path at all
        if needs_data and not run.data_root.exists() and not options.opts:
            raise UsageError(
                f"the run in {run.folder} was trained on {run.data_root}, which is gone; "
                f"name the folder where it is now, as in `{options.mode} DIR`"
            )
        if options.mode == "audit" and run.task and TASKS[run.task].audited_as:
            return _for_data(replace(options, data=run.data_root))
        note = f"The data is that of the run in {run.folder}: {run.data_root}" if needs_data else ""
        return replace(options, cfg=[run.config_for(options.mode)], note=note)
    if not run.task:
        return replace(options, cfg=[run.config_for(options.mode)])
    chosen = _for_data(replace(options, task=run.task))
    kept = {name: {key: run.pipe[name][key] for key in keys & run.pipe[name].keys()} for name, keys in KEPT.items()}
    return replace(chosen, cfg=[*cast(list[str], chosen.cfg), {"PIPELINE": kept}])


def _for_default_weights(options: Options) -> Options:
    """With no run in --output the model is the pretrained detector, unless it looks as if a run nearby was meant."""
    folder = results_folder(options)
    weights, meant = find_default_weights(folder), find_meant_run(folder)
    if weights != PRETRAINED_DETECTOR or not meant:
        return replace(options, weights=weights)
    hint = f"no run in {folder}; for your own model, give --output {meant}"
    if options.mode == "deploy" and not options.source:
        raise UsageError(f"there is {hint}. For the pretrained detector, give photos to prove it on, as --source DIR")
    return replace(options, weights=weights, note=f"There is {hint}")


def _describe_missing_data(options: Options) -> str:
    folder, way = results_folder(options), f"edgepipe {options.mode} DIR"
    if options.mode == "train" and not options.resume:
        return f"name a folder of labelled photos, as in {way}, or give --cfg FILE"
    if meant := find_meant_run(folder):
        return f"there is no run in {folder}; name one, as in --output {meant}"
    if options.mode == "test":
        return f"there is no run in {folder}; train first, or give a run's --output DIR, or --weights FILE"
    return f"there is no run in {folder} whose data could be used; name the labelled photos, as in {way}"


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
        raise UsageError(
            f"{options.mode} needs labelled photos: edgepipe {options.mode} DIR --weights {options.weights}"
        )
    return replace(options, cfg=[DETECTOR.config, {"PIPELINE": {"DATA": UNLABELLED}}])


def _for_onnx(options: Options) -> Options:
    """A file that names its task has that one, whatever else the labels of --data allow."""
    if options.task:
        return _for_data(options) if options.data else replace(options, cfg=[TASKS[options.task].config])

    from pipeline.exporting.onnx.external import ExternalOnnxModel
    from pipeline.networks.hub import find_onnx_file

    model = ExternalOnnxModel(find_onnx_file(options.weights or ""))
    task = _stated_task(model, has_data=bool(options.data))
    if options.data:
        return _for_data(replace(options, task=task))
    if task:
        note = f"{options.weights} describes itself: it gives {task}."
        return replace(options, task=task, cfg=[TASKS[task].config], note=note)
    if config := _config_by_outputs(model):
        return replace(options, cfg=[config], note=f"{options.weights} names its classes, so the config is {config}.")
    if model.may_know_coco and options.mode != "deploy":  # whose bundle would otherwise keep the guess
        return replace(options, cfg=[DETECTOR.config])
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
