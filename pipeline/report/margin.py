"""A metric's confidence interval by the jackknife, which suits any metric."""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.types import Row

MAX_PARTS = 20
MAX_ROWS = 1000  # of a larger split, only about that many are used, and the result is scaled


class Jackknife(NamedTuple):
    left_out: list[float]  # the metric without each part in turn
    groups: int  # of related photos, in the whole split
    used_share: float  # of those
    digest: int  # of the parts. Two runs' values can be paired if it is the same


def jackknife(rows: Sequence[Row], groups: np.ndarray, metric: Callable[[Sequence[Row]], float]) -> Jackknife | None:
    """Deal the groups of related photos into parts, and take the metric without each. None if that can't be done."""
    names = [Path(row["truth"].file).name for row in rows]
    by_name = sorted(range(len(rows)), key=names.__getitem__)  # so that the parts match across runs
    ordered = list(dict.fromkeys(groups[by_name].tolist()))
    count = min(len(ordered), max(len(ordered) * MAX_ROWS // len(rows), MAX_PARTS))
    used = [ordered[index] for index in np.linspace(0, len(ordered) - 1, count).astype(int)]
    part_of = {group: turn % MAX_PARTS for turn, group in enumerate(used)}
    parts = [(rows[index], part_of[groups[index]]) for index in by_name if groups[index] in part_of]
    if count < 2:
        return None
    values = [metric([row for row, part in parts if part != out]) for out in range(min(count, MAX_PARTS))]
    digest = zlib.crc32(bytes(part for _, part in parts))
    return Jackknife(values, len(ordered), count / len(ordered), digest) if np.isfinite(values).all() else None


def jackknife_margin(left_out: Sequence[float] | np.ndarray, groups: int, used_share: float = 1) -> float:
    """Return half the width of the 95% interval."""
    from scipy.stats import t

    degrees = len(left_out) - 1
    standard_error = np.sqrt(degrees * np.var(left_out) * used_share)
    # Near 0 and 1 the groups all fare alike, which proves less than their lack of variation suggests.
    floor = 2 / (groups + 4) * (2 * abs(np.mean(left_out)) - 1) ** 2
    return float(min(max(t.ppf(0.975, degrees) * standard_error, floor), 1))
