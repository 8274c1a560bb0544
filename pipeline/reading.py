"""`read_dataset`: the built-in tasks' readers, for a task of the user's own or for a look at the data."""

import importlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from easydict import EasyDict

from pipeline.config.load import SHIPPED_CONFIGS, flat_values
from pipeline.data.folder.names import canonical_split
from pipeline.data.formats import FORMATS
from pipeline.data.layout import AmbiguousLayoutError, Candidate, choose_candidate
from pipeline.data.photo import Photo
from pipeline.data.photos import Photos
from pipeline.data.samples.drawn_shapes import DrawnShapes
from pipeline.data.samples.indexed_dataset import IndexedDataset
from pipeline.errors import MAX_LISTED, DataError, UsageError, suggest
from pipeline.log import log
from pipeline.run.options import Options, Opts
from pipeline.run.read_config import read_config
from pipeline.tasks.registry import TASKS


def read_dataset(
    folder: str | Path,
    split: str = "all",
    *,
    task: str | None = None,
    cfg: EasyDict | None = None,
    opts: Opts | None = None,
) -> Photos[Photo]:
    """Read a labelled folder in any format, with the checks and the splits that a built-in task would get.

    Nothing is written into the folder.

    Args:
        folder: The data, as `edgepipe train` takes it.
        split: `train`, `val`, `test`, another that the data names, or `all`. If the data holds nothing out, a `val`
            split is made, which keeps related photos together.
        task: As `--task`: read the labels as that task does. By default, every shape is kept as it was drawn.
        cfg: The config that a task's dataset is given. Its DATA keys and SEED then apply, and its run's made split.
        opts: In place of `cfg`, keys as for `--opts`, such as `{"DATA.VAL_FRACTION": 0.1}`.

    Returns:
        The split's photos, each with its labels.

    Raises:
        MissingSplitError: If the data has no such split. In a run, validation and test then stand in for each other.
        UsageError: For every fault in the data, each with its file and line.

    Example:
        >>> photos = read_dataset("my_voc", "train")
        >>> photos.classes, photos[0].labels, photos[0].boxes, photos[0].read().shape
    """
    if cfg is not None and opts is not None:
        raise UsageError("read_dataset takes either cfg or opts")
    if task is not None and task not in TASKS:
        raise UsageError(f"the task {task!r} is not one of {', '.join(TASKS)}{suggest(task, TASKS)}")
    whole = _open(Path(folder).expanduser(), task, _config_outside_a_run(opts) if cfg is None else cfg)
    photos = Photos[Photo](whole.view(split, train=False))
    if whole.nothing_to_learn and canonical_split(split) == canonical_split(whole.cfg.PIPELINE.DATA.TRAIN_SPLIT):
        raise DataError([whole.nothing_to_learn])
    if cfg is None:  # a run shows them itself
        for problem in whole.survey.problems[:MAX_LISTED]:
            log.warning(problem)
    return photos


def _config_outside_a_run(opts: Opts | None) -> EasyDict:
    """Return the defaults under those keys, with no results folder, so that no stray split.json counts."""
    return read_config(Options({"PIPELINE": {"TRAIN": {"RESULTS_ROOT": os.devnull}}}, opts=opts), {}).cfg


def _open(root: Path, task: str | None, cfg: EasyDict) -> IndexedDataset:
    """Return the whole dataset, from the reader that the folder, the task and the config call for."""
    values, data = flat_values(cfg), cfg.PIPELINE.DATA
    task = task or next((name for name, spec in TASKS.items() if any(map(values.get, spec.own_keys))), None)
    named_format = next((fmt for fmt in FORMATS if fmt.name == data.FORMAT), None)
    if named_format and task is None:
        return DrawnShapes(str(root), cfg, named_format)
    if named_format and task == "boxes":
        return _built_in_reader(f"{named_format.name}.yml")(str(root), False, cfg, "all")
    try:
        chosen, _ = choose_candidate(root, task or "", data.COLUMNS)
    except AmbiguousLayoutError as error:
        raise UsageError(error.describe(partial(_argument_for, ways=error.candidates))) from None
    if task is None and chosen.label_format and chosen.task not in ("classes", "tags", "anomaly"):
        return DrawnShapes(str(root), cfg, chosen.label_format)
    return _built_in_reader(chosen.config)(str(root), False, cfg, "all")


def _built_in_reader(config: str) -> type[IndexedDataset]:
    """Return the dataset class of a shipped config. A script of the user's may have its name, and be the caller."""
    data = read_config(Options(SHIPPED_CONFIGS / config), {}, check=False).cfg.PIPELINE.DATA
    return getattr(importlib.import_module(f"pipeline.dataset.{data.SCRIPT}"), data.LOADER)


def _argument_for(way: Candidate, ways: Sequence[Candidate]) -> str:
    """Return what to give read_dataset for one of the ways to read a folder."""
    if way.label_format and sum(other.label_format == way.label_format for other in ways) == 1:
        return f"DATA.FORMAT={way.label_format.name} in opts or the config"
    return f'task="{way.task}"'
