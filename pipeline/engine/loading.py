"""From plans to batches, with the same result on any number of workers; and from a batch into the model."""

import inspect
import os
import pickle
import shutil
import signal
import warnings
from collections.abc import Callable, Generator, Iterable, Sized
from functools import cache
from multiprocessing.connection import wait
from typing import Any

import torch
from easydict import EasyDict
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, default_collate

from pipeline.data.protocol import LabelledDataset, has_method
from pipeline.engine.sampler import BatchPlan
from pipeline.engine.seeding import keeping_random_state, seed_sample
from pipeline.errors import UsageError, dead_worker_error
from pipeline.run.signals import STOP_SIGNALS, end_with_parent
from pipeline.tensors import map_tensors

SHARED_MEMORY = "/dev/shm"  # on Linux. Docker gives it 64 MB by default, which a few batches fill
MIN_SHARED_BYTES = 256 * 2**20


class BatchDataset(Dataset[object]):
    """A dataset whose items are whole batches, each seeded by its own samples."""

    def __init__(self, dataset: Any, seed: int) -> None:
        self.dataset, self.seed = dataset, seed

    def __getitem__(self, plan: BatchPlan) -> object:
        if hasattr(self.dataset, "set_progress"):
            self.dataset.set_progress(plan.progress)
        samples = []
        try:
            for index in plan.indices:
                seed_sample(self.seed, plan.epoch, index)
                samples.append(self.dataset[index])
            if collate := getattr(self.dataset, "collate_fn", None):
                seed_sample(self.seed, plan.epoch, -1 - plan.indices[0])
            return (collate or default_collate)(samples)
        except UsageError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback


def load_batches(
    dataset: Sized, plans: Iterable[BatchPlan], pipe: EasyDict, pin: bool = False, workers: bool = True
) -> Generator[Any]:
    """Yield a batch for each plan. Close the generator to stop the workers."""
    batches, data = BatchDataset(dataset, pipe.SEED), pipe.DATA
    if not (workers and data.NUM_WORKERS):
        for plan in plans:
            with keeping_random_state():
                batch = batches[plan]
            yield _check_batch(batch)
        return
    by_pipe = os.path.isdir(SHARED_MEMORY) and shutil.disk_usage(SHARED_MEMORY).free < MIN_SHARED_BYTES
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*use of fork.*")
        loader: Any = iter(
            DataLoader(
                batches,
                batch_size=None,
                sampler=plans,
                num_workers=data.NUM_WORKERS,
                collate_fn=pickle.dumps if by_pipe else _unchanged,  # torch sends tensors through shared memory
                pin_memory=pin and data.PIN_MEMORY,
                worker_init_fn=_init_worker,
                multiprocessing_context=data.WORKER_START or None,
                generator=torch.Generator(),  # making an iterator otherwise draws from the global one
            )
        )
    processes = loader._workers  # noqa: SLF001
    try:
        yield from map(_check_batch, map(pickle.loads, loader) if by_pipe else loader)
    except (OSError, EOFError):  # a dying worker's connection breaks a moment before torch can see that it is dead
        if dead := [worker.pid for worker in processes if wait([worker.sentinel], 0.5)]:
            raise dead_worker_error(f"process {dead[0]} is gone.") from None
        raise
    finally:
        loader._shutdown_workers()  # noqa: SLF001
        for worker in processes:
            worker.kill()  # they ignore the SIGTERM that a stuck one would otherwise get


def _unchanged(batch: object) -> object:
    return batch


def _init_worker(_number: int) -> None:
    # Terminals and job schedulers signal every process, but the step in hand still needs its batches.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()  # torch watches only the direct parent, which from Python 3.14 on is a fork server


def _check_batch(batch: object) -> object:
    if isinstance(batch, UsageError):
        raise batch
    if not isinstance(batch, list | tuple) or len(batch) not in (2, 3):
        raise UsageError("a dataset's sample must be (inputs, targets) or (inputs, targets, meta)")
    return batch


@cache
def _takes_meta(method: Callable) -> bool:
    return "meta" in inspect.signature(method).parameters


def model_arguments(model: nn.Module, batch: Any) -> tuple[Any, dict[str, Any]]:
    """Return a batch's inputs, and its meta as a keyword if the model asks for that."""
    return batch[0], {"meta": batch[2]} if len(batch) > 2 and _takes_meta(type(model).forward) else {}


def run_model(model: nn.Module, batch: object, device: torch.device, channels_last: bool = False) -> Any:
    """Move a batch's inputs to the device, and return the model's output for them."""
    layout = torch.channels_last if channels_last else torch.contiguous_format

    def move(tensor: Tensor) -> Tensor:
        tensor = tensor.to(device, non_blocking=True)
        return tensor.contiguous(memory_format=layout) if tensor.ndim == 4 else tensor

    inputs, keywords = model_arguments(model, batch)
    return model(map_tensors(move, inputs), **(keywords and map_tensors(move, keywords)))


def fill_cache(dataset: LabelledDataset, rank_indices: Iterable[int], data: EasyDict) -> None:
    """Let a dataset that can cache do so, for all its samples or for this process's own."""
    if data.CACHE != "off" and has_method(dataset, "cache"):
        dataset.cache(list(rank_indices) if data.CACHE == "part" else range(len(dataset)))
