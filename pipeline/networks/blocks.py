"""Building blocks for detectors. All are plain convolutions, ReLU and sums, which ncnn runs well in any precision."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, relu: bool = True) -> nn.Sequential:
    layers = [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]
    return nn.Sequential(*layers, *([nn.ReLU(inplace=True)] if relu else []))


class Exact(nn.Conv2d):
    """A last layer that stays in fp32 under mixed precision: bf16 has 8 bits, too few for box edges and points."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


def side_head(inputs: int, width: int, depth: int, outputs: int, spread: float = 0.01) -> nn.Sequential:
    """For what a cell says beside its box. The last layer starts with that small a deviation, and so near 0."""
    out = Exact(width, outputs)
    for parameter in out.parameters():
        nn.init.normal_(parameter, std=spread)
    return nn.Sequential(conv(inputs, width), *(conv(width, width) for _ in range(depth - 1)), out)


class Residual(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(width, hidden), conv(hidden, width, relu=False))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.body(x), inplace=True)


class Pyramid(nn.Module):
    """Passes what the coarse levels know down to the fine ones."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(conv(inputs, width, 1, relu=False) for inputs in channels)
        self.blend = nn.ModuleList(conv(width, width) for _ in channels)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels: list[Tensor] = []
        for feature, lateral, blend in reversed(list(zip(features, self.lateral, self.blend, strict=True))):
            x = lateral(feature)
            levels.insert(0, blend(x + F.interpolate(levels[0], scale_factor=2.0) if levels else x))
        return levels


class Head(nn.Module):
    """For each cell, the distances to its box's left, top, right and bottom in strides, then the class logits."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.tower = conv(width, width)
        self.out = Exact(width, 4 + classes)
        assert self.out.bias is not None
        nn.init.normal_(self.out.weight[:4], std=0.01)
        # With smaller class weights, the box loss alone shapes the features for the first few hundred steps.
        nn.init.normal_(self.out.weight[4:], std=0.1)
        nn.init.constant_(self.out.bias[:4], 2.0)
        nn.init.constant_(self.out.bias[4:], -4.6)  # a score of 0.01, since nearly every cell is background

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.tower(x))
