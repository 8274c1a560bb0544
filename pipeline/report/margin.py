"""A metric's confidence interval by the jackknife, which suits any metric."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pipeline.types import Row

MAX_GROUPS = 20
MAX_ROWS = 1000  # of a larger split, only that many are used, and the result is scaled


def jackknife(rows: Sequence[Row], metric: Callable[[Sequence[Row]], float]) -> list[float]:
    """Return the metric without each group of photos in turn. Groups follow from names, so they match across runs."""
    ordered = sorted(rows, key=lambda row: Path(row["truth"].file).name)
    used = [ordered[index] for index in np.linspace(0, len(rows) - 1, min(len(rows), MAX_ROWS)).astype(int)]
    groups = min(MAX_GROUPS, len(used))
    if groups < 2:
        return []
    values = [metric([row for index, row in enumerate(used) if index % groups != group]) for group in range(groups)]
    return values if np.isfinite(values).all() else []


def jackknife_margin(left_out: Sequence[float] | np.ndarray, samples: int) -> float:
    """Return half the width of the 95% interval."""
    from scipy.stats import t

    degrees = len(left_out) - 1
    standard_error = np.sqrt(degrees * np.var(left_out) * min(samples, MAX_ROWS) / samples)
    floor = 2 / (samples + 4)  # photos that all fare alike prove less than no variation would suggest
    return float(max(t.ppf(0.975, degrees) * standard_error, floor))
