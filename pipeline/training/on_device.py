"""TRAIN.ON_DEVICE: batches that are finished on the device, and steps that never wait for it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from pipeline.data.protocol import LabelledDataset, has_method
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides, still_applies
from pipeline.tensors import flatten_tensors, map_tensors
from pipeline.training.ema import Ema
from pipeline.training.step import Stepper

# Eager steps of a shape before it is captured, in which cuDNN and the optimiser allocate what they need.
GRAPH_WARMUP_STEPS = 3


def training_dataset(run: Run, may_hold_images: bool = True) -> tuple[LabelledDataset, Callable]:
    """Return the dataset to load, and the function that finishes each of its batches."""
    dataset, data = run.splits.train, run.pipe.DATA
    if not run.pipe.TRAIN.ON_DEVICE:
        return dataset, lambda batch: batch
    # A subclass that makes its own samples may expect pixels where it would get recorded warps.
    if not (has_method(dataset, "on_device") and still_applies(dataset, "on_device", to="__getitem__")):
        log.info(f"Samples are augmented on the host, since {data.LOADER} has no on_device() for its own samples.")
        return dataset, lambda batch: batch
    max_bytes = data.CACHE_MB * 2**20
    if run.task.device.type == "cuda":
        max_bytes = data.DEVICE_SHARE * torch.cuda.get_device_properties(run.task.device).total_memory
    return dataset.on_device(run.task.device, max_bytes if may_hold_images else 0)


def make_graph_stepper(run: Run, stepper: Stepper, ema: Ema | None) -> "GraphStepper | None":
    """Return the CUDA-graph stepper if TRAIN.ON_DEVICE asks for one, or log why there can't be one and return None."""
    task = run.task
    train = run.pipe.TRAIN
    if not train.ON_DEVICE:
        return None
    is_loss_capturable = task.capturable and still_applies(task, "capturable", to="loss")
    builds_optimizer = overrides(task, "build_optimizer") or overrides(task, "build_scheduler")
    obstacles = {
        f"{type(task).__name__}.loss is not declared `capturable`": not is_loss_capturable,
        "the model is not declared `capturable`": not getattr(task.model, "capturable", False),
        "hooks read each step's losses": run.pipe.HOOKS,
        "gradients are accumulated": train.ACCUMULATE > 1,
        "there are several processes": run.world.size > 1,
        "the task has its own optimiser or scheduler": builds_optimizer,
        "fp16 scales its loss": stepper.scaler.is_enabled(),
        "GRAD_CHECKPOINT or EMA_ON_CPU is on": train.GRAD_CHECKPOINT or (ema and train.EMA_ON_CPU),
    }
    for reason, applies in obstacles.items():
        if applies:
            log.info(f"Steps are eager, not one CUDA graph, since {reason}.")
            return None
    return GraphStepper(stepper, ema)


class GraphStepper:
    """Forward, loss, backward, clipping, update and EMA as one function of tensors. A GPU replays it as a graph."""

    def __init__(self, stepper: Stepper, ema: Ema | None) -> None:
        self.stepper, self.ema, self.device = stepper, ema, stepper.task.device
        self.lr_tensors = [torch.zeros((), device=self.device) for _ in stepper.optimizer.param_groups]
        self.ema_share = torch.zeros((), device=self.device)
        self.loss_names: list[str] = []
        self.steps_by_shapes = Counter[str]()
        self.graphs: dict[str, tuple[torch.cuda.CUDAGraph, object, Tensor]] = {}  # each with its batch and losses
        self.has_noted_short_batch = False

    def step(self, batch: object, size: int, number: int) -> Tensor:
        """Take the step of that number on a batch of that size. Return its losses, on the device."""
        batch = map_tensors(lambda tensor: tensor.to(self.device, non_blocking=True), batch)
        if self.ema:
            self.ema_share.fill_(1 - self.ema.decay_at(number))
        with self.stepper.batch_context(batch, size), self._lr_as_tensors():
            if self.device.type == "cuda":
                if size == self.stepper.train.BATCH_SIZE:
                    return self._replay(batch)
                if not self.has_noted_short_batch:
                    log.info("An epoch's last batch is short, so its step is eager; TRAIN.DROP_LAST leaves it out.")
                    self.has_noted_short_batch = True
            return self._compute(batch)

    def _replay(self, batch: object) -> Tensor:
        shapes = str([tensor.shape for tensor in flatten_tensors(batch)])
        self.steps_by_shapes[shapes] += 1
        if self.steps_by_shapes[shapes] <= GRAPH_WARMUP_STEPS:
            with _side_stream():
                return self._compute(batch)
        if shapes not in self.graphs:
            graph, static_batch = torch.cuda.CUDAGraph(), map_tensors(Tensor.clone, batch)
            # Capturing only records. It is local to this thread, since the loader's pins memory meanwhile.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self.graphs[shapes] = graph, static_batch, self._compute(static_batch)
        graph, static_batch, losses = self.graphs[shapes]
        for static, fresh in zip(flatten_tensors(static_batch), flatten_tensors(batch), strict=True):
            static.copy_(fresh)
        graph.replay()
        return losses.clone()

    def _compute(self, batch: object) -> Tensor:
        losses = self.stepper.objective(batch)
        self.loss_names = list(losses)
        values = torch.stack(list(losses.values()))
        values.sum().backward()
        self.stepper.clip_gradients()
        self.stepper.optimizer.step()
        self.stepper.optimizer.zero_grad()
        if self.ema:
            self.ema.lerp(self.ema_share)
        return values.detach()

    @contextmanager
    def _lr_as_tensors(self) -> Iterator[None]:
        """Hold the learning rates in tensors for a while, since a graph would keep a plain number for good."""
        groups = self.stepper.optimizer.param_groups
        originals = [dict(group) for group in groups]
        for group, lr in zip(groups, self.lr_tensors, strict=True):
            group["lr"] = lr.fill_(group["lr"])
            if "capturable" in group:
                group["capturable"] = self.device.type == "cuda"
        try:
            yield
        finally:
            for group, original in zip(groups, originals, strict=True):
                group.update(original)


@contextmanager
def _side_stream() -> Iterator[None]:
    """Run on another stream, as torch asks of the steps before a capture."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream().wait_stream(stream)
