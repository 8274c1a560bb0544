"""Which samples each step uses: a function of the seed and the place in the run, so resuming replays nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pipeline.run.world import World


class BatchPlan(NamedTuple):
    """One batch for a loader to make."""

    indices: list[int]
    epoch: int = 0
    progress: float = 1.0  # the share of training that is done


class Step(NamedTuple):
    """This process's batches for one step, each with its share of the step's samples on all processes."""

    batches: list[BatchPlan]
    shares: list[float]
    samples: int
    ends_epoch: bool
    ends_run: bool


@dataclass
class Position:
    epoch: int = 0  # epochs finished
    cursor: int = 0  # samples of the next epoch that are done
    step: int = 0

    def advance(self, samples: int, ends_epoch: bool) -> None:
        self.step += 1
        self.epoch, self.cursor = (self.epoch + 1, 0) if ends_epoch else (self.epoch, self.cursor + samples)


class Plan:
    def __init__(self, size: int, pipe: Any, world: World) -> None:
        self.size, self.world, self.seed, self.train = size, world, pipe.SEED, pipe.TRAIN
        self.batch = pipe.TRAIN.BATCH_SIZE
        self.group = self.batch * world.size * pipe.TRAIN.ACCUMULATE
        self.length = size - size % self.group if pipe.TRAIN.DROP_LAST and size > self.group else size  # of an epoch
        # With a cache of its own part, a process only ever sees the samples that it holds.
        self.parts = world.size if pipe.DATA.CACHE == "part" else 1

    def total_steps(self, at: Position) -> int:
        if self.train.MAX_STEPS > 0:
            return self.train.MAX_STEPS
        if at.epoch >= self.train.END_EPOCH:
            return at.step
        later = (self.train.END_EPOCH - at.epoch - 1) * math.ceil(self.length / self.group)
        return at.step + math.ceil((self.length - at.cursor) / self.group) + later

    def part(self, number: int) -> np.ndarray:
        return np.flatnonzero(np.arange(self.size) // self.batch % self.parts == number % self.parts)

    def order(self, epoch: int) -> np.ndarray:
        generator, order = np.random.default_rng([self.seed, epoch]), np.empty(self.size, np.int64)
        for part in map(self.part, range(self.parts)):
            order[part] = generator.permutation(part)
        return order

    def steps(self, start: Position) -> Iterator[Step]:
        at, total = Position(**vars(start)), self.total_steps(start)
        order = self.order(at.epoch)
        while at.step < total:
            group = order[at.cursor : at.cursor + self.group].tolist()
            batches = [group[first : first + self.batch] for first in range(0, len(group), self.batch)]
            batches += [[]] * (-len(batches) % self.world.size)
            own = batches[self.world.rank :: self.world.size]
            # A process left without samples runs a batch of no weight, since the others wait for its gradients.
            plans = [BatchPlan(batch or group[: self.batch], at.epoch, at.step / total) for batch in own]
            ends_epoch = at.cursor + len(group) >= self.length
            at.advance(len(group), ends_epoch)
            yield Step(plans, [len(batch) / len(group) for batch in own], len(group), ends_epoch, at.step == total)
            if ends_epoch:
                order = self.order(at.epoch)


def evaluation_batches(size: int, batch: int, world: World) -> list[BatchPlan]:
    """This process's run of batches. Nothing is padded, and the batches are the same on any number of processes."""
    plans = [BatchPlan(list(range(first, min(first + batch, size)))) for first in range(0, size, batch)]
    return plans[len(plans) * world.rank // world.size : len(plans) * (world.rank + 1) // world.size]
