"""Training a model that needs no gradients: the task's `fit`, once, and then one snapshot."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import torch

from pipeline.engine.evaluate import eval_mode
from pipeline.engine.loading import load_batches
from pipeline.engine.provenance import record_provenance
from pipeline.engine.sampler import BatchPlan, Position
from pipeline.engine.seeding import seed_everything
from pipeline.engine.snapshots import Snapshots, require_plain
from pipeline.progress import progress_bar
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides
from pipeline.training.record import TrainingRecord, checkpoint_state


def trains_by_fit(task: object) -> bool:
    """Return whether the task trains by `fit`. One that has a `loss` may mean something else by that name."""
    return overrides(task, "fit") and not overrides(task, "loss")


class FitBatches:
    """The training batches, in one seeded order. Each pass over them loads them anew, and gives the same."""

    def __init__(self, run: Run) -> None:
        self._run = run
        order = torch.randperm(len(run.splits.train), generator=torch.Generator().manual_seed(run.pipe.SEED))
        self._plans = [BatchPlan(indices.tolist()) for indices in order.split(run.pipe.TRAIN.BATCH_SIZE)]

    def __len__(self) -> int:
        return len(self._plans)

    def __iter__(self) -> Iterator[Any]:
        batches = load_batches(self._run.splits.train, self._plans, self._run.pipe)
        with closing(batches), progress_bar("fit", len(self)) as advance:
            for batch in map(self._run.task.prepare_batch, batches):
                if isinstance(batch[0], torch.Tensor):
                    self._run.models.input_shape = list(batch[0].shape[1:])
                yield batch
                advance()


def fit_and_save(run: Run) -> None:
    seed_everything(run.pipe.SEED)
    with eval_mode(run):
        run.task.fit(FitBatches(run))
    run.models.step = 1
    state = checkpoint_state(run, Position(epoch=1, step=1), TrainingRecord(), record_provenance(run))
    require_plain(state["task"], "the state_dict() of a task")
    snapshots = Snapshots(run.results, run.pipe.TRAIN.SNAPSHOT_PREFIX)
    snapshots.save(state, [snapshots.path(1)])
