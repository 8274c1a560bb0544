"""A pretrained backbone's features, as the patches that an inspector compares."""

import torch
from easydict import EasyDict
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.errors import UsageError
from pipeline.networks.timm_models import create_model, get_pretrained_cfg

STRIDES = (8, 16)  # of the backbone's features
PRUNED_ARCH = "resnet18"
KEPT_CHANNELS = 184  # of the 256 inside each block of its third stage; that brings a bundle under 10 MB


class PatchModel(nn.Module):
    """The base of a model with two levels of patches. Fine ones place a defect, and coarse ones see more of it."""

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        if any(side % STRIDES[1] for side in cfg.INPUT_SIZE):
            raise UsageError(f"PIPELINE.DATA.INPUT_SIZE must be multiples of {STRIDES[1]}, not {cfg.INPUT_SIZE}")
        self.arch, self.backbone = cfg.ARCH, create_backbone(cfg.ARCH)
        fine, coarse = self.backbone.feature_info.channels()
        self.channels = fine, fine + coarse
        self.map_shape = 1, 1, *(side // STRIDES[0] for side in cfg.INPUT_SIZE)

    def features(self, images: Tensor) -> list[Tensor]:
        """Return each level's patches: means over three cells each way."""
        fine, coarse = self.backbone(images)
        combined = torch.cat([F.avg_pool2d(fine, 2), coarse], 1)
        return [F.avg_pool2d(fine, 3, 1, 1), F.avg_pool2d(combined, 3, 1, 1)]

    @staticmethod
    def data_defaults(cfg: EasyDict) -> dict[str, object]:
        timm_cfg = get_pretrained_cfg(cfg.ARCH, "MODEL.ARCH")
        return {"MEAN": list(timm_cfg.mean), "STD": list(timm_cfg.std)}

    def load_pretrained(self, file: str) -> None:
        self.backbone.load_state_dict(create_backbone(self.arch, pretrained=True, file=file).state_dict())


def create_backbone(name: str, pretrained: bool = False, file: str = "") -> FeatureListNet:
    """Return timm's features at STRIDES, pruned to fit a small bundle."""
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


def to_fine(coarse: Tensor) -> Tensor:
    return F.interpolate(coarse, scale_factor=2.0, mode="bilinear")
