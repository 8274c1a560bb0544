"""How far a figure may be from the one on a far larger test split, by the jackknife.

The figure is taken again and again, each time without one group of the photos. That suits any metric.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pipeline.types import Row

GROUPS = 20
MOST_ROWS = 1000  # of a larger split, only that many are used, and the result is scaled


def left_out_figures(rows: Sequence[Row], figure: Callable[[Sequence[Row]], float]) -> list[float]:
    """The groups follow from the photos' names, so two runs on one split can be compared group by group."""
    ordered = sorted(rows, key=lambda row: Path(row["truth"].file).name)
    used = [ordered[place] for place in np.linspace(0, len(rows) - 1, min(len(rows), MOST_ROWS)).astype(int)]
    groups = min(GROUPS, len(used))
    if groups < 2:
        return []
    figures = [figure([row for n, row in enumerate(used) if n % groups != group]) for group in range(groups)]
    return figures if np.isfinite(figures).all() else []


def margin_of(left_out: Sequence[float] | np.ndarray, samples: int) -> float:
    """Half the width of the 95% interval. Photos that all fare alike prove less than no variation would suggest."""
    from scipy.stats import t

    groups, used = len(left_out), min(samples, MOST_ROWS)
    error = np.sqrt((groups - 1) * np.var(left_out) * used / samples)
    return float(max(t.ppf(0.975, groups - 1) * error, 2 / (samples + 4)))
