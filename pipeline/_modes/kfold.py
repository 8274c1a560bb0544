"""TRAIN.KFOLD: the mode once for each fold, each with a fresh model and a folder of its own."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._config.load import plain
from .._errors import UsageError
from .._files import finite, write_json
from .._log import log, log_table, logging_to
from .._options import Options
from .train import owning

if TYPE_CHECKING:
    from .._base import Pipeline


def run(task: Pipeline) -> dict[str, Any]:
    train, cfg, results = task.pipe_cfg.TRAIN, plain(task.cfg), []
    if isinstance(task._options.resume, str | Path) or train.RESUME_EPOCH:
        raise UsageError("with TRAIN.KFOLD, each fold resumes from its own newest snapshot; use a bare --resume")
    with owning(task) if task.mode == "train" else nullcontext(), logging_to(task._results, speak=task.rank == 0):
        folds = make_folds(task._splits.plain_train, train.KFOLD, task.pipe_cfg.SEED)
        for number, fold in enumerate(folds, 1):
            log.info(f"Fold {number} of {len(folds)}: {len(fold[0])} samples to train on, {len(fold[1])} held out")
            child = type(task).__new__(type(task))
            child._configure(Options(cfg, task.mode, task._options.cuda, weights=task._options.weights), task._world)
            child._flagged = task._flagged
            child._results, child._splits.fold = task._results / f"fold_{number}", fold
            if task.rank == 0:
                write_json(child._results / "held_out.json", fold[1])
            results.append(getattr(child, task.mode)())
        if task.mode == "deploy":
            return {"passed": True, "folds": results}
        return _summarise(task, results)


def make_folds(dataset: Any, count: int, seed: int) -> list[tuple[list[int], list[int]]]:
    from sklearn.model_selection import KFold, StratifiedKFold

    if count > len(dataset):
        raise UsageError(f"PIPELINE.TRAIN.KFOLD is {count}, but there are only {len(dataset)} training samples")
    labels = _labels(dataset)
    stratified = labels is not None and np.unique(labels, return_counts=True)[1].max() >= count
    splitter = (StratifiedKFold if stratified else KFold)(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return [(a.tolist(), b.tolist()) for a, b in splitter.split(np.zeros(len(dataset)), labels)]


def _labels(dataset: Any) -> np.ndarray | None:
    """A class for each sample, from `targets` as torchvision has it, or else from the samples themselves."""

    def is_class(value: Any) -> bool:
        return isinstance(value, int | str | np.integer) or (
            getattr(value, "ndim", None) == 0 and np.asarray(value).dtype.kind in "iub"
        )

    targets = getattr(dataset, "targets", None)
    if targets is not None and len(targets) == len(dataset) and is_class(targets[0]):
        return np.asarray(targets)
    return np.array([np.asarray(dataset[n][1]) for n in range(len(dataset))]) if is_class(dataset[0][1]) else None


def _summarise(task: Pipeline, results: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for metrics in results for name in metrics)
    values = {name: [metrics[name] for metrics in results if name in metrics] for name in names}
    mean = {name: float(np.mean(found)) for name, found in values.items()}
    deviation = {name: float(np.std(found, ddof=len(found) > 1)) for name, found in values.items()}
    log_table([f"over {len(results)} folds", "mean", "deviation"], ([n, mean[n], deviation[n]] for n in names))
    if task.rank == 0:
        summary = {"folds": [finite(metrics) for metrics in results], "mean": finite(mean), "std": finite(deviation)}
        write_json(task._results / "kfold.json", summary)
        write_json(task._results / "eval" / "metrics.json", finite(mean))
    return mean
