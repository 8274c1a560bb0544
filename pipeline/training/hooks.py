"""Hooks into training."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from easydict import EasyDict

from pipeline.errors import UsageError
from pipeline.scripts import load_object

if TYPE_CHECKING:
    from pipeline.base import Pipeline
    from pipeline.types import Metrics


class Hook:
    """Override the events that you need, and name the class in PIPELINE.HOOKS. Hooks run on every process.

    Each event gets the task that is being trained. The entry's ARGS are the constructor's keyword arguments.

    Example:
        class Alarm(Hook):
            def after_step(self, task, figures):
                if task.rank == 0 and max(figures.values()) > 5:
                    print("a high loss at step", task.global_step)
    """

    def before_train(self, task: Pipeline) -> None:
        """Act before the first step. A resumed run calls this again, after `load_state_dict`."""

    def after_step(self, task: Pipeline, figures: Metrics) -> None:
        """Act after each update of the weights.

        Args:
            task: The task that is being trained.
            figures: Each loss term under its name, over all processes, and the learning rate under `lr`.
        """

    def after_eval(self, task: Pipeline, metrics: Metrics) -> None:
        """Act after each validation.

        Args:
            task: The task that is being trained.
            metrics: The validation metrics. Those of the moving average start with `ema/`.
        """

    def after_epoch(self, task: Pipeline, row: Metrics) -> None:
        """Act after each epoch.

        Args:
            task: The task that is being trained.
            row: The epoch's row of summary.csv.
        """

    def after_train(self, task: Pipeline) -> None:
        """Act when training has run to its end."""

    def state_dict(self) -> dict[str, Any]:
        """Return what to checkpoint: tensors, numbers, text, and lists and dicts of those."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the hook when a run is resumed.

        Args:
            state: What `state_dict` returned on rank 0.
        """


def load_hooks(entries: list[EasyDict]) -> dict[str, Hook]:
    """Return the configured hooks in running order, under the names that their state is saved by."""
    hooks: dict[str, Hook] = {}
    for entry in sorted(entries, key=lambda entry: entry.PRIORITY):
        hook_class = load_object(entry.SCRIPT, entry.NAME, "PIPELINE.HOOKS")
        if not (isinstance(hook_class, type) and issubclass(hook_class, Hook)):
            raise UsageError(f"PIPELINE.HOOKS: {entry.NAME} is not a subclass of pipeline.Hook")
        try:
            inspect.signature(hook_class).bind(**entry.ARGS)
        except TypeError as error:
            raise UsageError(f"PIPELINE.HOOKS: the ARGS of {entry.NAME} don't fit: {error}") from None
        prefix = f"{entry.SCRIPT}:{entry.NAME}#"
        repeats = sum(name.startswith(prefix) for name in hooks)
        hooks[f"{prefix}{repeats}"] = hook_class(**entry.ARGS)
    return hooks
