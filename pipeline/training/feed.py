"""Where training's batches come from."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Any

from pipeline.engine.loading import fill_cache, load
from pipeline.engine.plan import BatchPlan
from pipeline.run.run import Run
from pipeline.training.ema import Ema
from pipeline.training.on_device import training_source

if TYPE_CHECKING:
    from pipeline.base import Pipeline


class Feed:
    """The labelled training split."""

    def __init__(self, run: Run, task: Pipeline) -> None:
        self.run, self.task = run, task
        self.size = len(run.splits.train)  # the samples in an epoch

    def fill_cache(self, own: Iterable[int]) -> None:
        """`own` are the samples that this process sees."""
        fill_cache(self.run.splits.train, own, self.run.pipe.DATA)

    def batches(self, plans: Iterable[BatchPlan], ema: Ema | None) -> Generator[Any, None, None]:
        """A finished batch for each plan. Close the generator to stop the workers."""
        return self.loaded(*training_source(self.run, self.task), plans)

    def loaded(self, dataset: Any, finish: Any, plans: Iterable[BatchPlan]) -> Generator[Any, None, None]:
        with closing(load(dataset, plans, self.run.pipe, pin=self.task.device.type == "cuda")) as loader:
            yield from map(finish, loader)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave."""
