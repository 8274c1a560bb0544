"""Finding the snapshot to go on from, and saying what has changed since."""

from pathlib import Path

from pipeline.config.check import leaves
from pipeline.config.load import plain
from pipeline.data.protocol import survey_of
from pipeline.engine.plan import Position
from pipeline.engine.seeding import keeping_random_state
from pipeline.engine.snapshots import Snapshots
from pipeline.engine.weights import restore
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.results.checkpoint import Checkpoint
from pipeline.run.run import Run
from pipeline.training.optimizer import load_optimizer, regrouped
from pipeline.training.trainer import Trainer

# Settings that have no bearing on the weights that training ends with.
HARMLESS = (
    "PIPELINE.TEST.", "PIPELINE.PREDICT.", "PIPELINE.DEPLOY.",
    *(f"PIPELINE.DATA.{key}" for key in ("NUM_WORKERS", "GPU_WORKERS", "WORKER_START", "PIN_MEMORY", "CACHE_MB")),
    *(f"PIPELINE.TRAIN.{key}" for key in ("RESUME", "START_EPOCH", "FINE_TUNE", "PRETRAINED", "SNAPSHOT_", "KEEP_",
                                          "RESULTS_ROOT", "DISP_INTERVAL", "WRITERS", "TB_", "WANDB_")),
)  # fmt: skip


def find_snapshot(run: Run) -> Checkpoint | None:
    """The snapshot to go on from, or None to start. Refuses to start over a folder's snapshots."""
    train, file = run.pipe.TRAIN, run.options.resume
    snapshots = Snapshots(run.results, train.SNAPSHOT_PREFIX)
    present = sorted(snapshots.folder.glob("*.pth"))
    if not train.RESUME:
        if present:
            raise UsageError(f"{snapshots.folder} already holds snapshots; add --resume, or choose another --output")
        return None
    if isinstance(file, str | Path):
        return Checkpoint.load(file)
    if epoch := train.RESUME_EPOCH:
        return snapshots.at_epoch(epoch)
    if found := snapshots.first_good([*snapshots.places(), snapshots.best()]):
        return found
    if present and not snapshots.places() and not snapshots.best().exists():
        raise UsageError(
            f"{snapshots.folder} holds {present[0].name}, but SNAPSHOT_PREFIX is {snapshots.prefix}; "
            "if that is another model's, choose another --output"
        )
    log.info(f"There is no checkpoint to resume from in {snapshots.folder} yet; starting from the beginning.")
    return None


def resume(trainer: Trainer, snapshot: Checkpoint) -> None:
    state, train = snapshot.state, trainer.train
    if snapshot.config is not None:
        _report_changes(trainer, snapshot)
        trainer.load_state_dict(state)
    elif "epoch" in state:  # another program's {epoch, model, optimizer}
        epoch = int(state["epoch"])
        trainer.at = Position(epoch, 0, epoch * -(-trainer.plan.length // trainer.plan.group))
        if train.RESUME_OPTIMIZER and "optimizer" in state:
            trained = [parameter for parameter in trainer.stepper.objective.parameters() if parameter.requires_grad]
            load_optimizer(trainer.optimizer, regrouped(trainer.optimizer, state["optimizer"], trained), True)
    else:
        raise UsageError(f"{snapshot.path} holds only weights, so it can't be resumed; fine-tune with --weights")
    train.START_EPOCH, trainer.run.models.step = trainer.at.epoch, trainer.at.step
    for name in trainer.world.on_main(lambda: _clear_the_way(trainer, snapshot.path)):
        trainer.record.best.pop(name, None)
    if snapshot.config is not None and trainer.validator.active:
        _rescore_bests(trainer, snapshot)
    log.info(f"Resuming from {snapshot.path}: {trainer.at.epoch} epochs and {trainer.at.step} steps are done.")
    if trainer.at.step >= trainer.plan.total_steps(trainer.at):
        log.info("That run is finished; raise END_EPOCH (or MAX_STEPS) to train it further.")


def _report_changes(trainer: Trainer, snapshot: Checkpoint) -> None:
    state = snapshot.state
    then = {**dict(leaves(state["config"])), "the number of processes": len(state["random"])}
    now = {**dict(leaves(plain(trainer.run.cfg))), "the number of processes": trainer.world.size}
    samples = "the number of training samples"
    then[samples], now[samples] = state["train_size"], trainer.plan.size
    if state.get("data") and state["data"] != survey_of(trainer.run.splits.train).fingerprint:
        log.warning("the images, labels or classes have changed since the snapshot")
    for key, value in now.items():
        if key in then and then[key] != value and not key.startswith(HARMLESS):
            log.warning(f"{key} was {then[key]!r} in the snapshot, and is now {value!r}")
    key = "PIPELINE.TRAIN.OPTIMIZER"
    if then[key] != now[key] and trainer.train.RESUME_OPTIMIZER:
        raise UsageError(f"{key} changed from {then[key]} to {now[key]}; set PIPELINE.TRAIN.RESUME_OPTIMIZER false")


def _rescore_bests(trainer: Trainer, snapshot: Checkpoint) -> None:
    """A best checkpoint's old figure is never trusted, since the data or the metric may have changed meanwhile."""
    validator, trained = trainer.validator, trainer.stepper.objective
    with keeping_random_state():
        found = {name: validator.rescore(name, trainer.snapshots, trained) for name in validator.goals}
        restore(trainer.run, trainer.task, snapshot, snapshot.state["model"])
        if not any(found.values()):
            return
        trainer.record.best |= {name: entry for name, entry in found.items() if entry}
        trainer.record.stale = 0
        bests = trainer.compete(validator.validate(trained, trainer.ema))
    trainer.save(bests, snapshot=True)


def _clear_the_way(trainer: Trainer, source: Path) -> list[str]:
    """Set aside the snapshots of a future that is being written anew. Returns the models left without a best."""
    snapshots, at = trainer.snapshots, trainer.at
    names = ["", *trainer.run.models.further]
    here = at.epoch, at.step if at.cursor else 0
    later = [path for path, place in snapshots.places().items() if place > here]
    bests = [snapshots.best(name) for name in names if snapshots.best(name).exists()]
    snapshots.claim(bests)
    if source.resolve().parent != snapshots.folder.resolve():  # whatever lies here is of another run
        later = [*snapshots.places(), *bests]
    elif not trainer.validator.active and at.step < trainer.plan.total_steps(at):
        later += bests  # nothing would replace them, and testing would take them over the new weights
    elif later and (trainer.train.RESUME_EPOCH or isinstance(trainer.run.options.resume, str | Path)):
        whole = filter(None, (snapshots.first_good([path]) for path in bests))
        later += [best.path for best in whole if best.state["step"] > at.step]
    if later:
        snapshots.set_aside(later)
    return [name for name in names if not snapshots.best(name).exists()]
