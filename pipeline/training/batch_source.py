"""Where training's batches come from."""

from collections.abc import Callable, Generator, Iterable, Sized
from contextlib import closing
from typing import Any

from pipeline.engine.loading import fill_cache, load_batches
from pipeline.engine.sampler import BatchPlan
from pipeline.run.run import Run
from pipeline.training.ema import Ema
from pipeline.training.on_device import training_dataset


class BatchSource:
    """The batches of the labelled training split."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.size = len(run.splits.train)  # the samples in an epoch

    def fill_cache(self, rank_indices: Iterable[int]) -> None:
        fill_cache(self.run.splits.train, rank_indices, self.run.pipe.DATA)

    def batches(self, plans: Iterable[BatchPlan], ema: Ema | None) -> Generator[Any]:
        """Yield a finished batch for each plan. Close the generator to stop the workers."""
        dataset, finish_batch = training_dataset(self.run)
        return self._load(dataset, finish_batch, plans)

    def _load(self, dataset: Sized, finish_batch: Callable, plans: Iterable[BatchPlan]) -> Generator[Any]:
        with closing(load_batches(dataset, plans, self.run.pipe, pin=self.run.task.device.type == "cuda")) as batches:
            yield from map(finish_batch, batches)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
