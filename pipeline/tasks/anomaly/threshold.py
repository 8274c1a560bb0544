"""The threshold that flags no more than a share of good parts."""

import math
from collections.abc import Sequence

import numpy as np

GROSS = 2.0  # times the median: a "good" photo that scores more is taken for a defect that slipped in
MOST_SLIPPED = 0.05  # of the photos
ABOVE = 1.001  # so that the photo which sets the threshold is itself under it


def believable(scores: Sequence[float]) -> np.ndarray:
    """The places of all the scores but the gross ones, lowest first."""
    order = np.argsort(scores)
    gross = int((np.array(scores) > GROSS * np.median(scores)).sum())
    return order[: len(order) - min(gross, math.ceil(MOST_SLIPPED * len(order)), len(order) - 1)]


def photos_needed(share: float) -> int:
    """A new good part scores above all of n others with a chance of 1 / (n + 1)."""
    return math.ceil(1 / share - 1 - 1e-9)


def threshold_for(scores: Sequence[float], share: float) -> float:
    """From the scores of good photos that fitting never saw. Too few are extended by a normal distribution's tail."""
    ranked = np.array(scores)[believable(scores)]
    if len(ranked) >= photos_needed(share):
        return ABOVE * float(ranked[math.ceil((len(ranked) + 1) * (1 - share) - 1e-9) - 1])
    from scipy.stats import t

    logs = np.log(ranked.clip(1e-6))
    spread = t.ppf(1 - share, len(logs) - 1) * logs.std(ddof=1) * (1 + 1 / len(logs)) ** 0.5 if len(logs) > 1 else 0.3
    return ABOVE * float(np.exp(max(logs.max(), logs.mean() + min(spread, 1.0))))
