"""Finding the snapshot to go on from, and saying what has changed since."""

import logging
import math
from pathlib import Path

from pipeline.config.check import flatten_keys
from pipeline.config.load import flat_values
from pipeline.data.protocol import get_survey
from pipeline.engine.sampler import Position
from pipeline.engine.seeding import keeping_random_state
from pipeline.engine.snapshots import Snapshots
from pipeline.engine.weights import restore_checkpoint
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.results.checkpoint import Checkpoint
from pipeline.run.run import Run
from pipeline.training.optimizer import load_optimizer, regroup_state
from pipeline.training.record import MAIN_MODEL
from pipeline.training.trainer import Trainer

# Settings that have no bearing on the weights that training ends with.
HARMLESS_PREFIXES = (
    "PIPELINE.TEST.", "PIPELINE.PREDICT.", "PIPELINE.DEPLOY.", "PIPELINE.DATA.FIT_INPUT_SIZE",
    *(f"PIPELINE.DATA.{key}" for key in ("NUM_WORKERS", "GPU_WORKERS", "WORKER_START", "PIN_MEMORY", "CACHE_MB")),
    *(f"PIPELINE.TRAIN.{key}" for key in ("RESUME", "START_EPOCH", "FINE_TUNE", "PRETRAINED", "SNAPSHOT_", "KEEP_",
                                          "RESULTS_ROOT", "DISP_INTERVAL", "WRITERS", "TB_", "WANDB_")),
)  # fmt: skip


def find_snapshot(run: Run) -> Checkpoint | None:
    """Return the snapshot to go on from, or None to start anew. Refuse to start over a folder's snapshots."""
    train = run.pipe.TRAIN
    snapshots = Snapshots(run.results, train.SNAPSHOT_PREFIX)
    files = sorted(snapshots.folder.glob("*.pth"))
    if not train.RESUME:
        if files:
            raise UsageError(f"{snapshots.folder} already holds snapshots; add --resume, or choose another --output")
        return None
    if isinstance(run.options.resume, str | Path):
        return Checkpoint.load(run.options.resume)
    if train.RESUME_EPOCH:
        return snapshots.load_epoch(train.RESUME_EPOCH)
    if snapshot := snapshots.load_first_intact([*snapshots.positions(), snapshots.best()]):
        return snapshot
    if files and not snapshots.positions() and not snapshots.best().exists():
        raise UsageError(
            f"{snapshots.folder} holds {files[0].name}, but SNAPSHOT_PREFIX is {snapshots.prefix}; "
            "if that is another model's, choose another --output"
        )
    level = logging.INFO if run.options.resume else logging.DEBUG  # a resumed run's config.yml has the key too
    log.log(level, f"There is no checkpoint to resume from in {snapshots.folder} yet; starting from the beginning.")
    return None


def resume(trainer: Trainer, snapshot: Checkpoint) -> None:
    """Put the trainer where the snapshot was saved. The weights are in the models already."""
    if snapshot.config is not None:
        _report_changes(trainer, snapshot)
        trainer.load_state_dict(snapshot.state)
    else:
        _resume_foreign(trainer, snapshot)
    position = trainer.position
    trainer.train.START_EPOCH = position.epoch
    trainer.run.models.step = position.step
    for name in trainer.world.on_main(lambda: _set_aside_superseded(trainer, snapshot.path)):
        trainer.record.best.pop(name, None)
    if snapshot.config is not None and trainer.validator.is_enabled:
        _rescore_bests(trainer, snapshot)
    log.info(f"Resuming from {snapshot.path}: {position.epoch} epochs and {position.step} steps are done.")
    if position.step >= trainer.sampler.total_steps(position):
        log.info("That run is finished; raise --epochs (or TRAIN.MAX_STEPS) to train it further.")


def _resume_foreign(trainer: Trainer, snapshot: Checkpoint) -> None:
    """Go on from another program's {epoch, model, optimizer}."""
    if "epoch" not in snapshot.state:
        raise UsageError(f"{snapshot.path} holds only weights, so it can't be resumed; fine-tune with --weights")
    epoch, sampler = int(snapshot.state["epoch"]), trainer.sampler
    trainer.position = Position(epoch, step=epoch * math.ceil(sampler.epoch_size / sampler.step_size))
    if trainer.train.RESUME_OPTIMIZER and "optimizer" in snapshot.state:
        state = regroup_state(trainer.optimizer, snapshot.state["optimizer"], trainer.stepper.objective)
        load_optimizer(trainer.optimizer, state, keep_settings=True)


def _report_changes(trainer: Trainer, snapshot: Checkpoint) -> None:
    state = snapshot.state
    if state.get("data") and state["data"] != get_survey(trainer.run.splits.train).fingerprint:
        log.warning("the images, labels or classes have changed since the snapshot")
    stored = dict(flatten_keys(state["config"]))
    pairs = {key: (stored.get(key, value), value) for key, value in flat_values(trainer.run.cfg).items()}
    pairs["the number of processes"] = len(state["random"]), trainer.world.size
    pairs["the number of training samples"] = state["train_size"], trainer.sampler.dataset_size
    for key, (old, new) in pairs.items():
        if old != new and not key.startswith(HARMLESS_PREFIXES):
            log.warning(f"{key} was {old!r} in the snapshot, and is now {new!r}")
    key = "PIPELINE.TRAIN.OPTIMIZER"
    old, new = pairs[key]
    if old != new and trainer.train.RESUME_OPTIMIZER:
        raise UsageError(f"{key} changed from {old} to {new}; set PIPELINE.TRAIN.RESUME_OPTIMIZER false")


def _rescore_bests(trainer: Trainer, snapshot: Checkpoint) -> None:
    """Score each best checkpoint again, since the data or the metric may have changed meanwhile."""
    validator = trainer.validator
    with keeping_random_state():
        rescored = {name: best for name in validator.goals if (best := validator.rescore(name, trainer.snapshots))}
        restore_checkpoint(trainer.run, snapshot, snapshot.state["model"])
        if not rescored:
            return
        trainer.record.best |= rescored
        trainer.record.stale = 0
        improved = trainer.update_bests(validator.validate(trainer.ema))
    trainer.save(improved, snapshot=True)


def _set_aside_superseded(trainer: Trainer, resumed_path: Path) -> list[str]:
    """Set aside the snapshots of a future that is being written anew. Return the models left without a best."""
    snapshots, position = trainer.snapshots, trainer.position
    models = [MAIN_MODEL, *trainer.run.models.extra]
    superseded = [path for path, saved_at in snapshots.positions().items() if saved_at > position.snapshot_key()]
    bests = [path for path in map(snapshots.best, models) if path.exists()]
    snapshots.require_free(bests)
    if resumed_path.resolve().parent != snapshots.folder.resolve():  # whatever lies here is of another run
        superseded = [*snapshots.positions(), *bests]
    elif not trainer.validator.is_enabled and position.step < trainer.sampler.total_steps(position):
        superseded += bests  # nothing would replace them, and testing would take them over the new weights
    elif superseded and (trainer.train.RESUME_EPOCH or isinstance(trainer.run.options.resume, str | Path)):
        checkpoints = (snapshots.load_first_intact([path]) for path in bests)
        superseded += [best.path for best in checkpoints if best and best.state["step"] > position.step]
    if superseded:
        snapshots.set_aside(superseded)
    return [name for name in models if not snapshots.best(name).exists()]
