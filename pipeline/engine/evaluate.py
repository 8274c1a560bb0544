"""A dataset through the model and `eval_step`, then `eval` on all the rows."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pipeline.engine.loading import forward, load
from pipeline.engine.plan import evaluation_batches
from pipeline.errors import UsageError
from pipeline.log import progress_bar
from pipeline.run.run import Network, Run
from pipeline.run.task_hooks import overrides
from pipeline.tasks.user_decoder import decoder_of
from pipeline.tensors import map_tensors

if TYPE_CHECKING:
    from pipeline.base import Pipeline


@contextmanager
def evaluating(run: Run) -> Iterator[None]:
    """Eval mode and no gradients, for a while."""
    modes = {module: module.training for model in run.models.all() for module in model.modules()}
    for model in run.models.all():
        model.eval()
    try:
        with torch.no_grad(), without_tf32(run.world.device(run.options.cuda)):
            yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """A GPU otherwise rounds fp32 products to 10 bits, and its figures would not be the bundle's."""
    with ExitStack() as undo:
        for holder, name, value in _tf32_switches() if device.type == "cuda" else ():
            undo.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, value)
        yield


def _tf32_switches() -> Iterator[tuple[Any, str, Any]]:
    """torch refuses a mix of its older and newer switches, and its exporter and cudnn.flags() read the older ones."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    for holder, newer in ((cudnn, getattr(cudnn, "conv", None)), (matmul, matmul)):
        try:
            if holder.allow_tf32:
                yield holder, "allow_tf32", False
        except RuntimeError:  # the user's own code has set the newer ones
            yield newer, "fp32_precision", "ieee"


def take_losses(run: Run, task: Pipeline, data: Any, output: Any) -> dict[str, Tensor]:
    run.logger.take_losses()  # any that were added outside a step
    task.loss(data, output)
    losses = run.logger.take_losses()
    if not losses:
        raise UsageError(f"{type(task).__name__}.loss() must call self.add_loss(name, value)")
    return losses


def own_batches(run: Run, task: Pipeline, dataset: Any) -> Iterator[tuple[int, Any]]:
    """This process's batches of a dataset, each with its size."""
    plans = evaluation_batches(len(dataset), run.pipe.TEST.BATCH_SIZE, run.world)
    with closing(load(dataset, plans, run.pipe, pin=task.device.type == "cuda")) as batches:
        yield from zip((len(plan.indices) for plan in plans), map(task.prepare_batch, batches), strict=True)


def collect(
    run: Run,
    task: Pipeline,
    dataset: Any,
    network: Network | None = None,
    with_loss: bool = False,
    watch: Callable[[Any], None] | None = None,
) -> Counter[str]:
    """Fill the run's table with every process's rows, in dataset order. Returns seconds spent, and the loss."""
    totals: Any = Counter()
    run.logger.table.clear()
    with evaluating(run), run.substitute_network(network), progress_bar("evaluate", len(dataset)) as advance:
        mark = time.perf_counter()

        def clock(part: str) -> None:
            nonlocal mark
            if task.device.type == "cuda":
                torch.cuda.synchronize()
            totals[part], mark = totals[part] + time.perf_counter() - mark, time.perf_counter()

        for size, data in own_batches(run, task, dataset):
            if watch:
                watch(data)
            clock("data")
            output = network(data) if network else forward(task.model, data, task.device)
            clock("network")
            if with_loss:
                totals["loss"] += float(sum(take_losses(run, task, data, output).values())) * size / len(dataset)
            if overrides(task, "eval_step"):
                task.eval_step(data, output)
            clock("post-processing")
            advance(size * run.world.size)
    if run.world.size > 1:
        parts = run.world.gather((map_tensors(Tensor.cpu, list(run.logger.table)), totals))
        run.logger.table.clear()
        for row in (row for rows, _ in parts for row in rows):
            run.logger.table.add(row)
        totals = Counter({name: sum(part[name] for _, part in parts) for _, part in parts for name in part})
    return totals


def measure(run: Run, task: Pipeline) -> dict[str, float]:
    """The metrics of the collected rows, on every process."""

    def run_eval() -> dict[str, float]:
        run.logger.reset_metrics()
        if overrides(task, "eval_step"):
            run.logger.table.decoder = decoder_of(task)
            with evaluating(run):
                task.eval()
        return run.logger.metrics

    return run.world.on_main(run_eval)


def evaluate(
    run: Run, task: Pipeline, dataset: Any, network: Network | None = None, with_loss: bool = False
) -> dict[str, float]:
    totals = collect(run, task, dataset, network, with_loss)
    return measure(run, task) | ({"loss": totals["loss"]} if with_loss else {})
