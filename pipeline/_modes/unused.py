"""Warnings for the keys that only a dataset can act on, where it doesn't."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from easydict import EasyDict

from .._config.schema import AUGMENT
from .._contracts.datasets import offers
from .._engine.loading import load
from .._engine.plan import BatchPlan
from .._log import log
from .._run.run import Run

TRIES = 20  # a dataset may read a key only when a chance comes up


class Watched(EasyDict):
    """A section that notes which of its keys are read."""

    def __getattribute__(self, name: str) -> Any:
        object.__getattribute__(self, "__dict__").get("__read__", set()).update(
            AUGMENT if name in ("keys", "values", "get", "copy") else [name]
        )
        return super().__getattribute__(name)

    def __getitem__(self, name: str) -> Any:
        vars(self).get("__read__", set()).add(name)
        return super().__getitem__(name)


@contextmanager
def watching(section: EasyDict) -> Iterator[set[str]]:
    read = vars(section)["__read__"] = set[str]()
    object.__setattr__(section, "__class__", Watched)
    try:
        yield read
    finally:
        object.__setattr__(section, "__class__", EasyDict)
        del vars(section)["__read__"]


def warn_of_unused_keys(run: Run, read: set[str]) -> None:
    """`read` holds the AUGMENT keys that have been read since before the dataset was opened."""
    dataset, data = run.splits.train, run.pipe.DATA
    if data.CACHE != "off" and not offers(dataset, "cache"):
        log.warning(f"DATA.CACHE has no effect, since {data.LOADER} has no cache(indices)")
    asked = [name for name, value in run.pipe.AUGMENT.items() if value != AUGMENT[name].default]
    asked += [name for name in AUGMENT if f"PIPELINE.AUGMENT.{name}" in run.written.flagged and name not in asked]
    for number in range(TRIES):
        if set(asked) <= read:
            return
        list(load(dataset, [BatchPlan([number % len(dataset)], number, progress=0.0)], run.pipe, workers=False))
    if unread := [f"AUGMENT.{name}" for name in asked if name not in read]:
        log.warning(f"no effect, since {data.LOADER} never reads them: {', '.join(unread)}")
