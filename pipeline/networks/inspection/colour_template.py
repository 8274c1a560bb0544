"""The colour that each place usually has."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SCORE_AT_TOLERANCE = 6.0  # under any threshold, so that only a gross difference counts
MIN_TOLERANCE = 12 / 255


class ColourTemplate(nn.Module):
    """Returns how far each cell's colour is from the usual one there.

    A bank misses a part that is burnt, or half gone: features all but ignore colour, and a bare jig is a good patch.
    """

    mean: Tensor
    gain: Tensor

    def __init__(self, grid: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(1, 3, *grid))
        self.register_buffer("gain", torch.ones(1, 1, *grid))

    def forward(self, colours: Tensor) -> Tensor:
        return self._distances(colours) * self.gain

    def _distances(self, colours: Tensor) -> Tensor:
        return (colours - self.mean).abs().amax(1, keepdim=True)

    def fit(self, colours: Tensor) -> None:
        self.mean[:] = colours.mean(0)
        furthest = self._distances(colours).amax(0)
        tolerance = torch.maximum(furthest, F.avg_pool2d(furthest, 3, 1, 1, count_include_pad=False))
        self.gain[:] = SCORE_AT_TOLERANCE / tolerance.clamp(min=MIN_TOLERANCE)
