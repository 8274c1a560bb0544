"""One step: forward, loss and backward for each of its batches, then the update."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from pipeline.engine.evaluate import compute_losses
from pipeline.engine.loading import run_model
from pipeline.engine.sampler import StepPlan
from pipeline.engine.weights import BATCH_NORMS, freeze
from pipeline.errors import RunError, UsageError
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.tensors import map_tensors
from pipeline.training.optimizer import has_bf16, parameter_groups, parameters_in
from pipeline.types import Metrics

MAX_BLOCK_TENSORS = 16  # the largest modules with at most this many parameter tensors are recomputed


def autocast_dtype(amp: str, device: torch.device) -> torch.dtype | None:
    is_cuda = device.type == "cuda"
    if amp == "fp16" and not is_cuda:
        raise UsageError("PIPELINE.TRAIN.AMP: fp16 needs --cuda; on a CPU use bf16 or auto")
    if amp == "bf16" and not has_bf16(device):
        log.warning("this device has no bf16 instructions, so AMP bf16 will be slow; auto would avoid it")
    if amp == "auto":
        amp = "bf16" if has_bf16(device) else "fp16" if is_cuda else "off"
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(amp)


def require_finite(losses: Metrics, step: int) -> None:
    if bad := [f"{name} is {value}" for name, value in losses.items() if not math.isfinite(value)]:
        raise RunError(
            f"the loss is not finite at step {step}: {', '.join(bad)}. "
            "The snapshots so far are whole; try a lower LEARNING_RATE, or CLIP_GRAD."
        )


class Objective(nn.Module):
    """Every trained model and the loss as one module, so that one DistributedDataParallel covers them all."""

    def __init__(self, run: Run, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.run, self.task, self.dtype = run, run.task, dtype
        extras = {name: extra.model for name, extra in run.models.extra.items() if extra.train}
        self.models_by_name = {"model": run.task.model, **extras}
        self.models = nn.ModuleList(self.models_by_name.values())

    def forward(self, batch: object) -> dict[str, Tensor]:
        task = self.task
        with torch.autocast(task.device.type, self.dtype) if self.dtype else nullcontext():
            output = run_model(task.model, batch, task.device, self.run.pipe.TRAIN.CHANNELS_LAST)
        if self.dtype:  # losses are computed in fp32
            output = map_tensors(lambda tensor: tensor.float() if tensor.dtype == self.dtype else tensor, output)
        return compute_losses(self.run, batch, output)


class Stepper:
    """Takes eager steps. The models are set up for training until `cleanup` closes."""

    def __init__(self, run: Run, cleanup: ExitStack) -> None:
        task = run.task
        self.task, self.models, self.world = task, run.models, run.world
        self.train = train = run.pipe.TRAIN
        frozen_by_task = task.prepare_model() or ()
        if train.SYNC_BN and task.device.type != "cuda":
            raise UsageError("PIPELINE.TRAIN.SYNC_BN needs --cuda")
        torch.backends.cudnn.benchmark = train.CUDNN_BENCHMARK
        torch.backends.cudnn.deterministic = train.CUDNN_DETERMINISTIC

        self.objective = Objective(run, autocast_dtype(train.AMP, task.device))
        if train.SYNC_BN and self.world.size > 1:
            sync_batch_norms(self.objective)
        self.frozen_norms = freeze(self.objective.models_by_name, [*train.FREEZE, *frozen_by_task])
        if train.CHANNELS_LAST:
            _set_memory_format(self.objective, torch.channels_last)
            cleanup.callback(_set_memory_format, self.objective, torch.contiguous_format)
        if train.GRAD_CHECKPOINT:
            cleanup.enter_context(gradient_checkpointing(task.model))

        groups = parameter_groups(self.objective, train, train.BATCH_SIZE * train.ACCUMULATE * self.world.size)
        self.optimizer = run.models.optimizer = task.build_optimizer(groups)
        self.parameters = parameters_in(self.optimizer.param_groups)
        self.scaler = torch.amp.GradScaler(task.device.type, enabled=self.objective.dtype == torch.float16)
        self.ddp: DistributedDataParallel | None = None
        if self.world.size > 1:
            self.ddp = DistributedDataParallel(self.objective, find_unused_parameters=train.FIND_UNUSED_PARAMETERS)

    def set_training(self) -> None:
        self.objective.train()
        for norm in self.frozen_norms:
            norm.eval()

    def batch_context(self, batch: Any, size: int) -> AbstractContextManager[None]:
        """Note the inputs' shape, and return the context in which to run a batch of that size."""
        if not self.models.input_shape and isinstance(batch[0], Tensor):
            self.models.input_shape = list(batch[0].shape[1:])
        return _using_running_statistics(self.objective) if size == 1 < self.train.BATCH_SIZE else nullcontext()

    def backward(self, step: StepPlan, batches: Iterator[object]) -> Metrics:
        """Accumulate the step's gradients. Return this process's part of each loss term."""
        terms: list[tuple[str, float, Tensor]] = []
        for number, (plan, share) in enumerate(zip(step.batches, step.shares, strict=True), 1):
            batch = self.task.prepare_batch(next(batches))
            with (
                self.ddp.no_sync() if self.ddp and number < len(step.batches) else nullcontext(),
                self.batch_context(batch, len(plan.indices)),
            ):
                losses = self._forward(batch)
                first, *others = losses.values()
                total = sum(others, first)
                weight = share * self.world.size  # DDP averages over the processes, but the shares already sum to one
                self.scaler.scale(total if weight == 1 else total * weight).backward()
            terms += [(name, share, value.detach()) for name, value in losses.items()]
        # This is the step's one wait for the GPU.
        values = torch.stack([value.to(self.task.device, non_blocking=True) for _, _, value in terms]).tolist()
        parts: Metrics = {}
        for (name, share, _), value in zip(terms, values, strict=True):
            parts[name] = parts.get(name, 0.0) + share * value
        return parts

    def _forward(self, batch: object) -> dict[str, Tensor]:
        try:
            return (self.ddp or self.objective)(batch)
        except RuntimeError as error:
            if "Expected to have finished reduction" not in str(error):
                raise
            message = "some parameters got no gradient; set PIPELINE.TRAIN.FIND_UNUSED_PARAMETERS true"
            raise UsageError(message) from None

    def clip_gradients(self) -> None:
        if self.train.CLIP_GRAD > 0:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.train.CLIP_GRAD, foreach=True)

    def update(self, losses: Metrics) -> None:
        """Apply the accumulated gradients, unless a loss is not finite."""
        require_finite(losses, self.models.step + 1)
        self.clip_gradients()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        for parameter in self.parameters:
            parameter.grad = None


def sync_batch_norms(model: nn.Module) -> None:
    # torch's own converter would drop the activation that timm folds into its BatchNorm layers.
    from timm.layers import convert_sync_batchnorm

    convert_sync_batchnorm(model)


def _set_memory_format(model: nn.Module, memory_format: torch.memory_format) -> None:
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=memory_format)


@contextmanager
def _using_running_statistics(model: nn.Module) -> Iterator[None]:
    """Put BatchNorm in eval mode, for a batch of one. SyncBatchNorm has the other processes' samples, and stays."""
    norms = [m for m in model.modules() if isinstance(m, BATCH_NORMS) and not isinstance(m, nn.SyncBatchNorm)]
    switched = [norm.eval() for norm in norms if norm.training]
    try:
        yield
    finally:
        for norm in switched:
            norm.train()


@contextmanager
def gradient_checkpointing(model: nn.Module) -> Iterator[None]:
    """Recompute the model's activations in the backward pass, to save memory."""
    blocks = dict.fromkeys(_find_blocks(model))  # one that is shared counts once
    for block in blocks:
        block.forward = partial(_checkpointed_forward, block, block.forward)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward


def _find_blocks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        tensors = len(list(child.parameters()))
        if tensors > MAX_BLOCK_TENSORS or isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _find_blocks(child)
        elif tensors:
            yield child


def _checkpointed_forward(block: nn.Module, forward: Callable, *args: object, **kwargs: Any) -> object:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(
        forward, *args, use_reentrant=False, context_fn=lambda: (nullcontext(), _keeping_buffers(block)), **kwargs
    )


@contextmanager
def _keeping_buffers(block: nn.Module) -> Iterator[None]:
    """Work on copies of the buffers, so that a recomputed batch doesn't count twice in BatchNorm's statistics."""
    originals = [(module, *entry) for module in block.modules() for entry in module.named_buffers(recurse=False)]
    for module, name, buffer in originals:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in originals:
            setattr(module, name, buffer)
