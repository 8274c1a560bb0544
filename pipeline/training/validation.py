"""Validating during training: which weights are the better, and whether they are the best so far."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import nn

from pipeline.config.resolve import FIT
from pipeline.engine.evaluate import evaluate
from pipeline.engine.snapshots import Snapshots
from pipeline.engine.weights import restore
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.run.splits import is_a_handful, warn_if_a_handful
from pipeline.tasks.decoder import answer_rows
from pipeline.tasks.registry import evaluator_for
from pipeline.tasks.user_decoder import decoder_of
from pipeline.training.ema import Ema
from pipeline.training.record import Figures, Goal, main_goal

if TYPE_CHECKING:
    from pipeline.base import Pipeline

FITTED = "score_threshold"
THRESHOLD_FIGURES = ("best_threshold",)  # metrics that a decoder then takes for its threshold
SAME_FIGURE = 1e-4  # a GPU, or another layout, rounds otherwise


@dataclass
class Validation:
    """The figures of one step's weights: under `model`, and under `ema` if there is an average."""

    step: int = -1
    figures: dict[str, Figures] = field(default_factory=dict)

    def flat(self) -> Figures:
        return self.figures["model"] | {f"ema/{name}": value for name, value in self.figures.get("ema", {}).items()}

    def better(self, goal: Goal | None) -> str:
        """The average, unless the raw weights beat it."""
        if "ema" not in self.figures:
            return "model"
        return "model" if goal and goal.score(self.figures["model"]) > goal.score(self.figures["ema"]) else "ema"


def too_few_to_fit(run: Run) -> bool:
    """A flag that asks for a fitted threshold gets one all the same."""
    return is_a_handful(run.splits.validation) and FIT not in run.written.flagged


def validation_figures(run: Run, task: Pipeline) -> Figures:
    """The metrics, and the score threshold if one is to be fitted."""
    figures = evaluate(run, task, run.splits.validation, with_loss=run.pipe.TRAIN.EVAL_LOSS)
    settings = run.pipe.PREDICT
    if too_few_to_fit(run):
        return {name: value for name, value in figures.items() if name not in THRESHOLD_FIGURES}
    if not (settings.FIT_THRESHOLD and (decoder := decoder_of(task)) and (rows := answer_rows(run.logger.table))):
        return figures
    if run.splits.validates_on_test:
        return figures
    return figures | evaluator_for(decoder, run.cfg).fit_thresholds(rows, settings.FIT_THRESHOLD, settings.FIT_TARGET)


class Validator:
    def __init__(self, run: Run, task: Pipeline) -> None:
        self.run, self.task, train = run, task, run.pipe.TRAIN
        self.active = train.EVAL_INTERVAL > 0 or train.EVAL_STEPS > 0
        self.goal = main_goal(train, task.best_metric)
        steers = train.LR_SCHEDULE == "plateau" or train.EARLY_STOP_PATIENCE > 0
        if steers and not (self.active and self.goal):
            raise UsageError("plateau and early stopping need TRAIN.BEST_METRIC, and EVAL_INTERVAL or EVAL_STEPS")
        if self.goal and self.goal.higher and re.search("loss|err", self.goal.metric, re.IGNORECASE):
            log.warning(f"the highest {self.goal.metric} will count as the best; for the lowest, set BEST_MODE: min")
        self.chooses = steers or not (self.active and is_a_handful(run.splits.validation))  # if not, the last is best
        if not self.chooses:
            warn_if_a_handful(run.splits.validation)
        # For each model that has a best of its own; the main one's name is ''.
        self.goals = {"": self.goal} if self.goal else {}
        for name, further in run.models.further.items():
            if further.best_metric:
                self.goals[name] = Goal(further.best_metric, further.best_mode == "max")

    def validate(self, trained: nn.Module, ema: Ema | None) -> Validation:
        validation = Validation(self.run.models.step, {"model": self._figures(trained)})
        if ema:
            with ema.applied():
                validation.figures["ema"] = self._figures(trained)
        return validation

    def _figures(self, trained: nn.Module) -> Figures:
        self.run.world.copy_from_main(trained.buffers())  # the statistics that snapshots hold
        return validation_figures(self.run, self.task)

    def chosen(self, validation: Validation) -> str:
        return validation.better(self.goal if self.chooses else None)

    def contests(self, validation: Validation) -> Iterable[tuple[str, Goal, Figures]]:
        """Each model that has a goal, with the figures that it is judged by."""
        for name, goal in self.goals.items():
            yield name, goal, validation.figures["model" if name else self.chosen(validation)]

    def rescore(self, name: str, snapshots: Snapshots, trained: nn.Module) -> dict[str, Any] | None:
        """Score a model's best checkpoint on today's data. Returns its entry for the record, if its figure has moved.

        This leaves the checkpoint's weights in the models.
        """
        world, goal = self.run.world, self.goals[name]
        best = world.on_main(lambda: snapshots.first_good([snapshots.best(name)]))
        if best is None or best.config is None:
            return None
        restore(self.run, self.task, best, best.state["model"] if name else best.weights)
        figures, noted = self._figures(trained), best.state["record"]["best"].get(name, {})
        entry = {"epoch": best.state["epoch"], "step": best.state["step"], **noted}
        entry |= {"metric": goal.metric, "higher": goal.higher, "score": goal.score(figures)}
        if all(noted.get(key) == entry[key] for key in ("metric", "higher")) and math.isclose(
            noted["score"], entry["score"], rel_tol=SAME_FIGURE, abs_tol=1e-9
        ):
            return None
        was = f"{noted['metric']} {noted['score'] * (1 if noted['higher'] else -1):.4f}" if noted else "no figure"
        log.warning(
            f"the validation data or the metric has changed: {best.path.name} had {was}, "
            f"and now scores {goal.metric} {figures[goal.metric]:.4f}, which is the figure to beat"
        )
        best.state["record"]["best"][name] = entry
        best.state |= {"validation": figures} if not name else {}
        world.on_main(lambda: snapshots.save(best.state, [best.path]))
        return entry
