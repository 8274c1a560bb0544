"""A moving average of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class Ema:
    def __init__(self, model: nn.Module, train: Any) -> None:
        self.model, self.decay, self.ramp, self.on_cpu = model, train.EMA_DECAY, train.EMA_RAMP, train.EMA_ON_CPU
        self._live = {name: value for name, value in model.state_dict().items() if _averaged(value)}
        self._average = {name: t.to("cpu" if self.on_cpu else t.device, copy=True) for name, t in self._live.items()}
        # A module may replace a buffer instead of changing it in place, so buffers are looked up anew each time.
        self._owners = [(model.get_submodule(n.rpartition(".")[0]), n.rpartition(".")[2]) for n in self._live]

    def decay_at(self, step: int) -> float:
        return min(self.decay, step / (step + self.ramp))

    @torch.no_grad()
    def move(self, share: Tensor) -> None:
        """Go that share of the way to the weights. Unlike a plain number, a tensor can change under a CUDA graph."""
        for average, (module, name) in zip(self._average.values(), self._owners, strict=True):
            average.lerp_(getattr(module, name), share)

    @torch.no_grad()
    def update(self, step: int) -> None:
        live = [getattr(module, name) for module, name in self._owners]
        if self.on_cpu and live[0].is_cuda:
            live = [tensor.to("cpu", non_blocking=True) for tensor in live]
            torch.cuda.synchronize()
        get_ema_multi_avg_fn(self.decay_at(step))(list(self._average.values()), live, None)

    def state_dict(self) -> dict[str, Tensor]:
        """A whole state dict for the model."""
        return {**self.model.state_dict(), **self._average}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, average in self._average.items():
            average.copy_(state[name])

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the averaged weights for a while."""
        state = self.model.state_dict()
        raw = {name: state[name].to(average.device, copy=True) for name, average in self._average.items()}
        self.model.load_state_dict(self._average, strict=False)
        try:
            yield
        finally:
            self.model.load_state_dict(raw, strict=False)


def _averaged(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
