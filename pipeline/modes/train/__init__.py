"""--mode train: get the weights to start from, train, then test and deploy."""

from __future__ import annotations

import dataclasses
from contextlib import ExitStack
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from easydict import EasyDict

from pipeline.config.check import leaves
from pipeline.config.load import dump, plain
from pipeline.config.resolve import PREPROCESSING
from pipeline.engine import weights
from pipeline.engine.evaluate import evaluate
from pipeline.engine.hub import open_weights
from pipeline.engine.seeding import keeping_random_state, seed_everything
from pipeline.log import log, log_table, logging_to
from pipeline.modes import deploy, test
from pipeline.modes.check import announce
from pipeline.modes.throughput import model_size
from pipeline.modes.train.unused_keys import warn_of_unused_keys
from pipeline.report.page import write_report
from pipeline.results.checkpoint import Checkpoint
from pipeline.results.names import CONFIG, REPORT, SNAPSHOTS
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides
from pipeline.training import writers
from pipeline.training.fitting import fit_and_save, is_fitted
from pipeline.training.record import Record
from pipeline.training.resume import find_snapshot, resume
from pipeline.training.trainer import Trainer

if TYPE_CHECKING:
    from pipeline.base import Pipeline

MOST_SUMMARISED = 30
COMPARED = ("/AP", "/F1", "/IoU")  # each class's figures that fine-tuning sets side by side


def train(run: Run, task: Pipeline) -> dict[str, float]:
    settings, tests = run.pipe.TRAIN, overrides(task, "eval_step")
    if not is_fitted(task):
        run.require(task, "loss")
    if run.options.weights:
        settings.update(FINE_TUNE=True, FINE_TUNE_MODEL=str(run.options.weights))
    if tests or ((settings.EVAL_INTERVAL > 0 or settings.EVAL_STEPS > 0) and not settings.EVAL_LOSS):
        run.require(task, "eval_step")
    logs = [writers.FILES[name] for name in settings.WRITERS if name in writers.FILES]
    with run.lock_results_dir(), run.logging(CONFIG, REPORT, *logs, *(test.NEEDED if tests else ())):
        record = train_alone(run, task)
        run.use_trained_weights()
        metrics = task.test() if tests else {}
        _compare(record.baseline, metrics)
        if run.pipe.DEPLOY.AFTER_TRAIN:
            run.world.on_main(task.deploy)
        elif run.world.rank == 0 and not tests:
            write_report(run, task.best_metric)
    return metrics


def train_alone(run: Run, task: Pipeline) -> Record:
    """With no test or deployment afterwards."""
    settings = run.pipe.TRAIN
    snapshot = run.world.on_main(lambda: find_snapshot(run))  # other machines may not see the file
    old = open_weights(run, settings.FINE_TUNE_MODEL) if settings.FINE_TUNE and not snapshot else None
    run.forget_data()  # it may have changed since an earlier call
    run.settle(task, weights.stored_in(snapshot, "resume") or weights.stored_in(old, "fine_tune"))
    weights.build(run, task)
    announce(run, run.splits.train)
    warn_of_unused_keys(run)
    _report_inherited(run)
    _look_ahead(run, task)
    if snapshot:
        weights.restore(run, task, snapshot, snapshot.state["model"])
    else:
        _start_weights(run, task, old)
    run.models.validation = {}
    baseline = _score_old_model(run, task, old) if old and "origin" not in old.state else {}
    parameters, flops = model_size(run, task)
    log.info(f"{parameters:,} parameters, {flops / 1e9:.3g} GFLOPs a sample, on {run.world.size} x {task.device.type}")
    if is_fitted(task):
        _fit(run, task, snapshot)
        return Record(baseline=baseline)
    with ExitStack() as cleanup:
        trainer = Trainer(run, task, cleanup)
        trainer.record.baseline = baseline
        if snapshot:
            resume(trainer, snapshot)
        del snapshot, old
        run.world.on_main(lambda: run.results.write(CONFIG, dump(run.cfg)))
        trainer.fit()
    _summarise(trainer.record, trainer.validator.chooses)
    return trainer.record


def _fit(run: Run, task: Pipeline, snapshot: Checkpoint | None) -> None:
    """On one process. It is all one step, so a run with a snapshot has nothing left to do."""
    if snapshot and snapshot.path.parent.resolve() == (run.results.root / SNAPSHOTS).resolve():
        log.info(f"{snapshot.path} is fitted already. To fit again, choose another --output.")
        return
    run.world.on_main(lambda: run.results.write(CONFIG, dump(run.cfg)))
    run.world.on_main(lambda: fit_and_save(run, task))


def _look_ahead(run: Run, task: Pipeline) -> None:
    """What would stop testing or deploying should show now, not after training."""
    if overrides(task, "eval_step"):
        list(run.test_sets(task))
    if run.pipe.DEPLOY.AFTER_TRAIN:
        run.world.on_main(lambda: deploy.claim(run, task))
    if len(run.splits.train) < run.pipe.TRAIN.BATCH_SIZE:
        log.warning(
            f"the batch ({run.pipe.TRAIN.BATCH_SIZE}) is larger than the {len(run.splits.train)} training samples"
        )


def _report_inherited(run: Run) -> None:
    written, then = dict(leaves(plain(run.written.cfg))), dict(leaves(run.stored.config if run.stored else {}))
    keys = [key for key in PREPROCESSING if written[key] not in ("", [], -1)]  # an open one is no surprise
    keys += [name for name, key in leaves(run.written.schema["MODEL"], "MODEL.") if key.inherit]
    for key, value in leaves(plain(run.cfg)):
        if key in keys and then.get(key) == value != written[key]:
            log.info(f"{key} is {shorten(repr(value), 80)}, as in the checkpoint; set it yourself to change it.")


def _start_weights(run: Run, task: Pipeline, old: Checkpoint | None) -> None:
    """Initialise, then load what is to be loaded."""
    settings = run.pipe.TRAIN
    for switch, file in (("PRETRAINED", "PRETRAINED_WEIGHT"), ("FINE_TUNE", "FINE_TUNE_MODEL")):
        if settings[file] and not settings[switch]:
            log.warning(f"TRAIN.{file} is not used, since TRAIN.{switch} is false")
    seed_everything(run.pipe.SEED)  # whatever has run since the model was built
    if settings.INIT:
        weights.initialise(task.model, settings)
    if settings.PRETRAINED and (settings.PRETRAINED_WEIGHT or not old):
        weights.load_pretrained(task.model, settings.PRETRAINED_WEIGHT, run.pipe.DATA.CLASSES)
    if old:
        log.info(f"Fine-tuning from {old}")
        weights.load_matching(task.model, _carried(task, old), old.path, settings.FINE_TUNE_STRICT)


def _carried(task: Pipeline, old: Checkpoint) -> dict[str, Any]:
    return task.carry_over(old.weights, old.config and EasyDict(old.config))


def _score_old_model(run: Run, task: Pipeline, old: Checkpoint) -> dict[str, float]:
    """Each of its classes' figure on today's test data, with its own preprocessing and model keys."""
    stored = run.stored
    if not (stored and stored.classes and overrides(task, "eval_step")):
        return {}
    written = dataclasses.replace(run.written, given=set(), flagged=set())
    with keeping_random_state(), logging_to(None, speak=False):
        child, old_task = run.child(written)
        child.settle(old_task, stored)
        weights.build(child, old_task)
        carried = _carried(old_task, old)
        if not weights.fits(old_task.model, carried):
            return {}
        old_task.model.load_state_dict(carried)
        metrics = evaluate(child, old_task, child.splits.test)
    return {name: value for name, value in metrics.items() if name.rpartition("/")[0] in stored.classes}


def _summarise(record: Record, has_chosen: bool) -> None:
    if record.ranges:  # the task knows which way is better only for the metric that picks the checkpoint
        overall = {name: pair for name, pair in record.ranges.items() if "/" not in name.removeprefix("ema/")}
        shown = record.ranges if len(record.ranges) <= MOST_SUMMARISED else overall
        log_table(["validation metric", "lowest", "highest"], ([name, *pair] for name, pair in shown.items()))
    for model, best in record.best.items() if has_chosen else ():
        value = best["score"] if best["higher"] else -best["score"]
        what = f"{'highest' if best['higher'] else 'lowest'} {best['metric']}, {value:.4f}"
        log.info(f"Best {model or 'model'}: the {what}, in epoch {best['epoch']} at step {best['step']}")


def _compare(old: dict[str, float], new: dict[str, float]) -> None:
    kinds = tuple(kind for kind in COMPARED if any(name.endswith(kind) for name in old))
    if names := [name for name in new if name.endswith(kinds)]:
        log_table(["on the same test images", "old", "new"], ([name, old.get(name, "-"), new[name]] for name in names))
