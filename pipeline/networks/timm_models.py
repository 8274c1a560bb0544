"""timm's models, with messages for a wrong name and for weights that can't be had."""

from difflib import get_close_matches
from typing import Any

import timm
import torch
from torch import Tensor, nn

from pipeline.errors import UsageError


def pretrained_cfg(name: str, key: str) -> Any:
    """timm's record of an architecture: its input size, mean, deviation and crop."""
    if not timm.is_model(name):
        near = get_close_matches(name, timm.list_models(), n=3)
        raise UsageError(f"{key}: timm has no model {name!r}" + (f"; the nearest: {', '.join(near)}" if near else ""))
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise UsageError(f"{key}: timm has no weights named {name!r}; it has {', '.join(tags) or 'none'}") from None


def create(name: str, pretrained: bool = False, file: str = "", **options: Any) -> Any:
    overlay = {"file": file, "custom_load": False} if file else None
    try:
        model = timm.create_model(name, pretrained=pretrained, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # the hub, its HTTP client and each file format have errors of their own
        cause = str(error).strip().partition("\n")[0][:300]
        if not pretrained:
            raise UsageError(f"timm could not build {name}: {cause}") from None
        raise UsageError(
            f"the pretrained weights of {name} could not be loaded from {file or 'the hub'}: {cause}\n"
            "  Give a file in PIPELINE.TRAIN.PRETRAINED_WEIGHT, or set PIPELINE.TRAIN.PRETRAINED false to train "
            "from scratch."
        ) from None
    for module in model.modules():
        if type(module) is nn.Conv2d and module.groups == module.in_channels > 1:
            module.__class__ = Depthwise
    return model


class Depthwise(nn.Conv2d):
    """Stays in fp32 under a CPU's autocast, where bf16 depthwise convolutions are the slower ones."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)
