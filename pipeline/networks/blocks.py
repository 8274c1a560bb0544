"""Building blocks for detectors. All are plain convolutions, ReLU and sums, which ncnn runs well in any precision."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def conv_bn(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1, relu: bool = True) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
    layers = nn.Sequential(conv, nn.BatchNorm2d(out_channels))
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


class Fp32Conv(nn.Conv2d):
    """A last 1x1 layer that stays in fp32 under mixed precision: bf16 has 8 bits, too few for box edges and points."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class DepthwiseConv(nn.Conv2d):
    """Stays in fp32 under a CPU's autocast, where bf16 depthwise convolutions are the slower ones."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


class ResidualBlock(nn.Module):
    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_bn(width, hidden_width), conv_bn(hidden_width, width, relu=False))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.body(x), inplace=True)


class FeaturePyramid(nn.Module):
    """An FPN: it passes what the coarse levels know down to the fine ones."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(conv_bn(in_channels, width, kernel=1, relu=False) for in_channels in channels)
        self.blend = nn.ModuleList(conv_bn(width, width) for _ in channels)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels: list[Tensor] = []
        for feature, lateral, blend in reversed(list(zip(features, self.lateral, self.blend, strict=True))):
            x = lateral(feature)
            levels.insert(0, blend(x + F.interpolate(levels[0], scale_factor=2.0) if levels else x))
        return levels


class DetectionHead(nn.Module):
    """For each cell, the distances to its box's left, top, right and bottom in strides, then the class logits."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.tower = conv_bn(width, width)
        self.out = Fp32Conv(width, 4 + num_classes)
        assert self.out.bias is not None
        nn.init.normal_(self.out.weight[:4], std=0.01)
        # With smaller class weights, the box loss alone shapes the features for the first few hundred steps.
        nn.init.normal_(self.out.weight[4:], std=0.1)
        nn.init.constant_(self.out.bias[:4], 2.0)
        nn.init.constant_(self.out.bias[4:], -4.6)  # a score of 0.01, since nearly every cell is background

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.tower(x))


def regression_head(channels: int, width: int, out_channels: int, depth: int = 1, std: float = 0.01) -> nn.Sequential:
    """Return a head for what a cell predicts beside its box. Its last layer starts with that `std`, and so near 0."""
    out = Fp32Conv(width, out_channels)
    for parameter in out.parameters():
        nn.init.normal_(parameter, std=std)
    return nn.Sequential(conv_bn(channels, width), *(conv_bn(width, width) for _ in range(depth - 1)), out)
