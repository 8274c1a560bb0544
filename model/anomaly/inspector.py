"""The built-in anomaly model: each patch's distance to a small memory bank, against what is usual at its place."""

from collections.abc import Sequence

import torch
from easydict import EasyDict
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline import Preprocess
from pipeline.networks.inspection.colour_template import ColourTemplate
from pipeline.networks.inspection.defect_head import DefectHead
from pipeline.networks.inspection.light_meter import LightMeter
from pipeline.networks.inspection.memory_bank import MemoryBank
from pipeline.networks.inspection.patch_features import STRIDES, PatchModel, to_fine

BANK_SIZES = (192, 448)
FINE_SHARE = 1 / 3  # of a place's distance. The fine bank finds specks, and the coarse one is the steadier
MAX_PATCHES, MAX_MAPS = 20_000, 400  # that are fitted on
USUAL_SCORE = 4.0  # of a usual place; each spread adds 1
SPREAD_QUANTILE = 0.95  # which lies two spreads above the mean
LEAST_SPREAD_SHARE = 0.8  # of the mean spread, which the made-up borders of shifted pictures raise
MIN_SPREAD = 0.02  # of a distance. Photos that are all but the same have next to none

Features = Sequence[Tensor]  # some pictures' fine patches, coarse patches and coarse colours


class Inspector(PatchModel):
    """Returns each place's score, of shape (batch, 1, height / 8, width / 8), and the light meter's margins."""

    counted: Tensor
    counted_share: Tensor
    gain: Tensor
    offset: Tensor
    head_gain: Tensor

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        self.light = LightMeter(cfg.INPUT_SIZE)
        self.banks = nn.ModuleList(map(MemoryBank, self.channels, BANK_SIZES))
        self.template = ColourTemplate([side // STRIDES[1] for side in cfg.INPUT_SIZE])
        self.head = DefectHead(self.channels[1])
        self.register_buffer("counted", torch.ones(self.map_shape))  # the places that lie in the region
        self.register_buffer("gain", torch.ones(self.map_shape))
        self.register_buffer("offset", torch.zeros(self.map_shape))
        self.register_buffer("counted_share", torch.ones(1, 1, 1, 1))
        self.register_buffer("head_gain", torch.zeros(1, 1, 1, 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features, readings = self.look(images)
        return self.scores(features), self.light.margins(readings)

    def look(self, images: Tensor) -> tuple[Features, Tensor]:
        """Return the features, and the light meter's readings."""
        evened, readings = self.light(images)
        return [*self.features(evened), F.avg_pool2d(evened, STRIDES[1]) * self.light.std], readings

    def scores(self, features: Features) -> Tensor:
        return (self.oddness(features) + to_fine(self.head(features[1])) * self.head_gain) * self.counted

    def oddness(self, features: Features) -> Tensor:
        return torch.maximum(self.distances(features) * self.gain + self.offset, to_fine(self.template(features[2])))

    def distances(self, features: Features) -> Tensor:
        """Return the banks' distances, less half of what a blur or a rougher surface does to the whole picture."""
        fine, coarse = (bank(patches) for bank, patches in zip(self.banks, features[:2], strict=True))
        distances = FINE_SHARE * fine + (1 - FINE_SHARE) * to_fine(coarse)
        return distances / (F.adaptive_avg_pool2d(distances * self.counted, 1) / self.counted_share).sqrt()

    # Fitting. Features come one picture at a time, on the processor and in any precision.

    def prepare(self, preprocess: Preprocess, region: Tensor, samples: Sequence[Tensor]) -> None:
        """Take whether each pixel of the input is in the region, and some good inputs."""
        self.light.prepare(preprocess, region, samples)
        self.counted[:] = F.max_pool2d(self.light.region, 2)
        self.counted_share[:] = self.counted.mean()

    def fit_good(
        self, trusted: Sequence[Features], pictures: Sequence[Features], max_clusters: int | None = None
    ) -> None:
        """Fit the banks to the trusted pictures, and standardise each place by them all.

        A place's spread is what a twentieth of the pictures reach there. So it allows for a glint that is rare, but
        not for a defect that slipped in, which is rarer. No place gets much more sensitive than the average one.
        """
        for level, bank in enumerate(self.banks):
            assert isinstance(bank, MemoryBank)
            bank.fit(self._sample_patches(trusted, level), max_clusters)
        sample = (pictures[index] for index in torch.randperm(len(pictures))[:MAX_MAPS])
        distances = torch.cat([self.distances(self.loaded(picture)) for picture in sample])
        mean, high = distances.mean(0), distances.sort(0).values[int(SPREAD_QUANTILE * len(distances))]
        spread = F.avg_pool2d((high - mean) / 2, 3, 1, 1, count_include_pad=False)
        least_spread = LEAST_SPREAD_SHARE * float(spread[self.counted[0] > 0].mean())
        self.gain[:] = 1 / spread.clamp(min=max(least_spread, MIN_SPREAD))
        self.offset[:] = USUAL_SCORE - mean * self.gain
        self.template.fit(torch.cat([picture[2] for picture in trusted]).to(self.gain))
        self.head_gain[:] = 0

    def fit_defects(self, good: Sequence[Features], faulty: Sequence[Features]) -> None:
        """Fit the head, after the banks."""
        is_counted = self._is_counted(1)
        oddness = [F.avg_pool2d(self.oddness(self.loaded(picture)), 2).cpu()[0, 0][is_counted] for picture in faulty]
        patches = [picture[1][0][:, is_counted].T.float() for picture in faulty]
        self.head.fit(self._sample_patches(good, 1), patches, oddness)
        self.head_gain[:] = 1

    def loaded(self, features: Features) -> Features:
        return [patches.to(self.gain) for patches in features]

    def _is_counted(self, level: int) -> Tensor:
        return F.max_pool2d(self.counted, 2**level).cpu()[0, 0] > 0

    def _sample_patches(self, pictures: Sequence[Features], level: int) -> Tensor:
        """Return rows in random order, as many from each picture."""
        places = self._is_counted(level).flatten().nonzero()[:, 0]
        count = MAX_PATCHES // len(pictures) + 1
        sample = [picture[level][0].flatten(1).T[places[torch.randperm(len(places))[:count]]] for picture in pictures]
        rows = torch.cat(sample).float()
        return rows[torch.randperm(len(rows))]
