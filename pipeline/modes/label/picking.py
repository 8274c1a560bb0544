"""--pick: choosing which of many photos or frames are worth labelling."""

import warnings
from collections.abc import Iterable

import cv2
import numpy as np
import torch
from torch import nn

from pipeline.networks.fpn_model import MEAN, SIZES, STD, Backbone
from pipeline.networks.pretrained import PACKAGED_WEIGHTS, load_matching_layers

COMPARED_SIDE = 96  # of the grey copies in which a change is looked for
CHANGED_LEVELS, MIN_CHANGED_SHARE = 20, 0.002  # of those copies' pixels
DESCRIBED_SIDE = 256
MAX_DESCRIBED = 4000  # past that, every other one is dropped, so that a long video takes little more than its decoding


def pick_varied(pictures: Iterable[np.ndarray], count: int, seed: int) -> list[int]:
    """Return the places of that many RGB pictures: the most typical one of each cluster of look-alikes.

    The oddest pictures would be more varied, but teach less of what a model will mostly see.
    """
    describe, changes = _Describer(), _ChangeFinder()
    described: dict[int, np.ndarray] = {}
    total, changed, stride = 0, 0, 1
    for total, pixels in enumerate(pictures, 1):
        if not changes.has_changed(pixels):
            continue
        if changed % stride == 0:
            described[total - 1] = describe(pixels)
        changed += 1
        if len(described) > max(MAX_DESCRIBED, 4 * count):
            described, stride = dict(list(described.items())[::2]), 2 * stride
    picked = list(described)
    if len(picked) > count:
        picked = [picked[row] for row in _cluster_centres(np.array(list(described.values())), count, seed)]
    # Where too few differ, the rest are spread evenly.
    others = np.setdiff1d(range(total), picked)
    missing = min(count, total) - len(picked)
    return sorted([*picked, *(int(others[(2 * n + 1) * len(others) // (2 * missing)]) for n in range(missing))])


class _ChangeFinder:
    """Tells whether a picture differs from the last one that did."""

    def __init__(self) -> None:
        self._last: np.ndarray | None = None

    def has_changed(self, pixels: np.ndarray) -> bool:
        grey = cv2.resize(pixels, (COMPARED_SIDE, COMPARED_SIDE), interpolation=cv2.INTER_AREA).mean(2)
        grey -= np.median(grey)  # an exposure changes that
        if self._last is not None and (np.abs(grey - self._last) > CHANGED_LEVELS).mean() < MIN_CHANGED_SHARE:
            return False
        self._last = grey
        return True


class _Describer(nn.Module):
    """The packaged detector's features of a picture. Their maxima show a small object, which their means would not."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone(*SIZES["small"][:2])
        load_matching_layers(self, PACKAGED_WEIGHTS, (), strict=True)
        self.eval()

    @torch.no_grad()
    def forward(self, pixels: np.ndarray) -> np.ndarray:
        small = cv2.resize(pixels, (DESCRIBED_SIDE, DESCRIBED_SIDE), interpolation=cv2.INTER_AREA)
        levels = self.backbone((torch.from_numpy(small).permute(2, 0, 1)[None] / 255 - MEAN) / STD)[1:]
        return torch.cat([pooled[0] for level in levels for pooled in (level.mean((2, 3)), level.amax((2, 3)))]).numpy()


def _cluster_centres(features: np.ndarray, count: int, seed: int) -> list[int]:
    """Return the row that is nearest to the centre of each cluster, by the cosine of the standardised features."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import StandardScaler, normalize

    features = normalize(StandardScaler().fit_transform(features.astype(float)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # equal pictures leave some clusters empty
        clusters = KMeans(count, n_init=3, random_state=seed % 2**32).fit(features)
    nearest_first = np.linalg.norm(features - clusters.cluster_centers_[clusters.labels_], axis=1).argsort(
        kind="stable"
    )
    _, firsts = np.unique(clusters.labels_[nearest_first], return_index=True)
    return nearest_first[firsts].tolist()
