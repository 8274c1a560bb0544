"""Parameter groups, the optimisers and the learning rate's schedule."""

import math
from typing import Any

import torch
from easydict import EasyDict
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, ParamsT, StateDict

from pipeline.engine.sampler import Position
from pipeline.errors import UsageError

ADAMW_RMS = 0.2  # of a typical update, so that one learning rate and one decay serve both
QUINTIC, ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # Keller Jordan's: every singular value ends near 1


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
    for parameter, entry in moments.items():
        if any(getattr(moment, "ndim", 0) and moment.shape != parameter.shape for moment in entry.values()):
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


class Muon(torch.optim.AdamW):
    """Muon for convolution filters, and AdamW for the other parameters.

    A filter's momentum is made orthogonal, so that its weak directions are learnt as quickly as its strong ones.
    """

    def __init__(self, groups: ParamsT, betas: tuple[float, float], bf16: bool) -> None:
        super().__init__(groups, betas=betas, fused=True)
        self._step_supports_amp_scaling = False  # the filters' gradients must come unscaled
        self.dtype = torch.bfloat16 if bf16 else torch.float32  # of the iteration, which needs little precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim == 4 and min(weight.shape[1:]) > 1:
                    self._step_filter(weight, weight.grad, group["lr"], group["betas"][0], group["weight_decay"])
                    weight.grad = None  # so AdamW passes over it
        return super().step(closure)

    def _step_filter(self, weight: Tensor, grad: Tensor, lr: float | Tensor, beta: float, decay: float) -> None:
        state = self.state[weight]
        if not state:
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
        momentum = state["exp_avg"].lerp_(grad, 1 - beta)
        nesterov = grad.lerp(momentum, beta).flatten(1)
        weight.mul_(1 - lr * decay)
        direction = orthogonalise(nesterov.to(self.dtype)).view(weight.shape)
        weight.sub_(direction.float() * (lr * ADAMW_RMS * max(nesterov.shape) ** 0.5))


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return about U V' for the matrix U S V', by the Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T.contiguous()
    a, b, c = QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
