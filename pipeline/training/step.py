"""One step: forward, loss and backward for each of its batches, then the update."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from pipeline.engine.evaluate import take_losses
from pipeline.engine.loading import forward
from pipeline.engine.plan import Step
from pipeline.engine.weights import BATCH_NORMS, freeze
from pipeline.errors import RunError, UsageError
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.tensors import map_tensors
from pipeline.training.optimizer import has_bf16, parameter_groups, peak_rate

if TYPE_CHECKING:
    from pipeline.base import Pipeline

BLOCK_TENSORS = 16  # gradient checkpointing recomputes the largest modules with at most this many parameter tensors


def autocast_type(setting: str, device: torch.device) -> torch.dtype | None:
    cuda = device.type == "cuda"
    if setting == "fp16" and not cuda:
        raise UsageError("PIPELINE.TRAIN.AMP: fp16 needs --cuda; on a CPU use bf16 or auto")
    if setting == "bf16" and not has_bf16(device):
        log.warning("this device has no bf16 instructions, so AMP bf16 will be slow; auto would avoid it")
    if setting == "auto":
        setting = "bf16" if has_bf16(device) else "fp16" if cuda else "off"
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(setting)


def require_finite(losses: dict[str, float], step: int) -> None:
    if bad := [f"{name} is {value}" for name, value in losses.items() if not math.isfinite(value)]:
        raise RunError(
            f"the loss is not finite at step {step}: {', '.join(bad)}. "
            "The snapshots so far are whole; try a lower LEARNING_RATE, or CLIP_GRAD."
        )


class Objective(nn.Module):
    """Every trained model and the loss as one module, so that one DistributedDataParallel covers them all."""

    def __init__(self, run: Run, task: Pipeline, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.run, self.task, self.dtype = run, task, dtype
        further = {name: further.model for name, further in run.models.further.items() if further.train}
        self.models = nn.ModuleList([task.model, *further.values()])
        self.named = {"model": task.model, **further}

    def forward(self, data: Any) -> dict[str, Tensor]:
        task = self.task
        with torch.autocast(task.device.type, self.dtype) if self.dtype else nullcontext():
            output = forward(task.model, data, task.device, self.run.pipe.TRAIN.CHANNELS_LAST)
        if self.dtype:  # losses are computed in fp32
            output = map_tensors(lambda t: t.float() if t.dtype == self.dtype else t, output)
        return take_losses(self.run, task, data, output)


class Stepper:
    """Sets the models up for training, until `cleanup` closes."""

    def __init__(self, run: Run, task: Pipeline, cleanup: ExitStack) -> None:
        self.task, self.models, self.train, self.world = task, run.models, run.pipe.TRAIN, run.world
        untrained = task.prepare_model() or ()
        cuda = task.device.type == "cuda"
        if self.train.SYNC_BN and not cuda:
            raise UsageError("PIPELINE.TRAIN.SYNC_BN needs --cuda")
        torch.backends.cudnn.benchmark = self.train.CUDNN_BENCHMARK
        torch.backends.cudnn.deterministic = self.train.CUDNN_DETERMINISTIC
        self.objective = Objective(run, task, autocast_type(self.train.AMP, task.device))
        if self.train.SYNC_BN and self.world.size > 1:
            share_batch_norm(self.objective)
        self.frozen_norms = freeze(self.objective.named, [*self.train.FREEZE, *untrained])
        if self.train.CHANNELS_LAST:
            _lay_out(self.objective, torch.channels_last)
            cleanup.callback(_lay_out, self.objective, torch.contiguous_format)
        for block in _blocks(task.model) if self.train.GRAD_CHECKPOINT else ():
            vars(block)["forward"] = partial(_checkpointed, block, block.forward)
            cleanup.callback(vars(block).pop, "forward")
        self.rate = peak_rate(self.train, self.train.BATCH_SIZE * self.train.ACCUMULATE * self.world.size)
        self.optimizer = run.models.optimizer = task.build_optimizer(
            parameter_groups(self.objective.named_parameters(), self.train, self.rate)
        )
        self.parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        self.scaler = torch.amp.GradScaler(task.device.type, enabled=self.objective.dtype == torch.float16)
        self.parallel: DistributedDataParallel | None = None
        if self.world.size > 1:
            unused = self.train.FIND_UNUSED_PARAMETERS
            self.parallel = DistributedDataParallel(self.objective, find_unused_parameters=unused)

    def set_training(self) -> None:
        self.objective.train()
        for norm in self.frozen_norms:
            norm.eval()

    def taking(self, data: Any, size: int) -> AbstractContextManager[None]:
        """The setting in which a batch of that size is run."""
        if not self.models.input_shape and isinstance(data[0], Tensor):
            self.models.input_shape = list(data[0].shape[1:])
        return _using_running_statistics(self.objective) if size == 1 < self.train.BATCH_SIZE else nullcontext()

    def backward(self, step: Step, batches: Iterator[Any]) -> dict[str, float]:
        """Gather the step's gradients. Returns this process's part of each loss term."""
        terms: list[tuple[str, float, Tensor]] = []
        for number, (plan, share) in enumerate(zip(step.batches, step.shares, strict=True), 1):
            data = self.task.prepare_batch(next(batches))
            with (
                self.parallel.no_sync() if self.parallel and number < len(step.batches) else nullcontext(),
                self.taking(data, len(plan.indices)),
            ):
                losses = self._forward(data)
                first, *others = losses.values()
                # DistributedDataParallel averages over the processes, while the shares already sum to one.
                total, weight = sum(others, first), share * self.world.size
                self.scaler.scale(total if weight == 1 else total * weight).backward()
            terms += [(name, share, value.detach()) for name, value in losses.items()]
        # This is the step's one wait for the GPU.
        values = torch.stack([value.to(self.task.device, non_blocking=True) for _, _, value in terms]).tolist()
        parts: dict[str, float] = {}
        for (name, share, _), value in zip(terms, values, strict=True):
            parts[name] = parts.get(name, 0.0) + share * value
        return parts

    def _forward(self, data: Any) -> dict[str, Tensor]:
        try:
            return (self.parallel or self.objective)(data)
        except RuntimeError as error:
            if "Expected to have finished reduction" not in str(error):
                raise
            raise UsageError(
                "some parameters got no gradient; set PIPELINE.TRAIN.FIND_UNUSED_PARAMETERS true"
            ) from None

    def update(self, losses: dict[str, float]) -> None:
        require_finite(losses, self.models.step + 1)
        if self.train.CLIP_GRAD > 0:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.train.CLIP_GRAD, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        for parameter in self.parameters:
            parameter.grad = None


def share_batch_norm(model: nn.Module) -> None:
    # torch's own converter would drop the activation that timm folds into its BatchNorm layers.
    from timm.layers import convert_sync_batchnorm

    convert_sync_batchnorm(model)


def _lay_out(model: nn.Module, layout: torch.memory_format) -> None:
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=layout)


@contextmanager
def _using_running_statistics(model: nn.Module) -> Iterator[None]:
    """A last batch of one has no statistics of its own. SyncBatchNorm borrows the other processes'."""
    norms = [m for m in model.modules() if isinstance(m, BATCH_NORMS) and not isinstance(m, nn.SyncBatchNorm)]
    training = [norm.eval() for norm in norms if norm.training]
    try:
        yield
    finally:
        for norm in training:
            norm.train()


def _blocks(module: nn.Module) -> list[nn.Module]:
    blocks = []
    for child in module.children():
        count = len(list(child.parameters()))
        splits = count > BLOCK_TENSORS or isinstance(child, nn.ModuleList | nn.ModuleDict)
        blocks += _blocks(child) if splits else [child] if count else []
    return blocks


def _checkpointed(block: nn.Module, call: Any, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return call(*args, **kwargs)
    contexts = lambda: (nullcontext(), _keeping_buffers(block))  # noqa: E731
    return checkpoint(call, *args, use_reentrant=False, context_fn=contexts, **kwargs)


@contextmanager
def _keeping_buffers(block: nn.Module) -> Iterator[None]:
    """Recomputing a batch must not count it twice in BatchNorm's running statistics."""
    kept = [(module, *entry) for module in block.modules() for entry in module.named_buffers(recurse=False)]
    for module, name, buffer in kept:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in kept:
            setattr(module, name, buffer)
