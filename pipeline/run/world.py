"""The processes of a run, and their collective calls. On one process nothing here touches torch.distributed."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar, cast

from pipeline.errors import RunError, UsageError

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup, Store

T = TypeVar("T")
# Rank 0 may spend long on a metric or a deployment while the others wait. A dead rank is noticed at once anyway.
GLOO_TIMEOUT = timedelta(hours=6)


@dataclass
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    group: ProcessGroup | None = None  # always gloo, so that exchanging a Python value never waits for a GPU

    def device(self, cuda: bool) -> torch.device:
        """Return this process's device. A GPU is also made the current one."""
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
        """Return every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            import torch.distributed as dist

            dist.all_gather_object(values, value, group=self.group)
        return values

    def on_main(self, work: Callable[[], T]) -> T:
        """Do the work on rank 0 while the others wait, and give them all its result."""
        result = [work() if self.rank == 0 else None]
        if self.size > 1:
            import torch.distributed as dist

            dist.broadcast_object_list(result, 0, group=self.group)
        return cast(T, result[0])

    def broadcast(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite the tensors with rank 0's."""
        if self.size > 1:
            import torch.distributed as dist

            for tensor in tensors:
                dist.broadcast(tensor, 0)


@contextmanager
def join_process_group(cuda: bool, store_file: str | None) -> Iterator[World]:
    """Join the processes that torchrun or --nproc started. When one fails, all end with its error."""
    import torch.distributed as dist

    rank, size, local_rank = (int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    world = World(rank, size, local_rank)
    world.device(cuda)
    store = dist.FileStore(store_file, world.size) if store_file else next(dist.rendezvous("env://"))[0]
    store = dist.PrefixStore(f"edgepipe/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    uses_nccl = cuda and dist.is_nccl_available()  # Windows has none
    backend, timeout = ("nccl", None) if uses_nccl else ("gloo", GLOO_TIMEOUT)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
    world.group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=GLOO_TIMEOUT))
    try:
        yield world
    except BaseException as error:
        cause = _earlier_failure(store, world.rank, error) if isinstance(error, Exception) else None
        _destroy_gloo_group(world)
        if not uses_nccl:  # closing the connections is what wakes the others; NCCL would wait for them instead
            dist.destroy_process_group()
        if cause:
            raise cause from None
        raise
    _destroy_gloo_group(world)
    dist.destroy_process_group()


def _destroy_gloo_group(world: World) -> None:
    """Destroy the world's group, and wait for its threads to end.

    A gloo thread needs the GIL to free the tensors of its last call. If Python is exiting by then, the process aborts.
    torch 2.6 keeps the GIL while it frees a group, which would deadlock with that thread, but releases it while it
    frees a backend. So the backend's must be the last reference to go.
    """
    import torch

    assert world.group
    backend = world.group._get_backend(torch.device("cpu"))  # noqa: SLF001
    torch.distributed.destroy_process_group(world.group)
    world.group = None
    del backend


def _earlier_failure(store: Store, rank: int, error: Exception) -> Exception | None:
    """Publish this rank's failure. Return another rank's if that came first, since this one is then only its echo."""
    failure = json.dumps([isinstance(error, UsageError), f"rank {rank} failed: {type(error).__name__}: {error}"])
    try:
        first_failure = store.compare_set("failure", "", failure).decode()
    except RuntimeError:  # the store went down with the failed rank
        return None
    if first_failure == failure:
        return None
    is_usage_error, message = json.loads(first_failure)
    return UsageError(message) if is_usage_error else RunError(message)
