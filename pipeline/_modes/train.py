"""--mode train: get the weights to start from, train, then test and deploy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from .._config.load import dump
from .._engine import weights
from .._engine.checkpoint import Checkpoint
from .._engine.evaluate import evaluate
from .._engine.record import Record
from .._engine.resume import find_snapshot, resume
from .._engine.seeding import seed_everything
from .._engine.trainer import Trainer
from .._errors import UsageError
from .._files import write_text
from .._log import log, log_table, logging_to, make_folder
from .check import announce
from .throughput import model_size

if TYPE_CHECKING:
    from .._base import Pipeline

MOST_SUMMARISED = 30


def run(task: Pipeline) -> dict[str, float]:
    train = task.pipe_cfg.TRAIN
    task._require("loss")
    if task._options.weights:
        train.update(FINE_TUNE=True, FINE_TUNE_MODEL=str(task._options.weights))
    needs_metrics = (train.EVAL_INTERVAL > 0 or train.EVAL_STEPS > 0) and not train.EVAL_LOSS
    if needs_metrics or task._writes("eval_step"):
        task._require("eval_step")
    with owning(task), logging_to(task._results, speak=task.rank == 0):
        record = _train(task)
        task._options.weights = None  # from here on, the trained weights count, not those fine-tuned from
        metrics = task.test() if task._writes("eval_step") else {}
        _compare(record.baseline, metrics)
        if task.pipe_cfg.DEPLOY.AFTER_TRAIN:
            task._world.on_main(task.deploy)
        if task.rank == 0 and not (metrics or task.pipe_cfg.DEPLOY.AFTER_TRAIN):
            from .._report.page import write_report

            write_report(task)
    return metrics


@contextmanager
def owning(task: Pipeline) -> Iterator[None]:
    """Hold the results folder against a second run. The system frees it if this process dies."""
    with ExitStack() as stack:

        def lock() -> None:
            make_folder(task._results)
            try:
                stack.enter_context(FileLock(task._results / ".lock", timeout=1))
            except Timeout:
                raise UsageError(f"another run is using {task._results}; wait, or choose another --output") from None
            except OSError as error:
                raise UsageError(f"can't write to {task._results}: {error.strerror}") from None

        task._world.on_main(lock)
        yield


def _train(task: Pipeline) -> Record:
    train, splits = task.pipe_cfg.TRAIN, task._splits
    snapshot = task._world.on_main(lambda: find_snapshot(task))  # other machines may not see the file
    task._prepare(snapshot)
    if task._model is None:
        task._build()
    announce(task, splits.train)
    if task._writes("eval_step"):
        for _ in task._test_sets():  # a fault in the test data should show now, not after training
            pass
    if len(splits.train) < train.BATCH_SIZE:
        log.warning(f"the batch ({train.BATCH_SIZE}) is larger than the {len(splits.train)} training samples")
    if snapshot:
        weights.restore(task, snapshot, snapshot.state["model"])
    baseline = {} if snapshot else _start_weights(task)
    parameters, flops = model_size(task)
    log.info(
        f"{parameters:,} parameters, {flops / 1e9:.3g} GFLOPs a sample, on {task._world.size} x {task.device.type}"
    )
    with ExitStack() as cleanup:
        trainer = Trainer(task, cleanup)
        trainer.record.baseline = baseline
        if snapshot:
            resume(trainer, snapshot)
        del snapshot
        task._world.on_main(lambda: write_text(task._results / "config.yml", dump(task.cfg)))
        trainer.run()
    _summarise(trainer.record)
    return trainer.record


def _start_weights(task: Pipeline) -> dict[str, float]:
    """Initialise, then load what is to be loaded. Returns the test metrics of a detector that is being grown."""
    train = task.pipe_cfg.TRAIN
    for switch, file in (("PRETRAINED", "PRETRAINED_WEIGHT"), ("FINE_TUNE", "FINE_TUNE_MODEL")):
        if train[file] and not train[switch]:
            log.warning(f"TRAIN.{file} is not used, since TRAIN.{switch} is false")
    seed_everything(task.pipe_cfg.SEED)  # whatever has run since the model was built
    if train.INIT:
        weights.initialise(task.model, train)
    if train.PRETRAINED and (train.PRETRAINED_WEIGHT or not train.FINE_TUNE):
        weights.load_pretrained(task.model, train.PRETRAINED_WEIGHT)
    if not train.FINE_TUNE:
        return {}
    old = Checkpoint.load(Path(train.FINE_TUNE_MODEL).expanduser())
    log.info(f"Fine-tuning from {old}")
    whole = weights.load_matching(task.model, task._carry_over(old.weights, old), old.path, train.FINE_TUNE_STRICT)
    classes = old.config["PIPELINE"]["DATA"]["CLASSES"] if old.config else []
    if not (whole and classes and task._writes("eval_step")):
        return {}
    per_class = {f"{name}/{metric}" for name in classes for metric in ("AP", "F1")}
    return {name: value for name, value in evaluate(task, task._splits.test).items() if name in per_class}


def _summarise(record: Record) -> None:
    if record.ranges:  # the task knows which way is better only for the metric that picks the checkpoint
        overall = {name: pair for name, pair in record.ranges.items() if "/" not in name.removeprefix("ema/")}
        shown = record.ranges if len(record.ranges) <= MOST_SUMMARISED else overall
        log_table(["validation metric", "lowest", "highest"], ([name, *pair] for name, pair in shown.items()))
    for model, best in record.best.items():
        value = best["score"] if best["higher"] else -best["score"]
        what = f"{'highest' if best['higher'] else 'lowest'} {best['metric']}, {value:.4f}"
        log.info(f"Best {model or 'model'}: the {what}, in epoch {best['epoch']} at step {best['step']}")


def _compare(old: dict[str, float], new: dict[str, float]) -> None:
    if old:
        kinds = tuple({"/" + name.rpartition("/")[2] for name in old})
        names = [name for name in new if name.endswith(kinds)]
        log_table(["on the same test images", "old", "new"], ([name, old.get(name, "-"), new[name]] for name in names))
