"""Which samples each step uses: a function of the seed and the place in the run, so resuming replays nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from easydict import EasyDict

from pipeline.run.world import World


class BatchPlan(NamedTuple):
    """One batch for a loader to make."""

    indices: list[int]
    epoch: int = 0
    progress: float = 1.0  # the share of training that is done


class StepPlan(NamedTuple):
    """This process's batches for one step, each with its share of the step's samples on all processes."""

    batches: list[BatchPlan]
    shares: list[float]
    samples: int
    ends_epoch: bool
    ends_run: bool


@dataclass
class Position:
    """How far training has come."""

    epoch: int = 0  # epochs finished
    cursor: int = 0  # samples of the next epoch that are done
    step: int = 0

    def advance(self, samples: int, ends_epoch: bool) -> None:
        self.step += 1
        self.cursor += samples
        if ends_epoch:
            self.epoch, self.cursor = self.epoch + 1, 0

    def snapshot_key(self) -> tuple[int, int]:
        """Return the epoch and step that a snapshot is named by. At an epoch's end, the step is 0."""
        return self.epoch, self.step if self.cursor else 0


class TrainSampler:
    """Shuffles each epoch, and deals its samples out to the steps and the processes."""

    def __init__(self, dataset_size: int, pipe: EasyDict, world: World) -> None:
        self.dataset_size, self.world = dataset_size, world
        self.seed, self.train, self.batch_size = pipe.SEED, pipe.TRAIN, pipe.TRAIN.BATCH_SIZE
        self.step_size = self.batch_size * world.size * self.train.ACCUMULATE  # in samples, on all processes
        self.epoch_size = dataset_size
        if self.train.DROP_LAST and dataset_size > self.step_size:
            self.epoch_size -= dataset_size % self.step_size
        # With a cache of its own part, a process only ever sees the samples that it holds.
        self.shards = world.size if pipe.DATA.CACHE == "part" else 1

    def total_steps(self, position: Position) -> int:
        if self.train.MAX_STEPS > 0:
            return self.train.MAX_STEPS
        if position.epoch >= self.train.END_EPOCH:
            return position.step
        this_epoch = math.ceil((self.epoch_size - position.cursor) / self.step_size)
        later_epochs = (self.train.END_EPOCH - position.epoch - 1) * math.ceil(self.epoch_size / self.step_size)
        return position.step + this_epoch + later_epochs

    def shard(self, rank: int) -> np.ndarray:
        """Return the samples that a process can be dealt."""
        return np.flatnonzero(np.arange(self.dataset_size) // self.batch_size % self.shards == rank % self.shards)

    def _shuffle(self, epoch: int) -> np.ndarray:
        generator = np.random.default_rng([self.seed, epoch])
        order = np.empty(self.dataset_size, np.int64)
        for shard in map(self.shard, range(self.shards)):
            order[shard] = generator.permutation(shard)
        return order

    def steps(self, start: Position) -> Iterator[StepPlan]:
        position, total = replace(start), self.total_steps(start)
        order = self._shuffle(position.epoch)
        while position.step < total:
            samples = order[position.cursor : position.cursor + self.step_size].tolist()
            batches = _split(samples, self.batch_size)
            batches += [[]] * (-len(batches) % self.world.size)
            batches = batches[self.world.rank :: self.world.size]
            # A process left without samples runs a batch of no weight, since the others wait for its gradients.
            filler = samples[: self.batch_size]
            plans = [BatchPlan(batch or filler, position.epoch, position.step / total) for batch in batches]
            shares = [len(batch) / len(samples) for batch in batches]
            ends_epoch = position.cursor + len(samples) >= self.epoch_size
            position.advance(len(samples), ends_epoch)
            yield StepPlan(plans, shares, len(samples), ends_epoch, ends_run=position.step == total)
            if ends_epoch:
                order = self._shuffle(position.epoch)


def evaluation_batches(dataset_size: int, batch_size: int, world: World) -> list[BatchPlan]:
    """Return this process's batches. Nothing is padded, and the batches are the same on any number of processes."""
    plans = list(map(BatchPlan, _split(list(range(dataset_size)), batch_size)))
    return plans[len(plans) * world.rank // world.size : len(plans) * (world.rank + 1) // world.size]


def _split(indices: list[int], size: int) -> list[list[int]]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]
