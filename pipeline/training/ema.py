"""An exponential moving average (EMA) of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from easydict import EasyDict
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

# With a ramp of r, the weights up to a share s of training make up about s ** r of the final average.
MAX_LONG_RAMP = 2
ANCHORED_RAMP = 0.5


class Ema:
    def __init__(self, model: nn.Module, train: EasyDict) -> None:
        self.model = model
        self.decay, self.ramp, self.on_cpu = train.EMA_DECAY, train.EMA_RAMP, train.EMA_ON_CPU
        self._averages = {
            name: value.to("cpu" if self.on_cpu else value.device, copy=True)
            for name, value in model.state_dict().items()
            if isinstance(value, Tensor) and value.is_floating_point()
        }
        # A module may replace a buffer instead of changing it in place, so buffers are looked up anew each time.
        paths = (name.rpartition(".") for name in self._averages)
        self._owners = [(model.get_submodule(module), attribute) for module, _, attribute in paths]

    def decay_at(self, step: int) -> float:
        return min(self.decay, step / (step + self.ramp))

    def anchor(self) -> None:
        """Make an average that is long already longer from here on, so that the weights so far stay much of it."""
        if 0 < self.ramp <= MAX_LONG_RAMP:
            self.ramp = ANCHORED_RAMP

    @torch.no_grad()
    def update(self, step: int) -> None:
        weights = [getattr(module, name) for module, name in self._owners]
        if self.on_cpu and weights[0].is_cuda:
            weights = [tensor.to("cpu", non_blocking=True) for tensor in weights]
            torch.cuda.synchronize()
        get_ema_multi_avg_fn(self.decay_at(step))(list(self._averages.values()), weights, None)

    @torch.no_grad()
    def lerp(self, share: Tensor) -> None:
        """Go that share of the way to the weights. Unlike a plain number, a tensor can change under a CUDA graph."""
        for average, (module, name) in zip(self._averages.values(), self._owners, strict=True):
            average.lerp_(getattr(module, name), share)

    def state_dict(self) -> dict[str, Tensor]:
        """Return a whole state dict for the model, with the averages in place of its weights."""
        return {**self.model.state_dict(), **self._averages}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, average in self._averages.items():
            average.copy_(state[name])

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the averaged weights for a while."""
        state = self.model.state_dict()
        raw = {name: state[name].to(average.device, copy=True) for name, average in self._averages.items()}
        self.model.load_state_dict(self._averages, strict=False)
        try:
            yield
        finally:
            self.model.load_state_dict(raw, strict=False)
