"""The training loop, and the state that it needs to go on exactly where it stopped."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pipeline.config.load import plain
from pipeline.data.protocol import survey_of
from pipeline.engine.loading import fill_cache
from pipeline.engine.plan import Plan, Position, Step, evaluation_batches
from pipeline.engine.seeding import random_state, seed_everything, set_random_state
from pipeline.engine.snapshots import Snapshots, require_plain
from pipeline.errors import Stopped
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.run.signals import StopRequest, handling
from pipeline.training.ema import Ema
from pipeline.training.hooks import load_hooks
from pipeline.training.on_device import graph_steps
from pipeline.training.optimizer import load_optimizer, rate_factor, stalled_at_floor
from pipeline.training.record import Figures, Record
from pipeline.training.step import Stepper, require_finite
from pipeline.training.unlabelled import feed_for
from pipeline.training.validation import Validation, Validator
from pipeline.training.writers import Writers, open_writers

if TYPE_CHECKING:
    from pipeline.base import Pipeline

MOST_UNREAD = 50  # steps


def due(count: int, interval: int) -> bool:
    return interval > 0 and count % interval == 0


class Trainer:
    def __init__(self, run: Run, task: Pipeline, cleanup: ExitStack) -> None:
        self.run, self.task, self.train, self.world = run, task, run.pipe.TRAIN, run.world
        self.feed = feed_for(run, task)
        self.plan = Plan(self.feed.size, run.pipe, self.world)
        self.at, self.record, self.validation = Position(), Record(), Validation()
        self.snapshots = Snapshots(run.results, self.train.SNAPSHOT_PREFIX)
        self.hooks = load_hooks(run.pipe.HOOKS)
        self.stepper = Stepper(run, task, cleanup)
        self.validator, self.optimizer = Validator(run, task), self.stepper.optimizer
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        self.scheduler = task.build_scheduler(self.optimizer, self.plan.total_steps(self.at))
        self.ema = Ema(task.model, self.train) if self.train.EMA else None
        self.graph = graph_steps(run, task, self.stepper, self.ema)
        self.unread: list[tuple[Step, Tensor]] = []  # the losses of graph steps, still on the device
        self.writers = Writers([])
        seed_everything(run.pipe.SEED + 1 + self.world.rank)  # each process has dropout of its own

    def fit(self) -> None:
        run, stop, total = self.run, StopRequest(self.world.rank == 0), self.plan.total_steps(self.at)
        self.fill_caches()
        plans = (plan for step in self.plan.steps(Position(**vars(self.at))) for plan in step.batches)
        batches = self.feed.batches(plans, self.ema)
        with (
            handling(stop),
            open_writers(run, self.task.best_metric, total) as self.writers,
            closing(batches),
        ):
            self.writers.send("history", self.record.history)
            self.stepper.set_training()
            self.emit("before_train")
            for step in () if self.stalled() else self.plan.steps(self.at):
                rate = self.set_rate(total)
                signal = (self.graph_step if self.graph else self.eager_step)(step, batches, rate, stop)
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
        pipe, splits = self.run.pipe, self.run.splits
        self.feed.fill_cache(self.plan.part(self.world.rank))
        if self.validator.active:
            plans = evaluation_batches(len(splits.validation), pipe.TEST.BATCH_SIZE, self.world)
            fill_cache(splits.validation, (index for plan in plans for index in plan.indices), pipe.DATA)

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

    def eager_step(self, step: Step, batches: Iterator[Any], rate: float, stop: StopRequest) -> int:
        """Returns the signal to stop for, if any."""
        losses, signal = self.agree(self.stepper.backward(step, batches), stop.signal)
        self.stepper.update(losses)
        self.advance(step)
        if self.scheduler:
            self.scheduler.step()
        if self.ema:
            self.ema.update(self.at.step)
        self.report(step, losses, rate)
        return signal

    def graph_step(self, step: Step, batches: Iterator[Any], rate: float, stop: StopRequest) -> int:
        """The losses are read only now and then, but always before anything is validated or saved."""
        assert self.graph
        data, signal = self.task.prepare_batch(next(batches)), stop.signal
        self.unread.append((step, self.graph.step(data, step.samples, self.at.step + 1)))
        self.advance(step)
        is_shown = step.ends_epoch or step.ends_run or due(self.at.step, self.train.DISP_INTERVAL)
        if (
            signal
            or is_shown
            or self.validation_due(step)
            or self.snapshot_due(step)
            or len(self.unread) == MOST_UNREAD
        ):
            unread, self.unread = self.unread, []
            values = torch.stack([losses for _, losses in unread]).tolist()
            for number, ((taken, _), row) in enumerate(
                zip(unread, values, strict=True), self.at.step - len(unread) + 1
            ):
                require_finite(losses := dict(zip(self.graph.names, row, strict=True)), number)
                self.report(taken, losses, rate) if taken is step else self.count(taken, losses)
        return signal

    def advance(self, step: Step) -> None:
        self.at.advance(step.samples, step.ends_epoch)
        self.run.models.step = self.at.step

    def count(self, step: Step, losses: Figures) -> None:
        self.record.add_losses(losses, step.samples)
        self.writers.send("tick", losses)

    def report(self, step: Step, losses: Figures, rate: float) -> None:
        self.count(step, losses)
        figures, closes = losses | {"lr": rate}, step.ends_epoch or step.ends_run
        if closes or due(self.at.step, self.train.DISP_INTERVAL):
            self.writers.send("scalars", "train", figures, self.epoch)
            self.writers.send("means", self.record.mean_losses() | {"lr": rate}, self.epoch, closes)
        self.emit("after_step", figures)

    def close_epoch(self, rate: float, whole: bool) -> None:
        row = self.record.close_row(self.epoch, self.at.step, rate, whole)
        self.writers.send("history", self.record.history)
        self.writers.send("histograms")
        self.emit("after_epoch", row)

    def validation_due(self, step: Step) -> bool:
        by_epoch = step.ends_epoch and due(self.at.epoch, self.train.EVAL_INTERVAL)
        return by_epoch or due(self.at.step, self.train.EVAL_STEPS) or (self.validator.active and step.ends_run)

    def snapshot_due(self, step: Step) -> bool:
        by_epoch = step.ends_epoch and due(self.at.epoch, self.train.SNAPSHOT_EPOCHS)
        return by_epoch or due(self.at.step, self.train.SNAPSHOT_INTERVAL)

    def stalled(self) -> bool:
        out_of_patience = 0 < self.train.EARLY_STOP_PATIENCE <= self.record.stale
        return out_of_patience or stalled_at_floor(self.train, self.record.plateaus)

    def validate(self, step: Step, rate: float) -> list[str]:
        """Returns the models that have a new best."""
        validation, goal = self.validator.validate(self.stepper.objective, self.ema), self.validator.goal
        metrics = validation.flat()
        self.record.add_metrics(metrics)
        self.writers.send("scalars", "validation", metrics, self.epoch)
        self.emit("after_eval", metrics)
        if goal and goal.metric not in validation.figures["model"]:  # a typo must not cost the work so far
            self.close_epoch(rate, step.ends_epoch)
            self.save([], snapshot=True)
        bests = self.compete(validation)
        self.record.stale = 0 if "" in bests else self.record.stale + 1
        if self.record.stale and due(self.record.stale, self.train.PLATEAU_PATIENCE):
            self.record.plateaus += 1
        if self.stalled():
            log.info(f"Stopping early: no new best in {self.record.stale} validations.")
        return bests

    def compete(self, validation: Validation) -> list[str]:
        """Set this step's weights against the best so far. Returns the models that win."""
        self.validation, contests = validation, self.validator.contests(validation)
        if not self.validator.chooses:
            self.record.best.clear()
        return [
            name
            for name, goal, figures in contests
            if self.record.improves(name, goal, figures, self.epoch, self.at.step)
        ]

    def save(self, bests: list[str], snapshot: bool) -> None:
        # The best goes first: if the run dies between the two, it is resumed from before both.
        paths = [self.snapshots.best(name) for name in bests]
        paths += [self.snapshots.path(self.at.epoch, self.at.step if self.at.cursor else 0)] * snapshot
        if not paths:
            return
        random_states = self.world.gather(random_state(self.task.device))

        def write() -> None:
            self.snapshots.save(self.state_dict() | {"random": random_states}, paths)
            self.snapshots.prune(self.train.KEEP_SNAPSHOTS)

        self.world.on_main(write)

    def state_dict(self) -> dict[str, Any]:
        run, validated = self.run, self.validation.step == self.at.step
        chosen = self.validator.chosen(self.validation) if validated else "ema" if self.ema else "model"
        own = {
            "task": self.task.state_dict(),
            "hooks": {name: hook.state_dict() for name, hook in self.hooks.items()},
            "scheduler": self.scheduler and self.scheduler.state_dict(),
        }
        settings = self.optimizer.state_dict()["param_groups"]
        require_plain([own, settings], "the state_dict() of a task, hook, scheduler or optimiser")
        return {
            **asdict(self.at),
            **own,
            "labels": list(dict.fromkeys(run.labels)),
            "model": self.task.model.state_dict(),
            "ema": self.ema and self.ema.state_dict(),
            "chosen": chosen,
            "validation": self.validation.figures[chosen] if validated else {},
            "models": {name: further.model.state_dict() for name, further in run.models.further.items()},
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.stepper.scaler.state_dict(),
            "record": asdict(self.record),
            "config": plain(run.cfg),
            "input_shape": run.models.input_shape,
            "train_size": self.plan.size,
            "feed": self.feed.state_dict(),
            "data": survey_of(run.splits.train).fingerprint,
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
        self.feed.load_state_dict(state.get("feed", {}))
        for name in self.hooks.keys() & state["hooks"].keys():
            self.hooks[name].load_state_dict(state["hooks"][name])
        if self.world.rank < len(state["random"]):
            set_random_state(state["random"][self.world.rank], self.task.device)
