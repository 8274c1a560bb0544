"""TRAIN.KFOLD: the mode once for each fold, each with a fresh model and a folder of its own."""

import warnings
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.groups.grouping import Grouping, members_of
from pipeline.data.protocol import LabelledDataset, get_grouping, get_survey, image_files
from pipeline.errors import UsageError
from pipeline.log import format_table, log, log_briefly
from pipeline.results.files import non_finite_to_none
from pipeline.results.folder import ResultsDir
from pipeline.results.names import EVAL, FOLD, HELD_OUT, KFOLD_SUMMARY, METRICS, REPORT, SNAPSHOTS
from pipeline.run.run import Run
from pipeline.run.splits import Fold
from pipeline.types import Metrics

SHOWN_METRICS = 5  # and the main one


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
        folds = _choose_folds(run)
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


def _choose_folds(run: Run) -> list[Fold]:
    """Return the folds of the run's training split."""
    dataset, count = run.splits.plain_train, run.pipe.TRAIN.KFOLD
    drafts = set() if run.pipe.DATA.SCORE_MODEL_LABELLED else get_survey(dataset).model_labelled
    is_draft = np.isin(image_files(dataset), list(drafts)) if drafts else np.zeros(len(dataset), bool)
    folds = make_folds(dataset, count, run.pipe.SEED, set(np.flatnonzero(is_draft).tolist()))
    return [_as_trained(run, number, fold, len(dataset)) for number, fold in enumerate(folds, 1)]


def _as_trained(run: Run, number: int, fold: Fold, size: int) -> Fold:
    """Return the fold as its snapshots were trained on it, since any other would hold out samples that they know."""
    folder = ResultsDir(run.results.root / FOLD.format(number))
    stored = folder.read_json(HELD_OUT) if (folder.root / SNAPSHOTS).is_dir() else None
    if not stored or stored == fold[1] or not set(stored) < set(range(size)):
        return fold
    log.info(f"Fold {number} keeps the held-out samples that it was trained with.")
    return sorted(set(range(size)) - set(stored)), stored


def make_folds(dataset: LabelledDataset, count: int, seed: int, drafts: Collection[int] = ()) -> list[Fold]:
    """Split a dataset into folds that keep related photos together, stratified if each sample has a class.

    The samples in `drafts` are model-labelled. They are only trained on, unless a fold would then hold out nothing.
    """
    if count > len(dataset):
        raise UsageError(f"PIPELINE.TRAIN.KFOLD is {count}, but there are only {len(dataset)} training samples")
    whole = get_grouping(dataset)
    if whole.count < count:
        log.warning(
            f"the photos are only {whole.count} groups of related ones, so those are cut to make {count} folds, and "
            "the figures say nothing of new scenes"
        )
    labels, grouping = _class_labels(dataset), whole.at_least(count)
    if grouping.count < len(dataset):
        log.info(f"{grouping.describe(image_files(dataset))} Each group stays in one fold.")
        folds = _deal_groups(grouping.groups, np.zeros(len(dataset)) if labels is None else labels, count, seed)
        held_out = [np.flatnonzero(folds == fold).tolist() for fold in range(count)]
    else:
        held_out = _deal_samples(len(dataset), labels, count, seed)
    labelled = [[index for index in held if index not in drafts] for held in held_out]
    if not all(labelled):
        log.warning("the folds are scored on model-labelled images, since people have labelled too few of the others")
    return [_fold_around(held, grouping) for held in (labelled if all(labelled) else held_out)]


def _deal_samples(size: int, labels: np.ndarray | None, count: int, seed: int) -> list[list[int]]:
    """Return the samples that each fold holds out, where no two are related."""
    from sklearn.model_selection import KFold, StratifiedKFold

    is_stratified = labels is not None and np.unique(labels, return_counts=True)[1].max() >= count
    splitter = (StratifiedKFold if is_stratified else KFold)(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return [held_out.tolist() for _, held_out in splitter.split(np.zeros(size), labels)]


def _deal_groups(groups: np.ndarray, labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return each sample's fold. The largest groups go first, each to the fold with the least of its class."""
    classes, class_ids = np.unique(labels, return_inverse=True)
    held, totals, folds = np.zeros((len(classes), count), int), np.zeros(count, int), np.zeros(len(groups), int)
    shuffled = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    for members in sorted(members_of(shuffled), key=len, reverse=True):
        fold = folds[members] = np.lexsort((totals, held[class_ids[members[0]]]))[0]
        np.add.at(held, (class_ids[members], fold), 1)
        totals[fold] += len(members)
    return folds


def _fold_around(held_out: list[int], grouping: Grouping) -> Fold:
    """Return the fold that trains on all but those samples, the rest of their groups, and the gap around them."""
    is_in_group = np.isin(grouping.groups, grouping.groups[held_out])
    return np.flatnonzero(~is_in_group & ~grouping.gap_around(is_in_group)).tolist(), held_out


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
    header, rows = (
        [f"over {len(results)} folds", "mean", "deviation"],
        [[name, mean[name], std[name]] for name in names],
    )
    leading = [row for number, row in enumerate(rows) if number < SHOWN_METRICS or row[0] == run.best_metric]
    log_briefly(format_table(header, rows), format_table(header, leading))
    if run.world.rank == 0:
        folds = list(map(non_finite_to_none, results))
        summary = {"folds": folds, "mean": non_finite_to_none(mean), "std": non_finite_to_none(std)}
        run.results.write_json(KFOLD_SUMMARY, summary)
        run.results.write_json(f"{EVAL}/{METRICS}", non_finite_to_none(mean))
    run.log_locations(Folds=KFOLD_SUMMARY, Reports=f"{FOLD.format('*')}/{REPORT}")
    return mean
