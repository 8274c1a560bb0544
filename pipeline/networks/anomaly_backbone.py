"""The anomaly model's backbone: pretrained features at strides 8 and 16, pruned to fit a small bundle."""

import torch
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock
from torch import nn

from pipeline.errors import UsageError
from pipeline.networks.timm_models import create_model

STRIDES = (8, 16)
PRUNED_ARCH = "resnet18"
KEPT_CHANNELS = 184  # of the 256 inside each block of its third stage; that brings a bundle under 10 MB


def create_backbone(name: str, pretrained: bool = False, file: str = "") -> FeatureListNet:
    probe = create_model(name, features_only=True)
    available = probe.feature_info.reduction()
    if not set(STRIDES) <= set(available) or "NHWC" in str(getattr(probe, "output_fmt", "")):
        raise UsageError(f"MODEL.ARCH: {name} has no channels-first features at the strides {STRIDES}")
    backbone = create_model(name, pretrained, file, features_only=True, out_indices=list(map(available.index, STRIDES)))
    if name.partition(".")[0] == PRUNED_ARCH:
        for block in backbone.layer3:
            _prune_channels(block)
    return backbone


@torch.no_grad()
def _prune_channels(block: BasicBlock) -> None:
    """Keep the hidden channels that move the block's result most, as far as its batch norms tell."""
    quantiles = torch.special.ndtri(torch.linspace(0.005, 0.995, 100))[:, None]
    activation_std = (block.bn1.bias + block.bn1.weight.abs() * quantiles).relu().std(0)
    gain = block.bn2.weight / (block.bn2.running_var + block.bn2.eps).sqrt()
    weight_norm = torch.linalg.vector_norm(block.conv2.weight * gain[:, None, None, None], dim=(0, 2, 3))
    kept = (activation_std * weight_norm).argsort(descending=True, stable=True)[:KEPT_CHANNELS]
    norm = nn.BatchNorm2d(KEPT_CHANNELS)
    norm.load_state_dict({key: value[kept] if value.ndim else value for key, value in block.bn1.state_dict().items()})
    block.bn1 = norm
    block.conv1.weight = nn.Parameter(block.conv1.weight[kept])
    block.conv2.weight = nn.Parameter(block.conv2.weight[:, kept].contiguous())
    block.conv1.out_channels = block.conv2.in_channels = KEPT_CHANNELS
