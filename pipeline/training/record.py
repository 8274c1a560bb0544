"""What training has seen so far: losses, metrics and which weights were best. All of it is checkpointed."""

import math
from dataclasses import dataclass, field
from typing import Any

from pipeline.errors import UsageError, suggest

Figures = dict[str, float]


@dataclass(frozen=True)
class Goal:
    metric: str
    higher: bool

    def score(self, metrics: Figures) -> float:
        """The metric, signed so that more is better."""
        if self.metric not in metrics:
            hint = suggest(self.metric, metrics) or f"; there are: {', '.join(metrics)}"
            raise UsageError(f"PIPELINE.TRAIN.BEST_METRIC: there is no metric {self.metric}{hint}")
        value = metrics[self.metric]
        return -math.inf if math.isnan(value) else value if self.higher else -value


def main_goal(train: Any, default: str) -> Goal | None:
    metric = train.BEST_METRIC or default
    return Goal(metric, train.BEST_MODE == "max") if metric else None


@dataclass
class Record:
    history: list[Figures] = field(default_factory=list)  # the rows of summary.csv
    loss_sums: Figures = field(default_factory=dict)  # over this epoch's samples
    samples: int = 0
    metrics: Figures = field(default_factory=dict)  # this epoch's latest
    ranges: dict[str, list[float]] = field(default_factory=dict)  # each metric's lowest and highest
    best: dict[str, dict[str, Any]] = field(default_factory=dict)  # for each model: metric, score, epoch and step
    stale: int = 0  # validations since the last best
    plateaus: int = 0
    baseline: Figures = field(default_factory=dict)  # the test metrics of the model that was fine-tuned from

    def add_losses(self, losses: Figures, samples: int) -> None:
        self.samples += samples
        for name, value in losses.items():
            self.loss_sums[name] = self.loss_sums.get(name, 0.0) + value * samples

    def mean_losses(self) -> Figures:
        return {name: total / self.samples for name, total in self.loss_sums.items()}

    def add_metrics(self, metrics: Figures) -> None:
        self.metrics = metrics
        for name, value in metrics.items():
            if math.isfinite(value):
                low, high = self.ranges.get(name, (value, value))
                self.ranges[name] = [min(low, value), max(high, value)]

    def improves(self, model: str, goal: Goal, metrics: Figures, epoch: int, step: int) -> bool:
        """Whether these metrics are the model's best so far, which is then noted."""
        best, score = self.best.get(model), goal.score(metrics)
        if best and (best["metric"], best["higher"]) == (goal.metric, goal.higher) and score <= best["score"]:
            return False
        self.best[model] = {"metric": goal.metric, "higher": goal.higher, "score": score, "epoch": epoch, "step": step}
        return True

    def close_row(self, epoch: int, step: int, rate: float, whole_epoch: bool) -> Figures:
        losses = {f"loss/{name}": mean for name, mean in self.mean_losses().items()}
        metrics = {f"val/{n}" if n in ("epoch", "step", "lr") else n: value for n, value in self.metrics.items()}
        row = {"epoch": epoch, "step": step, "lr": rate, **losses, **metrics}
        # A run that ended in the middle of an epoch has a row for it already.
        self.history = [earlier for earlier in self.history if earlier["epoch"] != epoch] + [row]
        if whole_epoch:
            self.loss_sums, self.samples, self.metrics = {}, 0, {}
        return row
