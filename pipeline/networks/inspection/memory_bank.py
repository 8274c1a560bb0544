"""A small bank of good patches, and the distance to the nearest of them."""

import torch
from torch import Tensor, nn

KMEANS_ROUNDS = 4
DAMPED_DIRECTIONS = 24
MIN_SQUARED_DISTANCE = 0.01  # its usual value is 1, and its root is steep near 0
MAX_SQUARED_NORM = 10_000  # of a patch, however odd, so that nothing overflows fp16
MIN_RESIDUAL_SHARE = 0.01  # of all the variance. Photos that are all but the same leave next to none
PRIOR_PATCHES = 3  # of the usual spread, which each cluster is given, so that a small one isn't taken to be tight


class MemoryBank(nn.Module):
    """Returns each patch's distance to the nearest cluster of good ones. All clusters at once are one 1x1 convolution.

    The directions in which good patches stray most from their clusters are damped, and a wide cluster allows more.
    """

    centre: Tensor
    scale: Tensor
    tightness: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        rank = min(DAMPED_DIRECTIONS, channels // 2)
        self.project, self.damp = nn.Conv2d(channels, rank, 1, bias=False), nn.Conv2d(rank, channels, 1, bias=False)
        self.reach = (MAX_SQUARED_NORM / channels) ** 0.5
        self.clusters = nn.Conv2d(channels, size, 1)
        self.register_buffer("centre", torch.zeros(1, channels, 1, 1))
        self.register_buffer("scale", torch.full((1, 1, 1, 1), channels**-0.5))
        self.register_buffer("tightness", torch.ones(1, size, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        x = (features - self.centre) * self.scale
        x = (x - self.damp(self.project(x))).clamp(-self.reach, self.reach)
        closeness = (self.clusters(x) - (x * x).sum(1, keepdim=True)) * self.tightness
        return (-closeness.amax(1, keepdim=True)).clamp(min=MIN_SQUARED_DISTANCE).sqrt()

    def fit(self, rows: Tensor, max_clusters: int | None = None) -> None:
        """Cluster good patches, which must come in random order."""
        size, rank = self.clusters.out_channels, self.project.out_channels
        centre = rows.mean(0)
        rows = rows - centre
        centroids, nearest = _kmeans(rows, rows[: min(max_clusters or size, max(len(rows) // 4, 1))])

        residuals = rows - centroids[nearest]
        variances, directions = torch.linalg.eigh((residuals.T @ residuals).double() / len(rows))
        variances, directions = variances[-rank - 1 :].float().clamp(min=1e-12), directions[:, -rank:].float()
        damping = directions * (1 - (variances[0] / variances[1:]).sqrt())  # down to the next direction's variance
        rows, centroids = (x - x @ directions @ damping.T for x in (rows, centroids))
        centroids, nearest = _kmeans(rows, centroids)

        squares = (rows - centroids[nearest]).square().sum(1)
        usual = max(float(squares.mean()), MIN_RESIDUAL_SHARE * float(rows.square().sum(1).mean()), 1e-6)
        totals, counts = (torch.bincount(nearest, weights, len(centroids)) for weights in (squares / usual, None))
        spreads = (totals + PRIOR_PATCHES) / (counts + PRIOR_PATCHES)

        assert self.clusters.bias is not None
        slots = torch.arange(size) % len(centroids)
        centroids = centroids[slots] * usual**-0.5
        self.centre[0, :, 0, 0], self.scale[:], self.tightness[0, :, 0, 0] = centre, usual**-0.5, spreads[slots].rsqrt()
        self.project.weight[:, :, 0, 0], self.damp.weight[:, :, 0, 0] = directions.T, damping
        self.clusters.weight[:, :, 0, 0], self.clusters.bias[:] = 2 * centroids, -centroids.square().sum(1)


def _kmeans(rows: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """Return better centroids, and the one that each row belongs to."""
    for _ in range(KMEANS_ROUNDS):
        nearest = torch.addmm(centroids.square().sum(1), rows, centroids.T, alpha=-2).argmin(1)
        counts = torch.bincount(nearest, minlength=len(centroids))[:, None]
        sums = torch.zeros_like(centroids).index_add_(0, nearest, rows)
        centroids = torch.where(counts > 0, sums / counts.clamp(min=1), centroids)
    return centroids, nearest
