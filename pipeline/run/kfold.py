"""TRAIN.KFOLD: the mode once for each fold, each with a fresh model and a folder of its own."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.protocol import survey_of
from pipeline.errors import UsageError
from pipeline.log import log, log_table
from pipeline.results.files import finite
from pipeline.results.folder import Results
from pipeline.results.names import EVAL, FOLD, FOLDS, HELD_OUT, METRICS
from pipeline.run.run import Run
from pipeline.run.splits import Fold

if TYPE_CHECKING:
    from pipeline.base import Pipeline


def is_cross_validated(run: Run) -> bool:
    """Return whether the run's mode is to be run once for each fold."""
    uses_own_weights = run.mode == "train" or (run.mode in ("test", "deploy") and not run.options.weights)
    return run.pipe.TRAIN.KFOLD > 0 and uses_own_weights and not run.splits.fold


def kfold(run: Run, task: Pipeline) -> dict[str, Any]:
    train, results = run.pipe.TRAIN, []
    if isinstance(run.options.resume, str | Path) or train.RESUME_EPOCH:
        raise UsageError("with TRAIN.KFOLD, each fold resumes from its own newest snapshot; use a bare --resume")
    needed = [] if run.mode == "deploy" else [FOLDS, f"{EVAL}/{METRICS}"]
    with run.lock_results_dir() if run.mode == "train" else nullcontext(), run.logging(*needed):
        folds = make_folds(run.splits.plain_train, train.KFOLD, run.pipe.SEED)
        folds = (
            folds if run.pipe.DATA.SCORE_MODEL_LABELLED else _never_holding_out_drafts(run.splits.plain_train, folds)
        )
        for number, fold in enumerate(folds, 1):
            log.info(f"Fold {number} of {len(folds)}: {len(fold[0])} samples to train on, {len(fold[1])} held out")
            child, child_task = run.child(fold=fold, results=Results(run.results.root / FOLD.format(number)))
            if run.world.rank == 0:
                child.results.write_json(HELD_OUT, fold[1])
            results.append(getattr(child_task, run.mode)())
        if run.mode == "deploy":
            return {"passed": True, "folds": results}
        return _summarise(run, results)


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


def _never_holding_out_drafts(dataset: Any, folds: list[Fold]) -> list[Fold]:
    """Model-labelled samples are trained on in every fold, unless a fold would then have nothing to be scored on."""
    files = survey_of(dataset).model_labelled
    drafts = {index for index in range(len(dataset)) if dataset.truth(index).file in files} if files else set()
    moved = [(sorted({*trained} | drafts), sorted({*held} - drafts)) for trained, held in folds]
    if all(held for _, held in moved):
        return moved
    log.warning("the folds are scored on model-labelled images, since people have labelled too few of the others")
    return folds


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


def _summarise(run: Run, results: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for metrics in results for name in metrics)
    values = {name: [metrics[name] for metrics in results if name in metrics] for name in names}
    mean = {name: float(np.mean(found)) for name, found in values.items()}
    deviation = {name: float(np.std(found, ddof=len(found) > 1)) for name, found in values.items()}
    log_table([f"over {len(results)} folds", "mean", "deviation"], ([n, mean[n], deviation[n]] for n in names))
    if run.world.rank == 0:
        summary = {"folds": [finite(metrics) for metrics in results], "mean": finite(mean), "std": finite(deviation)}
        run.results.write_json(FOLDS, summary)
        run.results.write_json(f"{EVAL}/{METRICS}", finite(mean))
    return mean
