"""Pretrained features at strides 8 and 16."""

from typing import Any

import torch
from torch import nn

from pipeline.errors import UsageError
from pipeline.networks.timm_models import create

STRIDES = (8, 16)
NARROWED = "resnet18"
HIDDEN = 184  # of the 256 channels inside each block of its third stage; that brings a bundle under 10 MB


def backbone(name: str, **weights: Any) -> Any:
    plain = create(name, features_only=True)
    reductions = plain.feature_info.reduction()
    if not set(STRIDES) <= set(reductions) or "NHWC" in str(getattr(plain, "output_fmt", "")):
        raise UsageError(f"MODEL.ARCH: {name} has no channels-first features at the strides {STRIDES}")
    net = create(name, features_only=True, out_indices=[reductions.index(stride) for stride in STRIDES], **weights)
    if name.partition(".")[0] == NARROWED:
        for block in net.layer3:
            _narrow(block)
    return net


@torch.no_grad()
def _narrow(block: Any) -> None:
    """Keeps the hidden channels that move the block's result most, as far as its normalisations tell."""
    usual = torch.special.ndtri(torch.linspace(0.005, 0.995, 100))[:, None]
    spread = (block.bn1.bias + block.bn1.weight.abs() * usual).relu().std(0)
    gain = block.bn2.weight / (block.bn2.running_var + block.bn2.eps).sqrt()
    effect = spread * torch.linalg.vector_norm(block.conv2.weight * gain[:, None, None, None], dim=(0, 2, 3))
    kept = effect.argsort(descending=True, stable=True)[:HIDDEN]
    norm = nn.BatchNorm2d(HIDDEN)
    norm.load_state_dict({key: value[kept] if value.ndim else value for key, value in block.bn1.state_dict().items()})
    block.bn1 = norm
    block.conv1.weight, block.conv1.out_channels = nn.Parameter(block.conv1.weight[kept]), HIDDEN
    block.conv2.weight, block.conv2.in_channels = nn.Parameter(block.conv2.weight[:, kept].contiguous()), HIDDEN
