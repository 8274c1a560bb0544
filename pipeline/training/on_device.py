"""TRAIN.ON_DEVICE: batches that are finished on the device, and steps that never wait for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from pipeline.data.protocol import offers
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides, owner
from pipeline.tensors import map_tensors, tensors_in
from pipeline.training.ema import Ema
from pipeline.training.step import Stepper

if TYPE_CHECKING:
    from pipeline.base import Pipeline

WARM_UP = 3  # eager steps of a shape before it is captured, in which cuDNN and the optimiser allocate what they need


def training_source(run: Run, task: Pipeline, may_hold_images: bool = True) -> tuple[Any, Callable[[Any], Any]]:
    """The dataset to load, and what makes a finished batch of each that it gives."""
    dataset, data = run.splits.train, run.pipe.DATA
    if not run.pipe.TRAIN.ON_DEVICE:
        return dataset, lambda batch: batch
    # A subclass that makes its own samples may expect pixels where it would get recorded warps.
    if not (offers(dataset, "on_device") and issubclass(owner(dataset, "on_device"), owner(dataset, "__getitem__"))):
        log.info(f"Samples are augmented on the host, since {data.LOADER} has no on_device() for its own samples.")
        return dataset, lambda batch: batch
    room = data.CACHE_MB * 2**20
    if task.device.type == "cuda":
        room = data.DEVICE_SHARE * torch.cuda.get_device_properties(task.device).total_memory
    return dataset.on_device(task.device, room if may_hold_images else 0)


def graph_steps(run: Run, task: Pipeline, stepper: Stepper, ema: Ema | None) -> GraphSteps | None:
    """None if steps must be eager, which is then said."""
    train = run.pipe.TRAIN
    obstacles = {
        f"{type(task).__name__}.loss is not declared `capturable`": not (
            task.capturable and issubclass(owner(task, "capturable"), owner(task, "loss"))
        ),
        "the model is not declared `capturable`": not getattr(task.model, "capturable", False),
        "hooks read each step's losses": run.pipe.HOOKS,
        "gradients are accumulated": train.ACCUMULATE > 1,
        "there are several processes": run.world.size > 1,
        "the task has its own optimiser or scheduler": any(
            overrides(task, f"build_{x}") for x in ("optimizer", "scheduler")
        ),
        "fp16 scales its loss": stepper.scaler.is_enabled(),
        "GRAD_CHECKPOINT or EMA_ON_CPU is on": train.GRAD_CHECKPOINT or (ema and train.EMA_ON_CPU),
    }
    if train.ON_DEVICE and (reason := next((text for text, applies in obstacles.items() if applies), None)):
        log.info(f"Steps are eager, not one CUDA graph, since {reason}.")
    return GraphSteps(stepper, ema) if train.ON_DEVICE and not any(obstacles.values()) else None


class GraphSteps:
    """Forward, loss, backward, clipping, update and EMA as one function of tensors. A GPU replays it as a graph."""

    def __init__(self, stepper: Stepper, ema: Ema | None) -> None:
        self.stepper, self.ema, self.device = stepper, ema, stepper.task.device
        self.rates = [torch.zeros((), device=self.device) for _ in self.groups]
        self.ema_share = torch.zeros((), device=self.device)
        self.names: list[str] = []  # of the losses
        self.seen, self.graphs = Counter[str](), dict[str, tuple[Any, Any, Tensor]]()
        self.said_odd = False

    @property
    def groups(self) -> list[dict[str, Any]]:
        return self.stepper.optimizer.param_groups  # which resuming replaces

    def step(self, data: Any, size: int, number: int) -> Tensor:
        """Take the step of that number on a batch of that size. Returns its losses, on the device."""
        data = map_tensors(lambda tensor: tensor.to(self.device, non_blocking=True), data)
        for rate, group in zip(self.rates, self.groups, strict=True):
            rate.fill_(group["lr"])
        if self.ema:
            self.ema_share.fill_(1 - self.ema.decay_at(number))
        with self.stepper.taking(data, size), self._rates_as_tensors():
            if size == self.stepper.train.BATCH_SIZE:
                return self._replay(data) if self.device.type == "cuda" else self._work(data)
            if not self.said_odd and self.device.type == "cuda":
                log.info("An epoch's last batch is short, so its step is eager; TRAIN.DROP_LAST leaves it out.")
            self.said_odd = True
            return self._work(data)

    def _replay(self, data: Any) -> Tensor:
        shapes = str([tensor.shape for tensor in tensors_in(data)])
        self.seen[shapes] += 1
        if self.seen[shapes] <= WARM_UP:
            with _side_stream():
                return self._work(data)
        if shapes not in self.graphs:  # capturing only records
            graph, inputs = torch.cuda.CUDAGraph(), map_tensors(Tensor.clone, data)
            with torch.cuda.graph(
                graph, capture_error_mode="thread_local"
            ):  # the loader's thread pins memory meanwhile
                self.graphs[shapes] = graph, inputs, self._work(inputs)
        graph, inputs, losses = self.graphs[shapes]
        for fixed, fresh in zip(tensors_in(inputs), tensors_in(data), strict=True):
            fixed.copy_(fresh)
        graph.replay()
        return losses.clone()

    def _work(self, data: Any) -> Tensor:
        stepper = self.stepper
        losses = stepper.objective(data)
        self.names, values = list(losses), torch.stack(list(losses.values()))
        values.sum().backward()
        if stepper.train.CLIP_GRAD > 0:
            nn.utils.clip_grad_norm_(stepper.parameters, stepper.train.CLIP_GRAD, foreach=True)
        stepper.optimizer.step()
        stepper.optimizer.zero_grad()
        if self.ema:
            self.ema.move(self.ema_share)
        return values.detach()

    @contextmanager
    def _rates_as_tensors(self) -> Iterator[None]:
        """A graph would keep a plain number for good. Snapshots and the log still see plain numbers."""
        plain = [dict(group) for group in self.groups]
        for group, rate in zip(self.groups, self.rates, strict=True):
            group.update(lr=rate, **{"capturable": self.device.type == "cuda"} if "capturable" in group else {})
        try:
            yield
        finally:
            for group, before in zip(self.groups, plain, strict=True):
                group.update(before)


@contextmanager
def _side_stream() -> Iterator[None]:
    """torch asks for the steps before a capture to run on another stream."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream().wait_stream(stream)
