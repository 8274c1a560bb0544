"""The train command: get the weights to start from, train, then test and deploy."""

import dataclasses
import inspect
import logging
import math
import time
from contextlib import ExitStack
from textwrap import shorten

from easydict import EasyDict

from pipeline.config.check import flatten_keys
from pipeline.config.load import WEIGHT_FILES, dump_config, flat_values
from pipeline.config.resolve import PREPROCESSING
from pipeline.config.schema import AUGMENT
from pipeline.data.protocol import has_method
from pipeline.engine import weights
from pipeline.engine.evaluate import evaluate
from pipeline.engine.onnx_start import open_onnx_detector, start_from_onnx
from pipeline.engine.outside import open_weights
from pipeline.engine.seeding import keeping_random_state, seed_everything
from pipeline.log import STANDALONE, format_table, log, log_briefly, log_table, logging_to
from pipeline.modes import deploy, test
from pipeline.modes.check import log_training_data
from pipeline.modes.deploy.renew import renew_bundles
from pipeline.modes.throughput import count_parameters_and_flops
from pipeline.progress import format_duration
from pipeline.report.page import write_report
from pipeline.results.checkpoint import Checkpoint, is_onnx, lasting_name
from pipeline.results.names import CONFIG, LOG, REPORT, SNAPSHOTS
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides
from pipeline.training import writers
from pipeline.training.fitting import fit_and_save, trains_by_fit
from pipeline.training.record import TrainingRecord
from pipeline.training.resume import find_snapshot, resume
from pipeline.training.trainer import Trainer
from pipeline.types import Metrics

MAX_SUMMARY_ROWS = 30
MAX_COMPARED_CLASSES = 5  # on the screen
CLASS_METRICS = ("AP", "F1", "IoU")  # for a task whose main metric has no figure for each class


def train(run: Run) -> Metrics:
    """Train, then test and deploy, and return the test's metrics."""
    task = run.task
    settings = run.pipe.TRAIN
    can_test = overrides(task, "eval_step")
    if not trains_by_fit(task):
        run.require("loss")
    if run.options.weights:
        settings.update(FINE_TUNE=True, FINE_TUNE_MODEL=str(lasting_name(run.options.weights)))
    validates = settings.EVAL_INTERVAL > 0 or settings.EVAL_STEPS > 0
    if can_test or (validates and not settings.EVAL_LOSS):
        run.require("eval_step")
    logs = [writers.WRITER_FILES[name] for name in settings.WRITERS if name in writers.WRITER_FILES]
    with run.lock_results_dir(), run.logging(CONFIG, REPORT, *logs, *(test.OUTPUTS if can_test else ())):
        record = train_model(run)
        run.use_trained_weights()
        metrics = task.test() if can_test else {}
        _log_old_and_new(record.baseline, metrics, task.best_metric)
        run.world.on_main(lambda: _deploy(run, has_report=can_test))
    return metrics


def _deploy(run: Run, has_report: bool) -> None:
    renew_bundles(run)  # first, since a refused model ends the run
    try:
        if run.pipe.DEPLOY.AFTER_TRAIN:
            run.task.deploy()
        elif not has_report:
            write_report(run)
    finally:
        run.log_locations(Report=REPORT, Log=LOG)


def train_model(run: Run) -> TrainingRecord:
    """Train from a snapshot, an old model or new weights, with no test or deployment afterwards."""
    settings = run.pipe.TRAIN
    snapshot = run.world.on_main(lambda: find_snapshot(run))  # other machines may not see the file
    open_old = open_onnx_detector if is_onnx(settings.FINE_TUNE_MODEL) else open_weights
    old = open_old(run, settings.FINE_TUNE_MODEL) if settings.FINE_TUNE and not snapshot else None
    run.reopen_data()  # it may have changed since an earlier call
    run.resolve_config(weights.stored_config(snapshot, "resume") or weights.stored_config(old, "fine_tune"))
    weights.ensure_model(run)
    log_training_data(run)
    _warn_of_unused_keys(run)
    _log_inherited_keys(run)
    _check_later_stages(run)
    if len(run.splits.train) < settings.BATCH_SIZE:
        log.warning(f"the batch ({settings.BATCH_SIZE}) is larger than the {len(run.splits.train)} training samples")
    if snapshot:
        weights.restore_checkpoint(run, snapshot, snapshot.state["model"])
    else:
        _init_weights(run, old)
    run.models.validation = {}
    baseline = _evaluate_old_model(run, old) if old and "origin" not in old.state else {}
    parameters, flops = count_parameters_and_flops(run)
    devices = f"{run.world.size} x {run.task.device.type}"
    log.log(STANDALONE, f"{parameters:,} parameters, {flops / 1e9:.3g} GFLOPs a sample, on {devices}")
    if trains_by_fit(run.task):
        _fit(run, snapshot)
        return TrainingRecord(baseline=baseline)
    with ExitStack() as cleanup:
        trainer = Trainer(run, cleanup)
        trainer.record.baseline = baseline
        if snapshot:
            resume(trainer, snapshot)
        del snapshot, old
        run.world.on_main(lambda: run.results.write(CONFIG, dump_config(run.cfg)))
        start, first_step = time.monotonic(), trainer.position.step
        trainer.fit()
    if trainer.position.step > first_step:
        _log_last_epoch(trainer.record.history[-1], time.monotonic() - start)
    _log_validation_summary(trainer.record, chose_best=trainer.validator.selects_best)
    if trainer.validator.selects_best:
        _warn_of_guessed_direction(run, trainer.record)
    return trainer.record


def _fit(run: Run, snapshot: Checkpoint | None) -> None:
    """Fit a model that needs no gradients, on one process. That is one step, so a snapshot leaves nothing to do."""
    if run.options.epochs is not None:
        log.warning("--epochs does nothing here, since this model is fitted in one go")
    if snapshot and snapshot.path.parent.resolve() == (run.results.root / SNAPSHOTS).resolve():
        log.info(f"{snapshot.path} is fitted already. To fit again, choose another --output.")
        return
    run.world.on_main(lambda: run.results.write(CONFIG, dump_config(run.cfg)))
    run.world.on_main(lambda: fit_and_save(run))


def _check_later_stages(run: Run) -> None:
    """Refuse now, and not after training, what would stop testing or deploying."""
    if overrides(run.task, "eval_step"):
        list(run.test_sets())
    if run.pipe.DEPLOY.AFTER_TRAIN:
        run.world.on_main(lambda: deploy.check_deployable(run))


def _log_inherited_keys(run: Run) -> None:
    """Name each key that has the checkpoint's value in place of the config's."""
    if run.stored and run.stored.is_rebuilt:
        return
    written = flat_values(run.written.cfg)
    stored = dict(flatten_keys(run.stored.config if run.stored else {}))
    keys = [key for key in PREPROCESSING if written[key] not in ("", [], -1)]  # an open one is no surprise
    keys += [name for name, key in flatten_keys(run.written.schema["MODEL"], "MODEL.") if key.inherit]
    keys = [key for key in keys if key not in ("MODEL.GRAPH", "MODEL.STARTED_FROM")]  # which no one sets by hand
    for key, value in flat_values(run.cfg).items():
        if key in keys and value == stored.get(key) and value != written[key]:
            log.info(f"{key} is {shorten(repr(value), 80)}, as in the checkpoint; set it yourself to change it.")


def _init_weights(run: Run, old: Checkpoint | None) -> None:
    """Initialise the model, then load the pretrained weights and those of the model that is fine-tuned."""
    settings = run.pipe.TRAIN
    for switch, file in WEIGHT_FILES.items():
        if settings[file] and not settings[switch]:
            log.warning(f"TRAIN.{file} is not used, since TRAIN.{switch} is false")
    seed_everything(run.pipe.SEED)  # whatever has run since the model was built
    if settings.INIT:
        weights.initialise_weights(run.task.model, settings)
    if settings.PRETRAINED and (settings.PRETRAINED_WEIGHT or not old):
        weights.load_pretrained(run.task.model, settings.PRETRAINED_WEIGHT, run.pipe.DATA.CLASSES)
    if not old:
        return
    log.info(f"Fine-tuning from {old}")
    if is_onnx(old.path):
        start_from_onnx(run, old)
    else:
        carried = run.task.carry_over(old.weights, old.config and EasyDict(old.config))
        weights.load_matching_weights(run.task.model, carried, old.path, settings.FINE_TUNE_STRICT)


def _evaluate_old_model(run: Run, old: Checkpoint) -> Metrics:
    """Return the old model's metrics for each of its classes, on today's test data but with its own config."""
    stored = run.stored
    if not (stored and stored.classes and overrides(run.task, "eval_step")):
        return {}
    written = dataclasses.replace(run.written, given=set(), flagged=set())
    with keeping_random_state(), logging_to(None, speak=False):
        child = run.child(written)
        child.resolve_config(stored)
        weights.ensure_model(child)
        carried = child.task.carry_over(old.weights, EasyDict(old.config))
        if not weights.weights_fit(child.task.model, carried):
            return {}
        child.task.model.load_state_dict(carried)
        metrics = evaluate(child, child.splits.test)
    return {name: value for name, value in metrics.items() if name.rpartition("/")[0] in stored.classes}


def _log_last_epoch(row: Metrics, seconds: float) -> None:
    losses = [f"{name.removeprefix('loss/')} {value:.4g}" for name, value in row.items() if name.startswith("loss/")]
    log.log(STANDALONE, f"Trained to epoch {row['epoch']} in {format_duration(seconds)}. Loss: {', '.join(losses)}")


def _log_validation_summary(record: TrainingRecord, chose_best: bool) -> None:
    if record.ranges:  # the task knows which way is better only for the metric that picks the checkpoint
        overall = {name: pair for name, pair in record.ranges.items() if "/" not in name.removeprefix("ema/")}
        shown = record.ranges if len(record.ranges) <= MAX_SUMMARY_ROWS else overall
        rows = ([name, *pair] for name, pair in shown.items())
        log_table(["validation metric", "lowest", "highest"], rows, logging.DEBUG)
    if not chose_best:
        return
    for model, best in record.best.items():
        value = best["score"] if best["higher"] else -best["score"]
        outcome = f"{'highest' if best['higher'] else 'lowest'} {best['metric']}, {value:.4f}"
        when = f"in epoch {best['epoch']} at step {best['step']}"
        log.log(STANDALONE, f"Best {model or 'model'} in validation: the {outcome}, {when}")


def _warn_of_guessed_direction(run: Run, record: TrainingRecord) -> None:
    """A metric that only fell while the model learnt is likely one of which less is better."""
    is_guessed = "PIPELINE.TRAIN.BEST_MODE" not in run.written.given and not hasattr(run.task, "spec")
    values = [row[run.best_metric] for row in record.history if run.best_metric in row]
    if is_guessed and run.pipe.TRAIN.BEST_MODE == "max" and len(values) > 1 and values[0] > max(values[1:]):
        log.warning(
            f"{run.best_metric} was highest at the first validation, so those weights count as the best. "
            "If lower is better, train again with --opts TRAIN.BEST_MODE=min"
        )


def _log_old_and_new(old: Metrics, new: Metrics, main_metric: str) -> None:
    known = {name.rpartition("/")[2] for name in old}
    compared = next((metric for metric in (main_metric, *CLASS_METRICS) if metric in known), None)
    if names := [name for name in new if compared and name.endswith(f"/{compared}")]:
        header = ["on the same test images", "old", "new"]
        rows = {name: [name, old.get(name, "-"), new[name]] for name in names}
        by_change = sorted(names, key=lambda name: new[name] - old.get(name, math.inf))  # new classes, then losses
        shown = [rows[name] for name in names if name in by_change[:MAX_COMPARED_CLASSES]]
        rest = f"\nThe other {len(rows) - len(shown)} classes are in the log." if len(shown) < len(rows) else ""
        log_briefly(format_table(header, rows.values()), format_table(header, shown) + rest)


def _warn_of_unused_keys(run: Run) -> None:
    """Warn of the keys that only a dataset can act on, where it doesn't."""
    dataset, data = run.splits.train, run.pipe.DATA
    if data.CACHE != "off" and not has_method(dataset, "cache"):
        log.warning(f"DATA.CACHE has no effect, since {data.LOADER} has no cache(indices)")
    read = [*getattr(dataset, "augment_keys", ()), *getattr(getattr(run.task, "spec", None), "augment_keys", ())]
    unread = ", ".join(f"AUGMENT.{key}" for key in _changed_augment_keys(run) if key not in read)
    if not unread:
        return
    if hasattr(dataset, "augment_keys") or "cfg" not in inspect.signature(run.splits.loader).parameters:
        log.warning(f"no effect, since {data.LOADER} never reads them: {unread}")
    else:
        log.warning(f"{data.LOADER} has no `augment_keys` that says which it reads, so it may pass over: {unread}")


def _changed_augment_keys(run: Run) -> list[str]:
    """Return the AUGMENT keys that differ from their defaults, or that a flag sets."""
    return [
        key
        for key, value in run.pipe.AUGMENT.items()
        if key in AUGMENT and (value != AUGMENT[key].default or f"PIPELINE.AUGMENT.{key}" in run.written.flagged)
    ]
