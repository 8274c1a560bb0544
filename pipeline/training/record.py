"""What training has seen so far: losses, metrics and which weights were best. All of it is checkpointed."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, TypedDict

from pipeline.config.load import to_plain
from pipeline.data.protocol import get_survey
from pipeline.engine.sampler import Position
from pipeline.errors import UsageError, suggest
from pipeline.run.run import Run
from pipeline.types import Metrics, Provenance

MAIN_MODEL = ""  # its name among those that `add_model` registers


class BestScore(TypedDict):
    metric: str
    higher: bool
    score: float  # signed so that more is better
    epoch: int
    step: int


@dataclass(frozen=True)
class MetricGoal:
    """The metric that picks the best checkpoint, and whether higher is better."""

    metric: str
    higher: bool

    def score(self, metrics: Metrics) -> float:
        """Return the metric, signed so that more is better."""
        if self.metric not in metrics:
            hint = suggest(self.metric, metrics) or f"; there are: {', '.join(metrics)}"
            raise UsageError(f"PIPELINE.TRAIN.BEST_METRIC: there is no metric {self.metric}{hint}")
        value = metrics[self.metric]
        if math.isnan(value):
            return -math.inf
        return value if self.higher else -value

    def best_score(self, metrics: Metrics, epoch: int, step: int) -> BestScore:
        return BestScore(metric=self.metric, higher=self.higher, score=self.score(metrics), epoch=epoch, step=step)

    def is_goal_of(self, best: BestScore) -> bool:
        return (best["metric"], best["higher"]) == (self.metric, self.higher)


def best_metric_goal(run: Run) -> MetricGoal | None:
    return MetricGoal(run.best_metric, higher=run.pipe.TRAIN.BEST_MODE == "max") if run.best_metric else None


@dataclass
class TrainingRecord:
    history: list[Metrics] = field(default_factory=list)  # the rows of summary.csv
    loss_sums: Metrics = field(default_factory=dict)  # over this epoch's samples
    samples: int = 0
    metrics: Metrics = field(default_factory=dict)  # this epoch's latest
    ranges: dict[str, list[float]] = field(default_factory=dict)  # each metric's lowest and highest
    best: dict[str, BestScore] = field(default_factory=dict)  # for each model
    stale: int = 0  # validations since the last best
    plateaus: int = 0
    baseline: Metrics = field(default_factory=dict)  # the test metrics of the model that was fine-tuned from

    def add_losses(self, losses: Metrics, samples: int) -> None:
        self.samples += samples
        for name, value in losses.items():
            self.loss_sums[name] = self.loss_sums.get(name, 0.0) + value * samples

    def mean_losses(self) -> Metrics:
        return {name: total / self.samples for name, total in self.loss_sums.items()}

    def add_metrics(self, metrics: Metrics) -> None:
        self.metrics = metrics
        for name, value in metrics.items():
            if math.isfinite(value):
                low, high = self.ranges.get(name, (value, value))
                self.ranges[name] = [min(low, value), max(high, value)]

    def update_best(self, model: str, goal: MetricGoal, metrics: Metrics, epoch: int, step: int) -> bool:
        """Note these metrics if they are the model's best so far, and return whether they are."""
        best = self.best.get(model)
        if best and goal.is_goal_of(best) and goal.score(metrics) <= best["score"]:
            return False
        self.best[model] = goal.best_score(metrics, epoch, step)
        return True

    def add_epoch_row(self, epoch: int, step: int, lr: float, is_whole_epoch: bool) -> Metrics:
        row: Metrics = {"epoch": epoch, "step": step, "lr": lr}
        metrics = {f"val/{name}" if name in row else name: value for name, value in self.metrics.items()}
        row |= {f"loss/{name}": mean for name, mean in self.mean_losses().items()} | metrics
        # A run that ended in the middle of an epoch has a row for it already.
        self.history = [earlier for earlier in self.history if earlier["epoch"] != epoch] + [row]
        if is_whole_epoch:
            self.loss_sums, self.samples, self.metrics = {}, 0, {}
        return row


def checkpoint_state(run: Run, position: Position, record: TrainingRecord, provenance: Provenance) -> dict[str, Any]:
    """Return what every checkpoint holds, however its model was trained."""
    return {
        **asdict(position),
        "task": run.task.state_dict(),
        "labels": list(dict.fromkeys(run.labels)),
        "model": run.task.model.state_dict(),
        "models": {name: extra.model.state_dict() for name, extra in run.models.extra.items()},
        "record": asdict(record),
        "config": to_plain(run.cfg),
        "input_shape": run.models.input_shape,
        "provenance": provenance,
        "data": get_survey(run.splits.train).fingerprint,
    }
