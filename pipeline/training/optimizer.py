"""Parameter groups, the optimiser and the learning rate's schedule."""

import math
from typing import Any

import torch
from easydict import EasyDict
from torch import nn
from torch.optim.optimizer import Optimizer, StateDict

from pipeline.engine.sampler import Position
from pipeline.errors import UsageError
from pipeline.training.muon import Muon


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if hasattr(torch.cpu, "get_capabilities"):
        return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_tile")))
    return any(getattr(torch.cpu, f"_is_{name}_supported")() for name in ("avx512_bf16", "amx_tile"))  # older torch


def parameter_groups(model: nn.Module, train: EasyDict, total_batch: int) -> list[dict[str, Any]]:
    """Group the trained parameters into weights, norms and biases, each with its peak learning rate and its decay."""
    by_role: dict[str, list[nn.Parameter]] = {"weight": [], "norm": [], "bias": []}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            is_bias = "bias" in name.rpartition(".")[2]
            by_role["bias" if is_bias else "norm" if parameter.ndim <= 1 else "weight"].append(parameter)
    if not any(by_role.values()):
        raise UsageError("nothing is left to train: the model has no parameters, or all are frozen")
    lr = train.LEARNING_RATE * (total_batch / train.LR_REFERENCE_BATCH if train.LR_REFERENCE_BATCH > 0 else 1)
    is_decayed = {"weight": True, "norm": train.NORM_DECAY, "bias": train.BIAS_DECAY}
    return [
        {
            "params": parameters,
            "lr": lr * (2 if role == "bias" and train.DOUBLE_BIAS else 1),
            "weight_decay": train.WEIGHT_DECAY if is_decayed[role] else 0.0,
        }
        for role, parameters in by_role.items()
        if parameters
    ]


def parameters_in(groups: list[dict[str, Any]]) -> list[nn.Parameter]:
    return [parameter for group in groups for parameter in group["params"]]


def make_optimizer(groups: list[dict[str, Any]], train: EasyDict) -> Optimizer:
    parameters, betas = parameters_in(groups), (train.BETAS[0], train.BETAS[1])
    # Fused optimisers are quicker, and under fp16 they skip a bad step without waiting for the GPU.
    fused = all(parameter.is_floating_point() for parameter in parameters)
    if train.OPTIMIZER == "sgd":
        sgd = torch.optim.SGD(groups, momentum=train.MOMENTUM, fused=fused)
        # Fused SGD leaves its momentum uninitialised if the scaler skips the first step, or a gradient comes later.
        if train.MOMENTUM:
            for parameter in parameters:
                sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    if train.OPTIMIZER == "muon":
        return Muon(groups, betas, bf16=train.AMP in ("auto", "bf16") and has_bf16(parameters[0].device))
    adam = torch.optim.AdamW if train.OPTIMIZER == "adamw" else torch.optim.Adam
    return adam(groups, betas=betas, fused=fused)


def load_optimizer(optimizer: Optimizer, state: StateDict, keep_settings: bool) -> None:
    """Restore the moments. With `keep_settings`, learning rates and decays stay as today's config has them."""
    current = optimizer.state_dict()["param_groups"]
    if [len(group["params"]) for group in current] != [len(group["params"]) for group in state["param_groups"]]:
        raise UsageError("other parameters are trained now than in the snapshot; set TRAIN.RESUME_OPTIMIZER false")
    optimizer.load_state_dict(state | {"param_groups": current} if keep_settings else state)
    # Fused kernels walk memory in order, so each moment must be laid out as its parameter is today.
    for parameter, moments in optimizer.state.items():
        for name, moment in moments.items():
            if isinstance(moment, torch.Tensor) and moment.ndim == 4 and moment.shape == parameter.shape:
                moments[name] = torch.empty_like(parameter, dtype=moment.dtype).copy_(moment)


def regroup_state(optimizer: Optimizer, state: StateDict, model: nn.Module) -> StateDict:
    """Return another program's state in our groups, or unchanged unless it lists the model's parameters in order."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    ids = [number for group in state["param_groups"] for number in group["params"]]
    if len(ids) != len(trained):
        return state
    moments = {parameter: state["state"].get(number, {}) for parameter, number in zip(trained, ids, strict=True)}
    for parameter in trained:
        if any(
            getattr(moment, "ndim", 0) and moment.shape != parameter.shape for moment in moments[parameter].values()
        ):
            return state
    reordered = [moments[parameter] for parameter in parameters_in(optimizer.param_groups)]
    return optimizer.state_dict() | {"state": {number: entry for number, entry in enumerate(reordered) if entry}}


def lr_factor(train: EasyDict, position: Position, total_steps: int, plateaus: int) -> float:
    """Return the share of the peak learning rate for the step about to be taken."""
    floor = min(train.MIN_LR / train.LEARNING_RATE, 1.0) if train.LEARNING_RATE else 0.0
    if train.LR_SCHEDULE in ("cosine", "linear"):
        progress = min(max(position.step - train.WARMUP_STEPS, 0) / max(total_steps - train.WARMUP_STEPS, 1), 1.0)
        remaining = (1 + math.cos(math.pi * progress)) / 2 if train.LR_SCHEDULE == "cosine" else 1 - progress
        factor = floor + (1 - floor) * remaining
    else:
        clock = position.step if train.MAX_STEPS > 0 else position.epoch
        decays = {
            "step": position.epoch // train.LR_DECAY_EPOCH if train.LR_DECAY_EPOCH > 0 else 0,
            "multistep": sum(clock >= milestone for milestone in train.LR_MILESTONES),
            "plateau": plateaus,
        }[train.LR_SCHEDULE]
        factor = max(train.LR_DECAY_GAMMA**decays, floor)
    warmup = min((position.step + 1) / max(train.WARMUP_STEPS, 1), 1.0)
    start_factor = train.WARMUP_START_LR / train.LEARNING_RATE if train.LEARNING_RATE else 0.0
    return factor * warmup + (1 - warmup) * start_factor


def has_plateaued_at_min_lr(train: EasyDict, plateaus: int) -> bool:
    """Return whether the last plateau came when the learning rate could fall no further."""
    if train.LR_SCHEDULE != "plateau" or not plateaus:
        return False
    return train.LEARNING_RATE * train.LR_DECAY_GAMMA ** (plateaus - 1) <= train.MIN_LR * (1 + 1e-9)
