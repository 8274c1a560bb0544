"""--mode throughput: how large the model is, how quickly it loads, runs and trains, and which is the limit."""

import itertools
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from .._engine.evaluate import evaluating
from .._engine.loading import fill_cache, forward, load
from .._engine.plan import BatchPlan, Step
from .._engine.seeding import keeping_random_state
from .._engine.step import Stepper
from .._engine.weights import build
from .._log import log, log_table
from .._results import THROUGHPUT
from .._run import Run
from .._task import Trained, overrides

SECONDS = 2.0


def model_size(run: Run, task: Trained) -> tuple[int, int]:
    """Parameters, and FLOPs for one sample (a multiply and an add count as two)."""
    (data,) = load(run.splits.train, [BatchPlan([0])], run.pipe, workers=False)
    with keeping_random_state(), evaluating(run), torch.enable_grad(), FlopCounterMode(display=False) as counter:
        forward(task.model, task.prepare_batch(data), task.device)
    return sum(parameter.numel() for parameter in task.model.parameters()), counter.get_total_flops()


def throughput(run: Run, task: Trained) -> dict[str, Any]:
    with run.logging(THROUGHPUT):
        run.settle(task, run.stored)
        build(run, task)
        pipe, dataset = run.pipe, run.splits.train
        parameters, flops = model_size(run, task)
        size = min(pipe.TRAIN.BATCH_SIZE, len(dataset))
        plans = (
            BatchPlan([(n * size + k) % len(dataset) for k in range(size)], progress=0.0) for n in itertools.count()
        )
        fill_cache(dataset, range(len(dataset)), pipe.DATA)
        with closing(load(dataset, plans, pipe, pin=task.device.type == "cuda")) as batches:
            data = next(batches)
            rates = {"loading": size * _rate(task, lambda: next(batches))}
        with evaluating(run):
            rates["inference"] = size * _rate(task, lambda: forward(task.model, task.prepare_batch(data), task.device))
        if overrides(task, "loss"):
            rates["training"] = size * _training_rate(run, task, data, size)
        limit = "loading" if rates["loading"] < rates.get("training", rates["inference"]) else "model"
        result = {"parameters": parameters, "flops": flops, "images_per_second": rates, "limit": limit}
        result["peak_memory_mb"] = peak = _peak_mb(task.device)
        rows = [("parameters", f"{parameters:,}"), ("GFLOPs a sample", f"{flops / 1e9:.3g}")]
        rows += [(f"{name}, images a second", f"{rate:.1f}") for name, rate in rates.items()]
        log_table([f"batch {size} on {task.device.type}", ""], [*rows, ("peak memory, MB", peak or "unknown")])
        advice = "Loading is the limit: raise DATA.NUM_WORKERS, or set DATA.CACHE."
        log.info(advice if limit == "loading" else "The model is the limit, not loading.")
        run.results.write_json(THROUGHPUT, result)
    return result


def _training_rate(run: Run, task: Trained, data: Any, size: int) -> float:
    models = run.models.all()
    before = [{name: value.clone() for name, value in model.state_dict().items()} for model in models]
    with ExitStack() as cleanup:
        stepper, step = Stepper(run, task, cleanup), Step([BatchPlan([0] * size)], [1.0], size, False, False)
        stepper.set_training()
        for group in stepper.optimizer.param_groups:
            group["lr"] = 0.0  # one batch at the full rate, again and again, could diverge
        rate = _rate(task, lambda: stepper.update(stepper.backward(step, iter([data]))))
    for model, state in zip(models, before, strict=True):
        model.load_state_dict(state)
    return rate


def _rate(task: Trained, work: Callable[[], Any]) -> float:
    """Calls a second, once warm."""
    for _ in range(2):
        work()
    start, calls = time.perf_counter(), 0
    while calls < 3 or time.perf_counter() - start < SECONDS:
        work()
        calls += 1
        if task.device.type == "cuda":
            torch.cuda.synchronize()
    return calls / (time.perf_counter() - start)


def _peak_mb(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) // 2**20
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
