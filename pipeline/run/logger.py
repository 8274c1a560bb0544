"""What a task's hooks add: a batch's losses, a test's rows, and its metrics."""

from __future__ import annotations

from typing import TYPE_CHECKING, SupportsFloat

from pipeline.run.table import Table
from pipeline.types import Metrics

if TYPE_CHECKING:
    from torch import Tensor


class Logger:
    """A task's `logger`. One that is made by hand keeps what is added to itself, and ignores its arguments."""

    def __init__(self, *_args: object, **_keywords: object) -> None:
        self.losses: dict[str, Tensor] = {}
        self.table = Table()
        self.metrics: Metrics = {}

    def add_loss(self, name: str, value: Tensor) -> None:
        """Add a tensor's mean to this batch's loss. Terms of one name are summed."""
        self.losses[name] = self.losses[name] + value.mean() if name in self.losses else value.mean()

    def add_metric(self, name: str, value: SupportsFloat) -> None:
        self.metrics[name] = float(value)

    @property
    def total_loss(self) -> Tensor | int:
        """The sum of this batch's losses so far."""
        return sum(self.losses.values())

    def take_losses(self) -> dict[str, Tensor]:
        """Return the losses so far, and start anew."""
        losses, self.losses = self.losses, {}
        return losses

    def reset_metrics(self) -> None:
        self.metrics = {}
