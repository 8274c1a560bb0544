"""Muon for convolution filters, and AdamW for the other parameters."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

ADAMW_RMS = 0.2  # of a typical update, so that one learning rate and one decay serve both
QUINTIC, ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # Keller Jordan's: every singular value ends near 1


class Muon(torch.optim.AdamW):
    """A filter's momentum is made orthogonal, so that its weak directions are learnt as quickly as its strong ones."""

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
