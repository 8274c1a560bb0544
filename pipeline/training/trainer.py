"""The training loop, and the state that it needs to go on exactly where it stopped."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pipeline.engine.loading import fill_cache
from pipeline.engine.provenance import record_provenance
from pipeline.engine.sampler import Position, StepPlan, TrainSampler, evaluation_batches
from pipeline.engine.seeding import get_random_state, seed_everything, set_random_state
from pipeline.engine.snapshots import Snapshots, require_plain
from pipeline.errors import RunError, Stopped
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.run.signals import StopRequest, handle_stop_signals
from pipeline.training.batch_source import BatchSource
from pipeline.training.ema import Ema
from pipeline.training.hooks import load_hooks
from pipeline.training.on_device import make_graph_stepper
from pipeline.training.optimizer import has_plateaued_at_min_lr, load_optimizer, lr_factor
from pipeline.training.pseudo_labels import SelfTrainingSource
from pipeline.training.record import MAIN_MODEL, TrainingRecord, checkpoint_state
from pipeline.training.step import Stepper, require_finite
from pipeline.training.validation import Validation, Validator
from pipeline.training.writers import Writer, open_writers
from pipeline.types import Metrics

MAX_UNREAD_STEPS = 50


def _is_due(count: int, interval: int) -> bool:
    return interval > 0 and count % interval == 0


class Trainer:
    def __init__(self, run: Run, cleanup: ExitStack) -> None:
        self.run, self.task, self.world = run, run.task, run.world
        self.train = run.pipe.TRAIN
        self.source = SelfTrainingSource(run) if run.pipe.DATA.UNLABELLED else BatchSource(run)
        self.sampler = TrainSampler(self.source.size, run.pipe, self.world)
        self.position = Position()
        self.record = TrainingRecord()
        self.snapshots = Snapshots(run.results, self.train.SNAPSHOT_PREFIX)
        self.hooks = load_hooks(run.pipe.HOOKS)
        self.stepper = Stepper(run, cleanup)
        self.validator = Validator(run, self.stepper.objective)
        chooses = bool(self.validator.goal) and self.validator.selects_best
        self.provenance = record_provenance(run, self.validator.is_enabled, chooses)
        self.last_validation: Validation | None = None
        self.optimizer = self.stepper.optimizer
        self.peak_lrs = [group["lr"] for group in self.optimizer.param_groups]
        self.scheduler = run.task.build_scheduler(self.optimizer, self.sampler.total_steps(self.position))
        self.ema = Ema(run.task.model, self.train) if self.train.EMA else None
        self.graph_stepper = make_graph_stepper(run, self.stepper, self.ema)
        self.unread_losses: list[tuple[StepPlan, Tensor]] = []  # of graph steps, still on the device
        self.writers: list[Writer] = []
        seed_everything(run.pipe.SEED + 1 + self.world.rank)  # each process has dropout of its own

    def fit(self) -> None:
        """Train from the current position to the end. A signal raises Stopped, after a snapshot is saved."""
        stop = StopRequest(announce=self.world.rank == 0)
        total_steps = self.sampler.total_steps(self.position)
        self._fill_caches()
        # The loader runs ahead of the loop, on a copy of the position.
        plans = (plan for step in self.sampler.steps(replace(self.position)) for plan in step.batches)
        batches = self.source.batches(plans, self.ema)
        with handle_stop_signals(stop), open_writers(self.run, total_steps) as self.writers, closing(batches):
            self._write(lambda writer: writer.write_history(self.record.history))
            self.stepper.set_training()
            for hook in self.hooks.values():
                hook.before_train(self.task)
            if not self._should_stop_early():
                self._run_steps(batches, total_steps, stop)
            if not self.world.on_main(self.snapshots.positions):
                self.save([], snapshot=True)  # a run of no epochs still leaves its weights
            for hook in self.hooks.values():
                hook.after_train(self.task)
        if signal := max(self.world.gather(stop.signal)):
            raise Stopped(128 + signal)

    def _run_steps(self, batches: Iterator[object], total_steps: int, stop: StopRequest) -> None:
        take_step = self._graph_step if self.graph_stepper else self._eager_step
        for step in self.sampler.steps(self.position):
            lr = self._set_lr(total_steps)
            signal = take_step(step, batches, lr, stop)
            improved = self._validate(step, lr) if self._is_validation_due(step) else []
            is_last = step.ends_run or self._should_stop_early()
            if step.ends_epoch or is_last:
                self._end_epoch(step, lr)
            self.save(improved, snapshot=is_last or bool(signal) or self._is_snapshot_due(step))
            if signal:
                log.info(f"Stopped and saved at step {self.position.step}. Add --resume to go on.")
                raise Stopped(128 + signal)
            if is_last:
                break

    def _fill_caches(self) -> None:
        self.source.fill_cache(self.sampler.shard(self.world.rank))
        if self.validator.is_enabled:
            dataset = self.run.splits.validation
            plans = evaluation_batches(len(dataset), self.run.pipe.TEST.BATCH_SIZE, self.world)
            fill_cache(dataset, (index for plan in plans for index in plan.indices), self.run.pipe.DATA)

    @property
    def epoch(self) -> int:
        """The epoch that the latest step belongs to, counted from 1."""
        return self.position.epoch + 1 if self.position.cursor else self.position.epoch

    def _set_lr(self, total_steps: int) -> float:
        if self.scheduler is None:
            factor = lr_factor(self.train, self.position, total_steps, self.record.plateaus)
            for group, peak_lr in zip(self.optimizer.param_groups, self.peak_lrs, strict=True):
                group["lr"] = peak_lr * factor
        return float(self.optimizer.param_groups[0]["lr"])

    def _eager_step(self, step: StepPlan, batches: Iterator[object], lr: float, stop: StopRequest) -> int:
        """Take a step. Return the signal that any process has got, or 0."""
        gathered = self.world.gather((self.stepper.backward(step, batches), stop.signal))
        losses: Metrics = {}
        for rank_losses, _ in gathered:
            for name, value in rank_losses.items():
                losses[name] = losses.get(name, 0.0) + value
        self.stepper.update(losses)
        self._advance(step)
        if self.scheduler:
            self.scheduler.step()
        if self.ema:
            self.ema.update(self.position.step)
        self._count_losses(step, losses)
        self._report_step(step, losses, lr)
        return max(signal for _, signal in gathered)

    def _graph_step(self, step: StepPlan, batches: Iterator[object], lr: float, stop: StopRequest) -> int:
        """Take a step without waiting for its losses, which are read before anything is logged, validated or saved."""
        assert self.graph_stepper
        batch = self.task.prepare_batch(next(batches))
        signal = stop.signal
        self.unread_losses.append((step, self.graph_stepper.step(batch, step.samples, self.position.step + 1)))
        self._advance(step)
        is_needed = self._is_log_due(step) or self._is_validation_due(step) or self._is_snapshot_due(step)
        if signal or is_needed or len(self.unread_losses) == MAX_UNREAD_STEPS:
            steps, tensors = zip(*self.unread_losses, strict=True)
            self.unread_losses.clear()
            first_number = self.position.step - len(steps) + 1
            for offset, values in enumerate(torch.stack(tensors).tolist()):
                losses = dict(zip(self.graph_stepper.loss_names, values, strict=True))
                require_finite(losses, first_number + offset)
                self._count_losses(steps[offset], losses)
            self._report_step(step, losses, lr)
        return signal

    def _advance(self, step: StepPlan) -> None:
        self.position.advance(step.samples, step.ends_epoch)
        self.run.models.step = self.position.step

    def _count_losses(self, step: StepPlan, losses: Metrics) -> None:
        self.record.add_losses(losses, step.samples)
        self._write(lambda writer: writer.advance(losses, self.epoch))

    def _report_step(self, step: StepPlan, losses: Metrics, lr: float) -> None:
        scalars = losses | {"lr": lr}
        if self._is_log_due(step):
            means = self.record.mean_losses() | {"lr": lr}
            ends_epoch = step.ends_epoch or step.ends_run
            self._write(lambda writer: writer.write_training(scalars, means, self.epoch, ends_epoch))
        for hook in self.hooks.values():
            hook.after_step(self.task, scalars)

    def _end_epoch(self, step: StepPlan, lr: float) -> None:
        row = self.record.add_epoch_row(self.epoch, self.position.step, lr, step.ends_epoch)
        self._write(lambda writer: writer.write_history(self.record.history))
        self._write(lambda writer: writer.write_histograms())
        for hook in self.hooks.values():
            hook.after_epoch(self.task, row)

    def _write(self, write: Callable[[Writer], None]) -> None:
        try:
            for writer in self.writers:
                write(writer)
        except OSError as error:
            raise RunError(f"could not write the training log: {error}") from error

    def _is_log_due(self, step: StepPlan) -> bool:
        return step.ends_epoch or step.ends_run or _is_due(self.position.step, self.train.DISP_INTERVAL)

    def _is_validation_due(self, step: StepPlan) -> bool:
        by_epoch = step.ends_epoch and _is_due(self.position.epoch, self.train.EVAL_INTERVAL)
        by_step = _is_due(self.position.step, self.train.EVAL_STEPS)
        return by_epoch or by_step or (self.validator.is_enabled and step.ends_run)

    def _is_snapshot_due(self, step: StepPlan) -> bool:
        by_epoch = step.ends_epoch and _is_due(self.position.epoch, self.train.SNAPSHOT_EPOCHS)
        return by_epoch or _is_due(self.position.step, self.train.SNAPSHOT_INTERVAL)

    def _should_stop_early(self) -> bool:
        is_out_of_patience = 0 < self.train.EARLY_STOP_PATIENCE <= self.record.stale
        return is_out_of_patience or has_plateaued_at_min_lr(self.train, self.record.plateaus)

    def _validate(self, step: StepPlan, lr: float) -> list[str]:
        """Validate, and return the models that have a new best."""
        validation = self.validator.validate(self.ema)
        metrics = validation.flat_metrics()
        self.record.add_metrics(metrics)
        self._write(lambda writer: writer.write_validation(metrics, self.epoch))
        for hook in self.hooks.values():
            hook.after_eval(self.task, metrics)
        goal = self.validator.goal
        if goal and goal.metric not in validation.metrics["model"]:  # a typo must not cost the work so far
            self._end_epoch(step, lr)
            self.save([], snapshot=True)
        improved = self.update_bests(validation)
        self.record.stale = 0 if MAIN_MODEL in improved else self.record.stale + 1
        if self.record.stale and _is_due(self.record.stale, self.train.PLATEAU_PATIENCE):
            self.record.plateaus += 1
        if self._should_stop_early():
            log.info(f"Stopping early: no new best in {self.record.stale} validations.")
        return improved

    def update_bests(self, validation: Validation) -> list[str]:
        """Set this step's weights against the best so far. Return the models that have improved."""
        self.last_validation = validation
        if not self.validator.selects_best:
            self.record.best.clear()
        improved = []
        for name, goal in self.validator.goals.items():
            weights = self.validator.choose_weights(validation) if name == MAIN_MODEL else "model"
            if self.record.update_best(name, goal, validation.metrics[weights], self.epoch, self.position.step):
                improved.append(name)
        return improved

    def save(self, improved: list[str], snapshot: bool) -> None:
        """Save the state as the best checkpoint of those models and, if asked, as a snapshot."""
        # The best goes first: if the run dies between the two, it is resumed from before both.
        paths = [self.snapshots.best(name) for name in improved]
        if snapshot:
            paths.append(self.snapshots.path(*self.position.snapshot_key()))
        if not paths:
            return
        random_states = self.world.gather(get_random_state(self.task.device))

        def write() -> None:
            self.snapshots.save(self.state_dict() | {"random": random_states}, paths)
            self.snapshots.prune(self.train.KEEP_SNAPSHOTS)

        self.world.on_main(write)

    def state_dict(self) -> dict[str, Any]:
        state = checkpoint_state(self.run, self.position, self.record, self.provenance)
        state |= {
            "hooks": {name: hook.state_dict() for name, hook in self.hooks.items()},
            "scheduler": self.scheduler and self.scheduler.state_dict(),
            "ema": self.ema and self.ema.state_dict(),
            "chosen": "ema" if self.ema else "model",
            "validation": {},
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.stepper.scaler.state_dict(),
            "train_size": self.sampler.dataset_size,
            "feed": self.source.state_dict(),
        }
        if self.last_validation and self.last_validation.step == self.position.step:
            state["chosen"] = self.validator.choose_weights(self.last_validation)
            state["validation"] = self.last_validation.metrics[state["chosen"]]
        from_user_code = [state["task"], state["hooks"], state["scheduler"], state["optimizer"]["param_groups"]]
        require_plain(from_user_code, "the state_dict() of a task, hook, scheduler or optimiser")
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore all but the models' and the task's own state, which are loaded with the weights."""
        self.position = Position(state["epoch"], state["cursor"], state["step"])
        if self.position.cursor >= self.sampler.epoch_size:
            self.position = Position(state["epoch"] + 1, step=state["step"])
        self.record = TrainingRecord(**state["record"])
        if self.train.RESUME_OPTIMIZER:
            load_optimizer(self.optimizer, state["optimizer"], keep_settings=self.scheduler is None)
            if self.scheduler and state["scheduler"]:
                self.scheduler.load_state_dict(state["scheduler"])
            if state["scaler"]:
                self.stepper.scaler.load_state_dict(state["scaler"])
        if self.ema and state["ema"]:
            self.ema.load_state_dict(state["ema"])
        self.source.load_state_dict(state.get("feed", {}))
        for name in self.hooks.keys() & state["hooks"].keys():
            self.hooks[name].load_state_dict(state["hooks"][name])
        if self.world.rank < len(state["random"]):
            set_random_state(state["random"][self.world.rank], self.task.device)
