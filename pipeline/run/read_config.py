"""From the options to the config as it was written: the files, then the flags over them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.config import nodes
from pipeline.config.choices import target_names
from pipeline.config.load import WrittenConfig, dotted_key_layer, merge_layers, read_layers
from pipeline.config.nodes import Node
from pipeline.data.layout import find_fitting_configs
from pipeline.errors import DataError, Problem, UsageError
from pipeline.results.checkpoint import PRETRAINED_DETECTOR, Checkpoint, hub_model_name
from pipeline.run.options import Options
from pipeline.scripts import is_overridden
from pipeline.tasks.registry import TASKS


def read_config(options: Options, model_keys: Mapping[str, object], check: bool = True) -> WrittenConfig:
    """Merge the config files and the flags over the task's MODEL defaults. Without `check`, faults are passed over."""
    problems: list[Problem] = []
    written = merge_layers(_file_layers(options, problems), _flag_layers(options, problems), model_keys, problems)
    if problems and check:
        raise DataError(sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line or 0)))
    if options.cuda and "PIPELINE.DATA.NUM_WORKERS" not in written.flagged:
        data = written.cfg.PIPELINE.DATA
        data.NUM_WORKERS = max(data.NUM_WORKERS, data.GPU_WORKERS)
    return written


def _file_layers(options: Options, problems: list[Problem]) -> list[Node]:
    if options.cfg is None and options.weights:
        return [nodes.from_value(_checkpoint_config(options.weights, options.data), str(options.weights))]
    if options.cfg is None:
        raise UsageError("give --cfg FILE or --data DIR, or --weights FILE to use the config that a checkpoint carries")
    layers = []
    for source in [options.cfg] if isinstance(options.cfg, str | Path | Mapping) else options.cfg:
        layers += [nodes.from_value(source, "cfg")] if isinstance(source, Mapping) else read_layers([source], problems)
    return layers


def _checkpoint_config(weights: str | Path, data_root: str | Path | None) -> dict[str, Any]:
    """Return a checkpoint's config, with the reader for --data if that is in another format of the same task."""
    config = Checkpoint.load(weights).portable_config()
    data = config["PIPELINE"]["DATA"]
    folder = config["PIPELINE"]["MODEL"]["TASK"]
    scripts = next((spec.dataset_scripts for spec in TASKS.values() if spec.model_folder == folder), ())
    has_others = len(scripts) > 1 and data["SCRIPT"] in scripts and not is_overridden(f"dataset.{data['SCRIPT']}")
    if data_root and has_others:
        fitting = find_fitting_configs(Path(data_root).expanduser())
        configs = (read_config(Options(name), {}, check=False) for name in fitting)
        readers = [reader for written in configs if (reader := written.cfg.PIPELINE.DATA).SCRIPT in scripts]
        if len(readers) == 1:
            data.update({key: readers[0][key] for key in ("SCRIPT", "LOADER", "FORMAT")})
    return config


def _flag_layers(options: Options, problems: list[Problem]) -> list[Node]:
    fine_tune = options.weights if options.mode == "train" else None
    # A pretrained detector has no data of its own, so its bundle is proven on any photos.
    is_pretrained = options.weights == PRETRAINED_DETECTOR or hub_model_name(options.weights)
    data = options.data or (options.source if is_pretrained and options.mode == "deploy" else None)
    short_flags = [
        ("--data", "DATA.ROOT", data and Path(data).expanduser().absolute()),
        ("--unlabelled", "DATA.UNLABELLED", options.unlabelled and Path(options.unlabelled).expanduser().absolute()),
        ("--output", "TRAIN.RESULTS_ROOT", options.output),
        ("--epochs", "TRAIN.END_EPOCH", options.epochs),
        ("--batch-size", "TRAIN.BATCH_SIZE", options.batch_size),
        ("--target", "DEPLOY.TARGETS", target_names(options.target) or None),
        ("--resume", "TRAIN.RESUME", True if options.resume else None),
        ("--weights", "TRAIN.FINE_TUNE", True if fine_tune else None),
        ("--weights", "TRAIN.FINE_TUNE_MODEL", fine_tune),
    ]
    return _opts_layers(options, problems) + [
        dotted_key_layer(f"PIPELINE.{key}", nodes.from_value(value, flag))
        for flag, key, value in short_flags
        if value is not None
    ]


def _opts_layers(options: Options, problems: list[Problem]) -> list[Node]:
    if isinstance(options.opts, Mapping):
        return [dotted_key_layer(key, nodes.from_value(value, "opts")) for key, value in options.opts.items()]
    words, layers = list(options.opts or []), []
    if len(words) % 2:
        raise UsageError(f"--opts takes pairs of KEY VALUE, but {words[-1]!r} is left over")
    for key, value in zip(words[::2], words[1::2], strict=True):
        if isinstance(value, str):
            layers.append(dotted_key_layer(str(key), nodes.parse(value, "--opts", problems, lines=False)))
        else:
            layers.append(dotted_key_layer(str(key), nodes.from_value(value, "opts")))
    return layers
