"""TRAIN.KFOLD: the mode once for each fold, each with a fresh model and a folder of its own."""

import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.protocol import LabelledDataset, get_survey
from pipeline.errors import UsageError
from pipeline.log import log, log_table
from pipeline.results.files import non_finite_to_none
from pipeline.results.folder import ResultsDir
from pipeline.results.names import EVAL, FOLD, HELD_OUT, KFOLD_SUMMARY, METRICS
from pipeline.run.run import Run
from pipeline.run.splits import Fold
from pipeline.types import Metrics


def is_cross_validated(run: Run) -> bool:
    """Return whether the run's mode is to be run once for each fold."""
    uses_fold_weights = run.mode == "train" or (run.mode in ("test", "deploy") and not run.options.weights)
    return run.pipe.TRAIN.KFOLD > 0 and uses_fold_weights and not run.splits.fold


def cross_validate(run: Run) -> dict[str, Any]:
    """Run the mode on each fold. Return the mean metrics or, for deploy, each fold's verification."""
    train, results = run.pipe.TRAIN, []
    if isinstance(run.options.resume, str | Path) or train.RESUME_EPOCH:
        raise UsageError("with TRAIN.KFOLD, each fold resumes from its own newest snapshot; use a bare --resume")
    needed = [] if run.mode == "deploy" else [KFOLD_SUMMARY, f"{EVAL}/{METRICS}"]
    with run.lock_results_dir() if run.mode == "train" else nullcontext(), run.logging(*needed):
        folds = make_folds(run.splits.plain_train, train.KFOLD, run.pipe.SEED)
        if not run.pipe.DATA.SCORE_MODEL_LABELLED:
            folds = _keep_model_labelled_in_training(run.splits.plain_train, folds)
        for number, (trained, held_out) in enumerate(folds, 1):
            log.info(f"Fold {number} of {len(folds)}: {len(trained)} samples to train on, {len(held_out)} held out")
            folder = ResultsDir(run.results.root / FOLD.format(number))
            child = run.child(fold=(trained, held_out), results=folder)
            if run.world.rank == 0:
                child.results.write_json(HELD_OUT, held_out)
            results.append(getattr(child.task, run.mode)())
        if run.mode == "deploy":
            return {"passed": True, "folds": results}
        return _summarise(run, results)


def make_folds(dataset: LabelledDataset, count: int, seed: int) -> list[Fold]:
    """Split a dataset into folds, stratified if each sample has a class."""
    from sklearn.model_selection import KFold, StratifiedKFold

    if count > len(dataset):
        raise UsageError(f"PIPELINE.TRAIN.KFOLD is {count}, but there are only {len(dataset)} training samples")
    labels = _class_labels(dataset)
    is_stratified = labels is not None and np.unique(labels, return_counts=True)[1].max() >= count
    splitter = (StratifiedKFold if is_stratified else KFold)(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        folds = splitter.split(np.zeros(len(dataset)), labels)
        return [(trained.tolist(), held_out.tolist()) for trained, held_out in folds]


def _keep_model_labelled_in_training(dataset: LabelledDataset, folds: list[Fold]) -> list[Fold]:
    """Train on model-labelled samples in every fold, unless a fold would then have nothing to be scored on."""
    files = get_survey(dataset).model_labelled
    drafts = {index for index in range(len(dataset)) if dataset.truth(index).file in files} if files else set()
    moved = [(sorted({*trained} | drafts), sorted({*held} - drafts)) for trained, held in folds]
    if all(held for _, held in moved):
        return moved
    log.warning("the folds are scored on model-labelled images, since people have labelled too few of the others")
    return folds


def _class_labels(dataset: LabelledDataset) -> np.ndarray | None:
    """Return each sample's class, from torchvision's `targets` or else from the samples, or None if they have none."""
    targets = getattr(dataset, "targets", None)
    if targets is not None and len(targets) == len(dataset) and _is_class(targets[0]):
        return np.asarray(targets)
    if not _is_class(dataset[0][1]):
        return None
    return np.array([np.asarray(dataset[index][1]) for index in range(len(dataset))])


def _is_class(target: object) -> bool:
    is_integer_scalar = getattr(target, "ndim", None) == 0 and np.asarray(target).dtype.kind in "iub"
    return is_integer_scalar or isinstance(target, int | str)


def _summarise(run: Run, results: list[Metrics]) -> Metrics:
    names = dict.fromkeys(name for metrics in results for name in metrics)
    values = {name: [metrics[name] for metrics in results if name in metrics] for name in names}
    mean = {name: float(np.mean(by_fold)) for name, by_fold in values.items()}
    std = {name: float(np.std(by_fold, ddof=1 if len(by_fold) > 1 else 0)) for name, by_fold in values.items()}
    log_table([f"over {len(results)} folds", "mean", "deviation"], ([n, mean[n], std[n]] for n in names))
    if run.world.rank == 0:
        folds = list(map(non_finite_to_none, results))
        summary = {"folds": folds, "mean": non_finite_to_none(mean), "std": non_finite_to_none(std)}
        run.results.write_json(KFOLD_SUMMARY, summary)
        run.results.write_json(f"{EVAL}/{METRICS}", non_finite_to_none(mean))
    return mean
