"""A dataset through the model and `eval_step`, then `eval` on all the rows."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._log import progress_bar
from .loading import forward, load
from .plan import evaluation_jobs
from .step import take_losses

if TYPE_CHECKING:
    from .._base import Pipeline

Network = Callable[[Any], Any]  # from a batch to the model's output


@contextmanager
def evaluating(task: Pipeline) -> Iterator[None]:
    """Eval mode and no gradients, for a while."""
    models = [task.model, *(further.model for further in task._further.values())]
    modes = {module: module.training for model in models for module in model.modules()}
    for model in models:
        model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def own_batches(task: Pipeline, dataset: Any) -> Iterator[tuple[int, Any]]:
    """This process's batches of a dataset, each with its size."""
    jobs = evaluation_jobs(len(dataset), task.pipe_cfg.TEST.BATCH_SIZE, task._world)
    with closing(load(dataset, jobs, task.pipe_cfg, pin=task.device.type == "cuda")) as batches:
        yield from zip((len(job.indices) for job in jobs), batches, strict=True)


def collect(
    task: Pipeline,
    dataset: Any,
    network: Network | None = None,
    with_loss: bool = False,
    watch: Callable[[Any], None] | None = None,
) -> Counter[str]:
    """Fill `eval_table()` with every process's rows, in dataset order. Returns seconds spent, and the loss."""
    totals: Any = Counter()
    task._table.clear()
    with evaluating(task), progress_bar("evaluate", len(dataset)) as advance:
        mark = time.perf_counter()

        def clock(part: str) -> None:
            nonlocal mark
            if task.device.type == "cuda":
                torch.cuda.synchronize()
            totals[part], mark = totals[part] + time.perf_counter() - mark, time.perf_counter()

        for size, data in own_batches(task, dataset):
            if watch:
                watch(data)
            clock("data")
            output = network(data) if network else forward(task.model, data, task.device)
            clock("network")
            if with_loss:
                totals["loss"] += float(sum(take_losses(task, data, output).values())) * size / len(dataset)
            if task._writes("eval_step"):
                task.eval_step(data, output)
            clock("post-processing")
            advance(size * task._world.size)
    if task._world.size > 1:
        parts = task._world.gather((tree_map_only(Tensor, Tensor.cpu, list(task._table)), totals))
        task._table.clear()
        for row in (row for rows, _ in parts for row in rows):
            task._table.add(row)
        totals = Counter({name: sum(part[name] for _, part in parts) for _, part in parts for name in part})
    return totals


def measure(task: Pipeline) -> dict[str, float]:
    """The metrics of the collected rows, on every process."""

    def run_eval() -> dict[str, float]:
        task._metrics = {}
        if task._writes("eval_step"):
            with evaluating(task):
                task.eval()
        return task._metrics

    return task._world.on_main(run_eval)


def evaluate(task: Pipeline, dataset: Any, network: Network | None = None, with_loss: bool = False) -> dict[str, float]:
    totals = collect(task, dataset, network, with_loss)
    return measure(task) | ({"loss": totals["loss"]} if with_loss else {})
