"""The training loop, and the state that it needs to go on exactly where it stopped."""

from __future__ import annotations

import re
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from .._config.load import plain
from .._errors import Stopped, UsageError
from .._log import log
from . import checkpoint
from .ema import Ema
from .evaluate import evaluate
from .hooks import load_hooks
from .loading import fill_cache, load
from .optimizer import load_optimizer, rate_factor, stalled_at_floor
from .plan import Plan, Position, Step, evaluation_jobs
from .record import Figures, Goal, Record, main_goal
from .seeding import random_state, seed_everything, set_random_state
from .signals import StopRequest, handling
from .step import Stepper
from .writers import Writers, open_writers

if TYPE_CHECKING:
    from .._base import Pipeline


def due(count: int, interval: int) -> bool:
    return interval > 0 and count % interval == 0


class Trainer:
    def __init__(self, task: Pipeline, cleanup: ExitStack) -> None:
        self.task, self.train, self.world = task, task.pipe_cfg.TRAIN, task._world
        self.plan = Plan(len(task._splits.train), task.pipe_cfg, self.world)
        self.at, self.record = Position(), Record()
        self.snapshots = checkpoint.Snapshots(task._results, self.train.SNAPSHOT_PREFIX)
        self.validates = self.train.EVAL_INTERVAL > 0 or self.train.EVAL_STEPS > 0
        self.goal = main_goal(self.train, task.best_metric)
        needs_goal = self.train.LR_SCHEDULE == "plateau" or self.train.EARLY_STOP_PATIENCE > 0
        if needs_goal and not (self.validates and self.goal):
            raise UsageError("plateau and early stopping need TRAIN.BEST_METRIC, and EVAL_INTERVAL or EVAL_STEPS")
        if self.goal and self.goal.higher and re.search("loss|err", self.goal.metric, re.IGNORECASE):
            log.warning(f"the highest {self.goal.metric} will count as the best; for the lowest, set BEST_MODE: min")
        self.hooks = load_hooks(task.pipe_cfg.HOOKS)
        self.stepper = Stepper(task, cleanup)
        self.optimizer = self.stepper.optimizer
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        self.scheduler = task.build_scheduler(self.optimizer, self.plan.total_steps(self.at))
        self.ema = Ema(task.model, self.train) if self.train.EMA else None
        self.writers = Writers([])
        self.validation: tuple[int, str, Figures] = (-1, "", {})  # the latest: its step, better weights and metrics
        seed_everything(task.pipe_cfg.SEED + 1 + self.world.rank)  # each process has dropout of its own

    def run(self) -> None:
        task, stop, total = self.task, StopRequest(self.world.rank == 0), self.plan.total_steps(self.at)
        self.fill_caches()
        jobs = (job for step in self.plan.steps(Position(**vars(self.at))) for job in step.jobs)
        loader = load(task._splits.train, jobs, task.pipe_cfg, pin=task.device.type == "cuda")
        with handling(stop), open_writers(task, total) as self.writers, closing(loader) as batches:
            self.writers.send("history", self.record.history)
            self.stepper.set_training()
            self.emit("before_train")
            for step in () if self.stalled() else self.plan.steps(self.at):
                rate = self.set_rate(total)
                losses, signal = self.agree(self.stepper.backward(step, batches), stop.signal)
                self.update(step, losses)
                self.report(step, losses, rate)
                bests = self.validate(step, rate) if self.validation_due(step) else []
                last = step.ends_run or self.stalled()
                if step.ends_epoch or last:
                    self.close_epoch(rate, step.ends_epoch)
                self.save(bests, snapshot=last or bool(signal) or self.snapshot_due(step))
                if signal:
                    log.info(f"Stopped and saved at step {self.at.step}. Add --resume to go on.")
                    raise Stopped(128 + signal)
                if last:
                    break
            if not self.world.on_main(self.snapshots.places):
                self.save([], snapshot=True)  # a run of no epochs still leaves its weights
            self.emit("after_train")
        if signal := max(self.world.gather(stop.signal)):
            raise Stopped(128 + signal)

    def fill_caches(self) -> None:
        pipe, splits = self.task.pipe_cfg, self.task._splits
        fill_cache(splits.train, self.plan.part(self.world.rank), pipe.DATA)
        if self.validates:
            jobs = evaluation_jobs(len(splits.validation), pipe.TEST.BATCH_SIZE, self.world)
            fill_cache(splits.validation, (index for job in jobs for index in job.indices), pipe.DATA)

    def emit(self, event: str, *arguments: Any) -> None:
        for hook in self.hooks.values():
            getattr(hook, event)(self.task, *arguments)

    @property
    def epoch(self) -> int:
        """The epoch that the latest step belongs to, counted from 1."""
        return self.at.epoch + (self.at.cursor > 0)

    def set_rate(self, total_steps: int) -> float:
        if self.scheduler is None:
            factor = rate_factor(self.train, self.at, total_steps, self.record.plateaus)
            for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
                group["lr"] = peak * factor
        return float(self.optimizer.param_groups[0]["lr"])

    def agree(self, own: Figures, signal: int) -> tuple[Figures, int]:
        """The losses over all processes, and the signal if any of them got one."""
        losses: Figures = {}
        gathered = self.world.gather((own, signal))
        for part, _ in gathered:
            for name, value in part.items():
                losses[name] = losses.get(name, 0.0) + value
        return losses, max(signal for _, signal in gathered)

    def update(self, step: Step, losses: Figures) -> None:
        self.stepper.update(losses)
        self.at.advance(step.samples, step.ends_epoch)
        self.task.global_step = self.at.step
        if self.scheduler:
            self.scheduler.step()
        if self.ema:
            self.ema.update(self.at.step)

    def report(self, step: Step, losses: Figures, rate: float) -> None:
        self.record.add_losses(losses, step.samples)
        self.writers.send("tick", losses)
        if step.ends_epoch or step.ends_run or due(self.at.step, self.train.DISP_INTERVAL):
            self.writers.send("scalars", "train", losses | {"lr": rate}, self.epoch)
        self.emit("after_step", losses | {"lr": rate})

    def close_epoch(self, rate: float, whole: bool) -> None:
        row = self.record.close_row(self.epoch, self.at.step, rate, whole)
        self.writers.send("history", self.record.history)
        self.writers.send("histograms")
        self.emit("after_epoch", row)

    def validation_due(self, step: Step) -> bool:
        by_epoch = step.ends_epoch and due(self.at.epoch, self.train.EVAL_INTERVAL)
        return by_epoch or due(self.at.step, self.train.EVAL_STEPS) or (self.validates and step.ends_run)

    def snapshot_due(self, step: Step) -> bool:
        by_epoch = step.ends_epoch and due(self.at.epoch, self.train.SNAPSHOT_EPOCHS)
        return by_epoch or due(self.at.step, self.train.SNAPSHOT_INTERVAL)

    def stalled(self) -> bool:
        return 0 < self.train.EARLY_STOP_PATIENCE <= self.record.stale or stalled_at_floor(
            self.train, self.record.plateaus
        )

    def validate(self, step: Step, rate: float) -> list[str]:
        """Returns the models that have a new best; the main one's name is ''."""
        found = {"model": self.validate_weights()}
        if self.ema:
            with self.ema.applied():
                found["ema"] = self.validate_weights()
        metrics = found["model"] | {f"ema/{name}": value for name, value in found.get("ema", {}).items()}
        self.record.add_metrics(metrics)
        self.writers.send("scalars", "validation", metrics, self.epoch)
        self.emit("after_eval", metrics)
        goal = self.goal
        if goal and goal.metric not in found["model"]:  # a typo in the config must not cost the work so far
            self.close_epoch(rate, step.ends_epoch)
            self.save([], snapshot=True)
        chosen = max(reversed(found), key=lambda kind: goal.score(found[kind]) if goal else 0)
        self.validation = self.at.step, chosen, found[chosen]
        contests = {"": (goal, found[chosen])} if goal else {}
        for name, further in self.task._further.items():
            if further.best_metric:
                contests[name] = Goal(further.best_metric, further.best_mode == "max"), found["model"]
        bests = [
            name for name, entry in contests.items() if self.record.improves(name, *entry, self.epoch, self.at.step)
        ]
        self.record.stale = 0 if "" in bests else self.record.stale + 1
        self.record.plateaus += self.record.stale > 0 and due(self.record.stale, self.train.PLATEAU_PATIENCE)
        if self.stalled():
            log.info(f"Stopping early: no new best in {self.record.stale} validations.")
        return bests

    def validate_weights(self) -> Figures:
        self.world.copy_from_main(self.stepper.objective.buffers())  # the statistics that snapshots hold
        return evaluate(self.task, self.task._splits.validation, with_loss=self.train.EVAL_LOSS)

    def save(self, bests: list[str], snapshot: bool) -> None:
        # The best goes first: if the run dies between the two, it is resumed from before both.
        paths = [self.snapshots.best(name) for name in bests]
        paths += [self.snapshots.path(self.at.epoch, self.at.step if self.at.cursor else 0)] * snapshot
        if not paths:
            return
        random_states = self.world.gather(random_state(self.task.device))

        def write() -> None:
            checkpoint.save(self.state_dict() | {"random": random_states}, paths)
            self.snapshots.prune(self.train.KEEP_SNAPSHOTS)

        self.world.on_main(write)

    def state_dict(self) -> dict[str, Any]:
        task, (step, chosen, metrics) = self.task, self.validation
        own = {
            "task": task.state_dict(),
            "hooks": {name: hook.state_dict() for name, hook in self.hooks.items()},
            "scheduler": self.scheduler and self.scheduler.state_dict(),
        }
        settings = self.optimizer.state_dict()["param_groups"]
        checkpoint.require_plain([own, settings], "the state_dict() of a task, hook, scheduler or optimiser")
        return {
            **asdict(self.at),
            **own,
            **task._checkpoint_extras(),
            "model": task.model.state_dict(),
            "ema": self.ema and self.ema.state_dict(),
            "chosen": chosen if step == self.at.step else "ema" if self.ema else "model",
            "validation": metrics if step == self.at.step else {},
            "models": {name: further.model.state_dict() for name, further in task._further.items()},
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.stepper.scaler.state_dict(),
            "record": asdict(self.record),
            "config": plain(task.cfg),
            "input_shape": task._input_shape,
            "train_size": self.plan.size,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """All but the models' and the task's own state, which weights.restore has loaded."""
        self.at, self.record = Position(state["epoch"], state["cursor"], state["step"]), Record(**state["record"])
        if self.at.cursor >= self.plan.length:
            self.at.epoch, self.at.cursor = self.at.epoch + 1, 0
        if self.train.RESUME_OPTIMIZER:
            load_optimizer(self.optimizer, state["optimizer"], keep_settings=self.scheduler is None)
            if self.scheduler and state["scheduler"]:
                self.scheduler.load_state_dict(state["scheduler"])
            if state["scaler"]:
                self.stepper.scaler.load_state_dict(state["scaler"])
        if self.ema and state["ema"]:
            self.ema.load_state_dict(state["ema"])
        for name in self.hooks.keys() & state["hooks"].keys():
            self.hooks[name].load_state_dict(state["hooks"][name])
        if self.world.rank < len(state["random"]):
            set_random_state(state["random"][self.world.rank], self.task.device)
