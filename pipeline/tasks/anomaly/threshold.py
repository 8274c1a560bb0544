"""Conformal thresholds: one that flags no more than a share of good parts, and one that finds a share of defects."""

import math
from collections.abc import Sequence

import numpy as np

OUTLIER_FACTOR = 2.0  # times the median: a "good" image that scores more is taken for a defect that slipped in
MAX_OUTLIER_SHARE = 0.05
HEADROOM = 1.001  # so that the image which sets the threshold is itself under it


def min_held_out(error_rate: float) -> int:
    """Return how many scores that rate takes. A new part tops n others with a chance of 1 / (n + 1)."""
    return math.ceil(1 / error_rate - 1 - 1e-9)


def fit_threshold(scores: Sequence[float], false_alarm_rate: float) -> float:
    """Return the threshold for the scores of held-out good images. Too few are extended by a log-normal tail."""
    outliers = int((np.array(scores) > OUTLIER_FACTOR * np.median(scores)).sum())
    count = len(scores) - min(outliers, math.ceil(MAX_OUTLIER_SHARE * len(scores)), len(scores) - 1)
    ranked = np.sort(scores)[:count]
    if count >= min_held_out(false_alarm_rate):
        return HEADROOM * float(ranked[math.ceil((count + 1) * (1 - false_alarm_rate) - 1e-9) - 1])
    from scipy.stats import t

    logs = np.log(ranked.clip(1e-6))
    spread = t.ppf(1 - false_alarm_rate, count - 1) * logs.std(ddof=1) * (1 + 1 / count) ** 0.5 if count > 1 else 0.3
    return HEADROOM * float(np.exp(max(logs.max(), logs.mean() + min(spread, 1.0))))


def threshold_for_recall(scores: Sequence[float], recall: float, usual_threshold: float) -> float:
    """Return the threshold for the scores of held-out defects. Any room above the usual one is halved."""
    num_missed = max(math.floor((len(scores) + 1) * (1 - recall) + 1e-9) - 1, 0)
    highest = max(sorted(scores)[num_missed] / HEADROOM, 1e-6)
    return min(highest, (highest * usual_threshold) ** 0.5)
