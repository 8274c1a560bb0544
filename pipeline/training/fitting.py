"""Training a model that needs no gradients: the task's `fit`, once, and then one snapshot."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import torch

from pipeline.config.load import plain
from pipeline.data.protocol import survey_of
from pipeline.engine.evaluate import evaluating
from pipeline.engine.loading import load
from pipeline.engine.plan import BatchPlan, Position
from pipeline.engine.seeding import seed_everything
from pipeline.engine.snapshots import Snapshots, require_plain
from pipeline.log import progress_bar
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides
from pipeline.training.record import Record

if TYPE_CHECKING:
    from pipeline.base import Pipeline


def is_fitted(task: Pipeline) -> bool:
    """`loss` comes first, since a task that has one may mean something else by `fit`."""
    return overrides(task, "fit") and not overrides(task, "loss")


class Batches:
    """The training batches, in one seeded order. Each pass over them loads them anew, and gives the same."""

    def __init__(self, run: Run, task: Pipeline) -> None:
        self._run, self._task = run, task
        order = torch.randperm(len(run.splits.train), generator=torch.Generator().manual_seed(run.pipe.SEED))
        self._plans = [BatchPlan(indices.tolist()) for indices in order.split(run.pipe.TRAIN.BATCH_SIZE)]

    def __len__(self) -> int:
        return len(self._plans)

    def __iter__(self) -> Iterator[Any]:
        run = self._run
        with (
            closing(load(run.splits.train, self._plans, run.pipe)) as loaded,
            progress_bar("fit", len(self)) as advance,
        ):
            for batch in map(self._task.prepare_batch, loaded):
                if isinstance(batch[0], torch.Tensor):
                    run.models.input_shape = list(batch[0].shape[1:])
                yield batch
                advance()


def fit_and_save(run: Run, task: Pipeline) -> None:
    seed_everything(run.pipe.SEED)
    with evaluating(run):
        task.fit(Batches(run, task))
    require_plain(task.state_dict(), "the state_dict() of a task")
    run.models.step = 1
    state = {
        **asdict(Position(epoch=1, step=1)),
        "task": task.state_dict(),
        "labels": list(dict.fromkeys(run.labels)),
        "model": task.model.state_dict(),
        "models": {name: further.model.state_dict() for name, further in run.models.further.items()},
        "record": asdict(Record()),
        "config": plain(run.cfg),
        "input_shape": run.models.input_shape,
        "data": survey_of(run.splits.train).fingerprint,
    }
    snapshots = Snapshots(run.results, run.pipe.TRAIN.SNAPSHOT_PREFIX)
    snapshots.save(state, [snapshots.path(1)])
