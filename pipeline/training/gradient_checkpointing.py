"""TRAIN.GRAD_CHECKPOINT: recomputing a model's activations in the backward pass, to save memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

MAX_BLOCK_TENSORS = 16  # the largest modules with at most this many parameter tensors are recomputed


@contextmanager
def gradient_checkpointing(model: nn.Module) -> Iterator[None]:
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
