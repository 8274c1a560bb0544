"""Parameter groups, the optimiser and the learning rate."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from pipeline.engine.plan import Position
from pipeline.errors import UsageError
from pipeline.training.muon import Muon


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if hasattr(torch.cpu, "get_capabilities"):
        return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_tile")))
    return any(getattr(torch.cpu, f"_is_{name}_supported")() for name in ("avx512_bf16", "amx_tile"))  # older torch


def peak_rate(train: Any, total_batch: int) -> float:
    return train.LEARNING_RATE * (total_batch / train.LR_REFERENCE_BATCH if train.LR_REFERENCE_BATCH > 0 else 1)


def parameter_groups(named: Iterable[tuple[str, nn.Parameter]], train: Any, rate: float) -> list[dict[str, Any]]:
    kinds: dict[str, list[nn.Parameter]] = {"weight": [], "norm": [], "bias": []}
    for name, parameter in named:
        if parameter.requires_grad:
            is_bias = "bias" in name.rpartition(".")[2]
            kinds["bias" if is_bias else "norm" if parameter.ndim <= 1 else "weight"].append(parameter)
    if not any(kinds.values()):
        raise UsageError("nothing is left to train: the model has no parameters, or all are frozen")
    decays = {"weight": True, "norm": train.NORM_DECAY, "bias": train.BIAS_DECAY}
    return [
        {
            "params": parameters,
            "lr": rate * (2 if kind == "bias" and train.DOUBLE_BIAS else 1),
            "weight_decay": train.WEIGHT_DECAY if decays[kind] else 0.0,
        }
        for kind, parameters in kinds.items()
        if parameters
    ]


def make_optimizer(groups: list[dict[str, Any]], train: Any) -> torch.optim.Optimizer:
    # Fused optimisers are quicker, and under fp16 they skip a bad step without waiting for the GPU.
    fused = all(p.is_floating_point() for group in groups for p in group["params"])
    if train.OPTIMIZER == "sgd":
        sgd = torch.optim.SGD(groups, momentum=train.MOMENTUM, fused=fused)
        # Fused SGD leaves its momentum uninitialised if the scaler skips the first step, or a gradient comes later.
        for parameter in (p for group in groups for p in group["params"] if train.MOMENTUM):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    if train.OPTIMIZER == "muon":
        bf16 = train.AMP in ("auto", "bf16") and has_bf16(groups[0]["params"][0].device)
        return Muon(groups, (train.BETAS[0], train.BETAS[1]), bf16)
    kind = torch.optim.AdamW if train.OPTIMIZER == "adamw" else torch.optim.Adam
    return kind(groups, betas=(train.BETAS[0], train.BETAS[1]), fused=fused)


def load_optimizer(optimizer: torch.optim.Optimizer, state: dict[str, Any], keep_settings: bool) -> None:
    """Restore the moments. With `keep_settings`, rates and decays stay as today's config has them."""
    current = optimizer.state_dict()["param_groups"]
    if [len(group["params"]) for group in current] != [len(group["params"]) for group in state["param_groups"]]:
        raise UsageError("other parameters are trained now than in the snapshot; set TRAIN.RESUME_OPTIMIZER false")
    optimizer.load_state_dict(state | {"param_groups": current} if keep_settings else state)
    # Fused kernels walk memory in order, so each moment must be laid out as its parameter is today.
    for parameter, moments in optimizer.state.items():
        for name, moment in moments.items():
            if isinstance(moment, torch.Tensor) and moment.ndim == 4 and moment.shape == parameter.shape:
                moments[name] = torch.empty_like(parameter, dtype=moment.dtype).copy_(moment)


def regrouped(optimizer: torch.optim.Optimizer, state: dict[str, Any], parameters: list[Any]) -> dict[str, Any]:
    """Another program's state in our groups, if it lists the same parameters in the model's order."""
    numbers = [number for group in state["param_groups"] for number in group["params"]]
    moments = {
        parameter: state["state"].get(number, {}) for parameter, number in zip(parameters, numbers, strict=False)
    }
    shapes = (
        (p.shape, value.shape) for p, own in moments.items() for value in own.values() if getattr(value, "ndim", 0)
    )
    if len(numbers) != len(parameters) or any(ours != theirs for ours, theirs in shapes):
        return state
    ordered = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return optimizer.state_dict() | {"state": {n: moments[p] for n, p in enumerate(ordered) if moments[p]}}


def rate_factor(train: Any, at: Position, total_steps: int, plateaus: int) -> float:
    """The share of the peak rate for the step about to be taken."""
    floor = min(train.MIN_LR / train.LEARNING_RATE, 1.0) if train.LEARNING_RATE else 0.0
    if train.LR_SCHEDULE in ("cosine", "linear"):
        done = min(max(at.step - train.WARMUP_STEPS, 0) / max(total_steps - train.WARMUP_STEPS, 1), 1.0)
        left = (1 + math.cos(math.pi * done)) / 2 if train.LR_SCHEDULE == "cosine" else 1 - done
        factor = floor + (1 - floor) * left
    else:
        clock = at.step if train.MAX_STEPS > 0 else at.epoch
        decays = {
            "step": at.epoch // train.LR_DECAY_EPOCH if train.LR_DECAY_EPOCH > 0 else 0,
            "multistep": sum(clock >= milestone for milestone in train.LR_MILESTONES),
            "plateau": plateaus,
        }[train.LR_SCHEDULE]
        factor = max(train.LR_DECAY_GAMMA**decays, floor)
    warm = min((at.step + 1) / max(train.WARMUP_STEPS, 1), 1.0)
    return factor * warm + (1 - warm) * (train.WARMUP_START_LR / train.LEARNING_RATE if train.LEARNING_RATE else 0.0)


def stalled_at_floor(train: Any, plateaus: int) -> bool:
    """Whether the last plateau came when the rate could fall no further."""
    rate_then = train.LEARNING_RATE * train.LR_DECAY_GAMMA ** max(plateaus - 1, 0)
    return train.LR_SCHEDULE == "plateau" and plateaus > 0 and rate_then <= train.MIN_LR * (1 + 1e-9)
