"""The model that anomaly checkpoints of version 0.2 hold. It gives their answers, and can't be fitted."""

import torch
from easydict import EasyDict
from torch import Tensor, nn

from pipeline.networks.inspection.memory_bank import MIN_SQUARED_DISTANCE
from pipeline.networks.inspection.patch_features import PatchModel, to_fine

BANK_SIZES = (256, 384)


class PatchBank(nn.Module):
    """Returns the squared distance to the nearest of its patches."""

    centre: Tensor
    scale: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(channels, size, 1)
        self.register_buffer("centre", torch.zeros(1, channels, 1, 1))
        self.register_buffer("scale", torch.ones(1, 1, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        x = (features - self.centre) * self.scale
        return ((x * x).sum(1, keepdim=True) - self.patches(x).amax(1, keepdim=True)).clamp(min=MIN_SQUARED_DISTANCE)


class PatchBanks(PatchModel):
    """Returns the geometric mean of two banks' distances, standardised for each place."""

    gain: Tensor
    offset: Tensor

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        self.banks = nn.ModuleList(map(PatchBank, self.channels, BANK_SIZES))
        self.register_buffer("gain", torch.ones(self.map_shape))
        self.register_buffer("offset", torch.zeros(self.map_shape))

    def forward(self, images: Tensor) -> Tensor:
        pairs = zip(self.banks, self.features(images), strict=True)
        fine, coarse = (bank(features).sqrt().sqrt() for bank, features in pairs)
        return fine * to_fine(coarse) * self.gain + self.offset
