"""Hooks into training."""

import inspect
from typing import Any

from pipeline.errors import UsageError
from pipeline.scripts import load_object


class Hook:
    """Override the events that you need, and name the class in PIPELINE.HOOKS. Hooks run on every process."""

    def before_train(self, task: Any) -> None:
        """Runs again when a run is resumed, after `load_state_dict`."""

    def after_step(self, task: Any, figures: dict[str, float]) -> None:
        """`figures` holds each loss term under its name, and `lr`."""

    def after_eval(self, task: Any, metrics: dict[str, float]) -> None:
        """After each validation."""

    def after_epoch(self, task: Any, row: dict[str, float]) -> None:
        """`row` is the epoch's row of summary.csv."""

    def after_train(self, task: Any) -> None:
        """When training has run to its end."""

    def state_dict(self) -> dict[str, Any]:
        """What to checkpoint: tensors, numbers, text, and lists and dicts of those."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave."""


def load_hooks(entries: list[Any]) -> dict[str, Hook]:
    """The configured hooks in running order, under the names that their state is saved by."""
    hooks: dict[str, Hook] = {}
    for entry in sorted(entries, key=lambda entry: entry.PRIORITY):
        kind = load_object(entry.SCRIPT, entry.NAME, "PIPELINE.HOOKS")
        if not (isinstance(kind, type) and issubclass(kind, Hook)):
            raise UsageError(f"PIPELINE.HOOKS: {entry.NAME} is not a subclass of pipeline.Hook")
        try:
            inspect.signature(kind).bind(**entry.ARGS)
        except TypeError as error:
            raise UsageError(f"PIPELINE.HOOKS: the ARGS of {entry.NAME} don't fit: {error}") from None
        name = f"{entry.SCRIPT}:{entry.NAME}"
        hooks[f"{name}#{sum(key.startswith(f'{name}#') for key in hooks)}"] = kind(**entry.ARGS)
    return hooks
