"""The processes of a run, and how they agree. On one process nothing here touches torch.distributed."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from pipeline.errors import RunError, UsageError

if TYPE_CHECKING:
    import torch

T = TypeVar("T")
# Rank 0 may spend long on a metric or a deployment while the others wait. A dead rank is noticed at once anyway.
PATIENCE = timedelta(hours=6)


@dataclass
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    group: Any = None  # always gloo, so that agreeing on a Python value never waits for a GPU

    def device(self, cuda: bool) -> torch.device:
        import torch

        if not cuda:
            return torch.device("cpu")
        if not torch.cuda.is_available():
            raise UsageError("--cuda was given, but PyTorch sees no GPU; leave it out to use the CPU")
        if self.local_rank >= torch.cuda.device_count():
            raise UsageError(f"there are more processes than GPUs ({torch.cuda.device_count()})")
        torch.cuda.set_device(self.local_rank)
        return torch.device("cuda", self.local_rank)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        import torch.distributed as dist

        values = [value] * self.size
        dist.all_gather_object(values, value, group=self.group)
        return values

    def on_main(self, work: Callable[[], T]) -> T:
        """Do the work on rank 0 while the others wait, and give them all its result."""
        result: list[Any] = [work() if self.rank == 0 else None]
        if self.size > 1:
            import torch.distributed as dist

            dist.broadcast_object_list(result, 0, group=self.group)
        return result[0]

    def copy_from_main(self, tensors: Iterable[torch.Tensor]) -> None:
        if self.size > 1:
            import torch.distributed as dist

            for tensor in tensors:
                dist.broadcast(tensor, 0)


@contextmanager
def joined(cuda: bool, store_file: str | None) -> Iterator[World]:
    """Join the processes that torchrun or --nproc started. When one fails, all end with its error."""
    import torch.distributed as dist

    world = World(*(int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    world.device(cuda)
    store = dist.FileStore(store_file, world.size) if store_file else next(dist.rendezvous("env://"))[0]
    store = dist.PrefixStore(f"edgepipe/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    nccl = cuda and dist.is_nccl_available()  # Windows has none
    backend, timeout = ("nccl", None) if nccl else ("gloo", PATIENCE)
    dist.init_process_group(backend, store=store, rank=world.rank, world_size=world.size, timeout=timeout)
    world.group = dist.new_group(backend="gloo", timeout=PATIENCE)
    try:
        yield world
    except BaseException as error:
        first = _first_failure(store, world.rank, error) if isinstance(error, Exception) else None
        if not nccl:  # closing the connections is what wakes the others; NCCL would wait for them instead
            dist.destroy_process_group()
        if first:
            raise first from None
        raise
    dist.destroy_process_group()


def _first_failure(store: Any, rank: int, error: Exception) -> Exception | None:
    """Note this rank's failure. Returns another rank's if that came first, since this one is then only its echo."""
    own = json.dumps([isinstance(error, UsageError), f"rank {rank} failed: {type(error).__name__}: {error}"])
    try:
        first = store.compare_set("failure", "", own).decode()
    except RuntimeError:  # the store went down with the failed rank
        return None
    is_usage, message = json.loads(first)
    return None if first == own else (UsageError if is_usage else RunError)(message)
