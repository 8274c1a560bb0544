"""The throughput command: how large the model is, how quickly it loads, runs and trains, and which is the limit."""

import itertools
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from pipeline.data.protocol import LabelledDataset
from pipeline.engine.evaluate import eval_mode
from pipeline.engine.loading import fill_cache, load_batches, run_model
from pipeline.engine.onnx_start import resolve_for_onnx_start
from pipeline.engine.sampler import BatchPlan, StepPlan
from pipeline.engine.seeding import keeping_random_state
from pipeline.engine.weights import ensure_model
from pipeline.log import log, log_table
from pipeline.results.names import THROUGHPUT
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides
from pipeline.training.on_device import GRAPH_WARMUP_STEPS, make_graph_stepper, training_dataset
from pipeline.training.step import Stepper

SECONDS = 2.0  # for each timing
MIN_SPEEDUP = 1.1  # that makes twice the batch worth it
LAUNCH_BOUND_SPEEDUP = 1.5  # if twice the batch is this much quicker, the card was waiting for its work
ADVICE = {
    "loading": "Loading is the limit: raise DATA.NUM_WORKERS, or set DATA.CACHE.",
    "model": "The model is the limit, not loading.",
    "launches": "Launching kernels is the limit: raise the batch size, or set TRAIN.ON_DEVICE.",
    "card": "The card is the limit.",
}


def throughput(run: Run) -> dict[str, Any]:
    """Time loading, inference and training, name the bottleneck, and return what throughput.json holds."""
    task = run.task
    with run.logging(THROUGHPUT):
        resolve_for_onnx_start(run)
        ensure_model(run)
        parameters, flops = count_parameters_and_flops(run)
        samples = len(run.splits.train)
        size = min(run.pipe.TRAIN.BATCH_SIZE, samples)
        fill_cache(run.splits.train, range(samples), run.pipe.DATA)
        dataset, finish = training_dataset(run)

        plans = (_plan_batch(dataset, size, number) for number in itertools.count())
        with closing(load_batches(dataset, plans, run.pipe, pin=task.device.type == "cuda")) as batches:
            data = finish(next(batches))
            rates = {"loading": size * _rate(run, lambda: finish(next(batches)))}
        with eval_mode(run):
            rates["inference"] = size * _rate(run, lambda: run_model(task.model, task.prepare_batch(data), task.device))
        by_size = _time_training(run, dataset, finish, size) if overrides(task, "loss") else {}
        if by_size:
            rates["training"] = by_size[size]
        peak_mb = _peak_memory_mb(task.device)

        limit = "loading" if rates["loading"] < rates.get("training", rates["inference"]) else "model"
        if limit == "model" and task.device.type == "cuda":
            limit = "launches" if by_size.get(2 * size, 0) > LAUNCH_BOUND_SPEEDUP * by_size.get(size, 0) else "card"
        near_fastest = [batch for batch, rate in by_size.items() if rate * MIN_SPEEDUP >= max(by_size.values())]
        proposed = min(near_fastest, default=size)

        rows = [("parameters", f"{parameters:,}"), ("GFLOPs a sample", f"{flops / 1e9:.3g}")]
        rows += [(f"{name}, images a second", f"{rate:.1f}") for name, rate in rates.items()]
        rows += [(f"training at batch {batch}", f"{rate:.1f}") for batch, rate in by_size.items() if batch != size]
        log_table([f"batch {size} on {task.device.type}", ""], [*rows, ("peak memory, MB", peak_mb or "unknown")])
        log.info(f"{ADVICE[limit]}\nThe smallest batch that trains at about full speed is {proposed}.")
        result = {"parameters": parameters, "flops": flops, "images_per_second": rates, "limit": limit}
        result |= {"peak_memory_mb": peak_mb, "proposed_batch_size": proposed}
        run.results.write_json(THROUGHPUT, result)
        run.log_locations(Figures=THROUGHPUT)
    return result


def count_parameters_and_flops(run: Run) -> tuple[int, int]:
    """Return the model's parameters, and its FLOPs for one sample (a multiply and an add count as two)."""
    (data,) = load_batches(run.splits.train, [BatchPlan([0])], run.pipe, workers=False)
    with keeping_random_state():
        flops = count_flops(run, run.task.prepare_batch(data))
    return sum(parameter.numel() for parameter in run.task.model.parameters()), flops


def count_flops(run: Run, batch: Any) -> int:
    with eval_mode(run), torch.enable_grad(), FlopCounterMode(display=False) as counter:
        run_model(run.task.model, batch, run.task.device)
    return counter.get_total_flops()


def _plan_batch(dataset: LabelledDataset, size: int, number: int = 0) -> BatchPlan:
    return BatchPlan([(number * size + offset) % len(dataset) for offset in range(size)], progress=0.0)


def _time_training(
    run: Run, dataset: LabelledDataset, finish: Callable[[Any], Any], first_size: int
) -> dict[int, float]:
    """Return the images a second at that batch size, and at its doubles for as long as they are quicker."""
    models = run.models.all()
    states = [{name: value.clone() for name, value in model.state_dict().items()} for model in models]
    rates: dict[int, float] = {}
    with ExitStack() as cleanup:
        cleanup.callback(run.pipe.TRAIN.update, BATCH_SIZE=run.pipe.TRAIN.BATCH_SIZE)
        stepper = Stepper(run, cleanup)
        graph = make_graph_stepper(run, stepper, None)
        stepper.set_training()
        for group in stepper.optimizer.param_groups:
            group["lr"] = 0.0  # one batch at the full rate, again and again, could diverge

        def train(data: Any, size: int) -> None:
            if graph:
                graph.step(run.task.prepare_batch(data), size, 1)
            else:
                step = StepPlan([BatchPlan([0] * size)], [1.0], size, ends_epoch=False, ends_run=False)
                stepper.update(stepper.backward(step, iter([data])))

        for doublings in range(7 if run.task.device.type == "cuda" else 3):
            size = run.pipe.TRAIN.BATCH_SIZE = first_size * 2**doublings
            (data,) = map(finish, load_batches(dataset, [_plan_batch(dataset, size)], run.pipe, workers=False))
            try:
                rates[size] = size * _rate(run, partial(train, data, size))
            except torch.OutOfMemoryError:
                if not rates:
                    raise
                break
            if rates[size] < MIN_SPEEDUP * rates.get(size // 2, 0) or 2 * size > len(dataset):
                break
    for model, state in zip(models, states, strict=True):
        model.load_state_dict(state)
    return rates


def _rate(run: Run, work: Callable[[], object]) -> float:
    """Return the calls a second, after a warm-up."""
    for _ in range(GRAPH_WARMUP_STEPS + 1 if run.task.device.type == "cuda" else 2):
        work()
    start, calls = time.perf_counter(), 0
    while calls < 3 or time.perf_counter() - start < SECONDS:
        work()
        calls += 1
        if run.task.device.type == "cuda":
            torch.cuda.synchronize()
    return calls / (time.perf_counter() - start)


def _peak_memory_mb(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) // 2**20
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
