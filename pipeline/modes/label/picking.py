"""--pick: choosing which of many photos or frames are worth labelling."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from easydict import EasyDict

from pipeline.imaging.images import Preprocess
from pipeline.networks.fpn_model import MEAN, STD, FpnDetector
from pipeline.networks.pretrained import PACKAGED_WEIGHTS, read_weights
from pipeline.tasks.boxes.decoder import Boxes

COMPARED_SIDE = 96  # of the grey copies in which a change is looked for
CHANGED_LEVELS, MIN_CHANGED_SHARE = 20, 0.002  # of those copies' pixels
DESCRIBED_SIZE, MIN_SCORE = (320, 320), 0.05
MAX_DESCRIBED = 4000  # past that, every other one is dropped, so that a long video takes little more than its decoding


def pick_varied(pictures: Iterable[np.ndarray], count: int, seed: int) -> list[int]:
    """Return the places of that many RGB pictures: of each cluster of look-alikes, the one that shows most objects.

    A cluster's most typical picture would be a bland one, which teaches no more than one at random.
    """
    describe, changes = _Describer(), _ChangeFinder()
    described: dict[int, _Description] = {}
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
        picked = [picked[row] for row in _fullest_of_clusters(list(described.values()), count, seed)]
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


class _Description(NamedTuple):
    features: np.ndarray
    objects: float  # how many the detector expects: the sum of its scores


class _Describer(FpnDetector):
    """The packaged detector."""

    def __init__(self) -> None:
        weights, classes = read_weights(PACKAGED_WEIGHTS)
        super().__init__(EasyDict(SIZE="small", BACKBONE="", NUM_CLASSES=len(classes)))
        self.load_state_dict(weights)
        self.eval()
        self.preprocess = Preprocess(DESCRIBED_SIZE, "letterbox", mean=[MEAN] * 3, std=[STD] * 3)
        self.decoder = Boxes(classes, MIN_SCORE)

    @torch.no_grad()
    def forward(self, pixels: np.ndarray) -> _Description:
        stages = self.backbone(self.preprocess(pixels)[None])[1:]
        maps = [head(level)[0].numpy() for head, level in zip(self.heads, self.pyramid(stages), strict=True)]
        scores = self.decoder.decode(maps, self.preprocess.frame(pixels.shape))["scores"]
        # The maxima show a small object, which the means would not.
        pooled = [values[0] for stage in stages for values in (stage.mean((2, 3)), stage.amax((2, 3)))]
        return _Description(torch.cat(pooled).numpy(), sum(scores))


def _fullest_of_clusters(described: Sequence[_Description], count: int, seed: int) -> list[int]:
    """Cluster by the cosine of the standardised features, and return the row with the most objects in each."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import StandardScaler, normalize

    features = normalize(StandardScaler().fit_transform(np.array([each.features for each in described], float)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # equal pictures leave some clusters empty
        clusters = KMeans(count, n_init=3, random_state=seed % 2**32).fit_predict(features)
    fullest_first = np.argsort([-each.objects for each in described], kind="stable")
    _, firsts = np.unique(clusters[fullest_first], return_index=True)
    return fullest_first[firsts].tolist()
