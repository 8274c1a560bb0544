"""From the options to the config as it was written: the files, then the flags over them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.config import nodes
from pipeline.config.load import WrittenConfig, merge_layers, read_layers
from pipeline.config.nodes import Node
from pipeline.data.layout import find_fitting_configs
from pipeline.errors import DataError, Problem, UsageError
from pipeline.results.checkpoint import Checkpoint
from pipeline.run.flags import flag_layers
from pipeline.run.options import Options
from pipeline.scripts import is_overridden
from pipeline.tasks.registry import TASKS


def read_config(options: Options, model_keys: Mapping[str, object], check: bool = True) -> WrittenConfig:
    """Merge the config files and the flags over the task's MODEL defaults. Without `check`, faults are passed over."""
    problems: list[Problem] = []
    files, flags = _file_layers(options, problems), flag_layers(options, model_keys, problems)
    written = merge_layers(files, flags, model_keys, problems)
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
