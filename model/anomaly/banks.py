"""The built-in inspector: how far each patch lies from a small bank of good ones, against what is usual there."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline import UsageError
from pipeline.networks.patch_features import STRIDES, backbone
from pipeline.networks.timm_models import pretrained_cfg

__all__ = ["PatchBanks"]

BANK_SIZES = (256, 384)
ROUNDS = 8  # of k-means
LEAST_SQUARED = 0.01  # of a distance, whose usual value is 1; its roots are steep near 0
USUAL = 4.0  # the oddness of a usual place; each standard deviation adds 1
LEAST_SPREAD = 0.02  # of a distance. Photos that are all but the same have next to none


class Bank(nn.Module):
    """The squared distance to the nearest of its patches. All of them at once are one 1x1 convolution."""

    centre: Tensor
    scale: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(channels, size, 1)
        self.register_buffer("centre", torch.zeros(1, channels, 1, 1))
        self.register_buffer("scale", torch.full((1, 1, 1, 1), channels**-0.5))

    def forward(self, features: Tensor) -> Tensor:
        x = (features - self.centre) * self.scale  # so that no square overflows fp16
        return ((x * x).sum(1, keepdim=True) - self.patches(x).amax(1, keepdim=True)).clamp(min=LEAST_SQUARED)

    def fit(self, rows: Tensor) -> None:
        """To the means of clusters, which a few faulty patches hardly move. `rows` come in random order."""
        assert self.patches.bias is not None
        centre, size = rows.mean(0), len(self.patches.bias)
        rows = rows - centre
        means = rows[torch.arange(size) % max(len(rows) // 4, 1)]
        for _ in range(ROUNDS):
            nearest = torch.addmm(means.square().sum(1), rows, means.T, alpha=-2).argmin(1)
            counts = torch.bincount(nearest, minlength=size)[:, None]
            sums = torch.zeros_like(means).index_add_(0, nearest, rows)
            means = torch.where(counts > 0, sums / counts.clamp(min=1), means)
        left, whole = (float((rows - each).square().sum(1).mean()) for each in (means[nearest], 0))
        scale = max(left, 0.01 * whole, 1e-6) ** -0.5
        self.centre[0, :, 0, 0], self.scale[:] = centre, scale
        self.patches.weight[:, :, 0, 0] = 2 * scale * means
        self.patches.bias[:] = -(scale * means).square().sum(1)


class PatchBanks(nn.Module):
    """Returns each place's oddness, of shape (batch, 1, height / 8, width / 8).

    One bank has fine patches, which place a defect. The other has both strides' features, which see more of it.
    """

    gain: Tensor
    offset: Tensor

    def __init__(self, cfg: Any) -> None:
        super().__init__()
        if any(side % STRIDES[1] for side in cfg.INPUT_SIZE):
            raise UsageError(f"PIPELINE.DATA.INPUT_SIZE must be multiples of {STRIDES[1]}, not {cfg.INPUT_SIZE}")
        self.arch, self.backbone = cfg.ARCH, backbone(cfg.ARCH)
        fine, coarse = self.backbone.feature_info.channels()
        self.banks = nn.ModuleList(map(Bank, (fine, fine + coarse), BANK_SIZES))
        places = 1, 1, *(side // STRIDES[0] for side in cfg.INPUT_SIZE)
        self.register_buffer("gain", torch.ones(places))
        self.register_buffer("offset", torch.zeros(places))

    def forward(self, images: Tensor) -> Tensor:
        return self.distances(images) * self.gain + self.offset

    def features(self, images: Tensor) -> list[Tensor]:
        """What each bank looks at: means over three cells each way."""
        fine, coarse = self.backbone(images)
        return [F.avg_pool2d(each, 3, 1, 1) for each in (fine, torch.cat([F.avg_pool2d(fine, 2), coarse], 1))]

    def distances(self, images: Tensor) -> Tensor:
        """The geometric mean of the two banks'."""
        pairs = zip(self.banks, self.features(images), strict=True)
        fine, coarse = (bank(features).sqrt().sqrt() for bank, features in pairs)
        return fine * F.interpolate(coarse, scale_factor=2.0, mode="bilinear")

    def fit_banks(self, patches: Sequence[Tensor]) -> None:
        """For each of `features`, rows from good photos."""
        bank: Any
        for bank, rows in zip(self.banks, patches, strict=True):
            bank.fit(rows)

    def fit_places(self, distances: Tensor) -> None:
        """From those of good photos. Where parts vary much, it takes more to be odd; where little, no less."""
        spread = F.avg_pool2d(distances.std(0, keepdim=True), 3, 1, 1, count_include_pad=False)
        self.gain[:] = 1 / spread.clamp(min=max(float(spread.mean()), LEAST_SPREAD))
        self.offset[:] = USUAL - distances.mean(0, keepdim=True).to(self.gain) * self.gain

    @staticmethod
    def data_defaults(cfg: Any) -> dict[str, Any]:
        known = pretrained_cfg(cfg.ARCH, "MODEL.ARCH")
        return {"MEAN": list(known.mean), "STD": list(known.std)}

    def load_pretrained(self, file: str) -> None:
        self.backbone.load_state_dict(backbone(self.arch, pretrained=True, file=file).state_dict())
