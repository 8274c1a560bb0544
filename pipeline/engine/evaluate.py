"""A dataset through the model and `eval_step`, then `eval` on all the rows."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain

import torch
from torch import Tensor

from pipeline.data.protocol import LabelledDataset
from pipeline.engine.loading import load_batches, run_model
from pipeline.engine.sampler import evaluation_batches
from pipeline.errors import UsageError
from pipeline.progress import progress_bar
from pipeline.run.run import Network, Run
from pipeline.run.task_hooks import overrides
from pipeline.tensors import map_tensors
from pipeline.types import Metrics


@contextmanager
def eval_mode(run: Run) -> Iterator[None]:
    """Put the models in eval mode, without gradients, for a while."""
    was_training = {module: module.training for model in run.models.all() for module in model.modules()}
    for model in run.models.all():
        model.eval()
    try:
        with torch.no_grad(), without_tf32(run.world.device(run.options.cuda)):
            yield
    finally:
        for module, training in was_training.items():
            module.training = training


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Keep a GPU from rounding fp32 products to 10 bits, which would give other metrics than the bundle's."""
    with ExitStack() as undo:
        if device.type == "cuda":
            for backend, name, value in _tf32_switches():
                undo.callback(setattr, backend, name, getattr(backend, name))
                setattr(backend, name, value)
        yield


def _tf32_switches() -> Iterator[tuple[object, str, bool | str]]:
    # torch refuses a mix of its older and newer switches, and its exporter and cudnn.flags() read the older ones.
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    for older, newer in ((cudnn, getattr(cudnn, "conv", None)), (matmul, matmul)):
        try:
            if older.allow_tf32:
                yield older, "allow_tf32", False
        except RuntimeError:  # the user's own code has set the newer ones
            yield newer, "fp32_precision", "ieee"


def compute_losses(run: Run, batch: object, output: object) -> dict[str, Tensor]:
    run.logger.take_losses()  # any that were added outside a step
    run.task.loss(batch, output)
    losses = run.logger.take_losses()
    if not losses:
        raise UsageError(f"{type(run.task).__name__}.loss() must call self.add_loss(name, value)")
    return losses


def rank_batches(run: Run, dataset: LabelledDataset) -> Iterator[tuple[int, object]]:
    """Yield this process's batches of a dataset, each after its size."""
    plans = evaluation_batches(len(dataset), run.pipe.TEST.BATCH_SIZE, run.world)
    with closing(load_batches(dataset, plans, run.pipe, pin=run.task.device.type == "cuda")) as batches:
        for plan, batch in zip(plans, batches, strict=True):
            yield len(plan.indices), run.task.prepare_batch(batch)


def collect_rows(
    run: Run,
    dataset: LabelledDataset,
    network: Network | None = None,
    with_loss: bool = False,
    watch: Callable[[object], None] | None = None,
) -> dict[str, float]:
    """Fill the run's table with every process's rows, in dataset order.

    `network` stands in for the model, and `watch` is shown each batch. Return the seconds spent on `data`, `network`
    and `post-processing`, and the mean `loss`.
    """
    task = run.task
    totals = dict.fromkeys(("data", "network", "post-processing", "loss"), 0.0)
    run.logger.table.clear()
    with eval_mode(run), run.substitute_network(network), progress_bar("evaluate", len(dataset)) as advance:
        lap_start = time.perf_counter()

        def end_lap(stage: str) -> None:
            nonlocal lap_start
            if task.device.type == "cuda":
                torch.cuda.synchronize()
            totals[stage] += time.perf_counter() - lap_start
            lap_start = time.perf_counter()

        for size, batch in rank_batches(run, dataset):
            if watch:
                watch(batch)
            end_lap("data")
            output = network(batch) if network else run_model(task.model, batch, task.device)
            end_lap("network")
            if with_loss:
                totals["loss"] += float(sum(compute_losses(run, batch, output).values())) * size / len(dataset)
            if overrides(task, "eval_step"):
                task.eval_step(batch, output)
            end_lap("post-processing")
            advance(size * run.world.size)
    if run.world.size == 1:
        return totals
    gathered = run.world.gather((map_tensors(Tensor.cpu, list(run.logger.table)), totals))
    run.logger.table.clear()
    for row in chain.from_iterable(rows for rows, _ in gathered):
        run.logger.table.add(row)
    return {name: sum(rank_totals[name] for _, rank_totals in gathered) for name in totals}


def evaluate_rows(run: Run) -> Metrics:
    """Return the metrics of the collected rows, on every process."""

    def run_eval() -> Metrics:
        run.logger.reset_metrics()
        if overrides(run.task, "eval_step"):
            run.logger.table.decoder = run.decoder()
            with eval_mode(run):
                run.task.eval()
        return run.logger.metrics

    return run.world.on_main(run_eval)


def evaluate(run: Run, dataset: LabelledDataset, network: Network | None = None, with_loss: bool = False) -> Metrics:
    """Run the model, or `network`, on a dataset, and return its metrics."""
    totals = collect_rows(run, dataset, network, with_loss)
    return evaluate_rows(run) | ({"loss": totals["loss"]} if with_loss else {})
