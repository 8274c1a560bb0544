"""The built-in anomaly model: each patch's distance to a small memory bank, against what is usual at its place."""

from collections.abc import Sequence

import torch
from easydict import EasyDict
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline import UsageError
from pipeline.networks.timm_models import create_model, get_pretrained_cfg

BANK_SIZES = (256, 384)
KMEANS_ROUNDS = 8
MIN_SQUARED_DISTANCE = 0.01  # its usual value is 1, and its roots are steep near 0
USUAL_SCORE = 4.0  # of a usual place; each standard deviation adds 1
MIN_STD = 0.02  # of a distance. Photos that are all but the same have next to none
STRIDES = (8, 16)  # of the backbone's features
PRUNED_ARCH = "resnet18"
KEPT_CHANNELS = 184  # of the 256 inside each block of its third stage; that brings a bundle under 10 MB


class MemoryBank(nn.Module):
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
        return ((x * x).sum(1, keepdim=True) - self.patches(x).amax(1, keepdim=True)).clamp(min=MIN_SQUARED_DISTANCE)

    def fit(self, rows: Tensor) -> None:
        """Store the k-means centroids, which a few faulty patches hardly move. The rows must come in random order."""
        assert self.patches.bias is not None
        centre, size = rows.mean(0), len(self.patches.bias)
        rows = rows - centre
        centroids = rows[torch.arange(size) % max(len(rows) // 4, 1)]
        for _ in range(KMEANS_ROUNDS):
            nearest = torch.addmm(centroids.square().sum(1), rows, centroids.T, alpha=-2).argmin(1)
            counts = torch.bincount(nearest, minlength=size)[:, None]
            sums = torch.zeros_like(centroids).index_add_(0, nearest, rows)
            centroids = torch.where(counts > 0, sums / counts.clamp(min=1), centroids)
        residual_variance = float((rows - centroids[nearest]).square().sum(1).mean())
        variance = float(rows.square().sum(1).mean())
        scale = max(residual_variance, 0.01 * variance, 1e-6) ** -0.5
        self.centre[0, :, 0, 0], self.scale[:] = centre, scale
        self.patches.weight[:, :, 0, 0] = 2 * scale * centroids
        self.patches.bias[:] = -(scale * centroids).square().sum(1)


class PatchBanks(nn.Module):
    """Returns each place's anomaly score, of shape (batch, 1, height / 8, width / 8).

    One bank has fine patches, which place a defect. The other has both strides' features, which see more of it.
    """

    gain: Tensor
    offset: Tensor

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        if any(side % STRIDES[1] for side in cfg.INPUT_SIZE):
            raise UsageError(f"PIPELINE.DATA.INPUT_SIZE must be multiples of {STRIDES[1]}, not {cfg.INPUT_SIZE}")
        self.arch, self.backbone = cfg.ARCH, create_backbone(cfg.ARCH)
        fine, coarse = self.backbone.feature_info.channels()
        self.banks = nn.ModuleList(map(MemoryBank, (fine, fine + coarse), BANK_SIZES))
        map_shape = 1, 1, *(side // STRIDES[0] for side in cfg.INPUT_SIZE)
        self.register_buffer("gain", torch.ones(map_shape))
        self.register_buffer("offset", torch.zeros(map_shape))

    def forward(self, images: Tensor) -> Tensor:
        return self.distances(images) * self.gain + self.offset

    def features(self, images: Tensor) -> list[Tensor]:
        """Return the patches that each bank looks at: means over three cells each way."""
        fine, coarse = self.backbone(images)
        combined = torch.cat([F.avg_pool2d(fine, 2), coarse], 1)
        return [F.avg_pool2d(fine, 3, 1, 1), F.avg_pool2d(combined, 3, 1, 1)]

    def distances(self, images: Tensor) -> Tensor:
        """Return the geometric mean of the two banks' distances."""
        pairs = zip(self.banks, self.features(images), strict=True)
        fine, coarse = (bank(features).sqrt().sqrt() for bank, features in pairs)
        return fine * F.interpolate(coarse, scale_factor=2.0, mode="bilinear")

    def fit_banks(self, patches: Sequence[Tensor]) -> None:
        """Fit each bank to rows of its `features`, from good photos."""
        for bank, rows in zip(self.banks, patches, strict=True):
            assert isinstance(bank, MemoryBank)
            bank.fit(rows)

    def fit_standardisation(self, distances: Tensor) -> None:
        """Standardise each place by good photos' distances. No place gets more sensitive than the average one."""
        std = F.avg_pool2d(distances.std(0, keepdim=True), 3, 1, 1, count_include_pad=False)
        self.gain[:] = 1 / std.clamp(min=max(float(std.mean()), MIN_STD))
        self.offset[:] = USUAL_SCORE - distances.mean(0, keepdim=True).to(self.gain) * self.gain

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
