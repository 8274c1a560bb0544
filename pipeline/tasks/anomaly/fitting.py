"""Fitting the memory banks in three passes over the good images. What is kept of them has a fixed size."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.data.groups.grouping import Grouping
from pipeline.tasks.anomaly.threshold import inlier_indices

HOLD_OUT_EVERY, MAX_HELD_OUT = 4, 2000  # parts that only the threshold sees
MAX_PATCHES, MAX_MAPS = 20_000, 256
MAX_ODDEST = 12


class HoldOut(NamedTuple):
    """The files that are kept out of the fitting, and those of them whose scores set the threshold."""

    unfitted: set[str]
    scored: set[str]

    @classmethod
    def by_group(cls, files: list[str], grouping: Grouping, seed: int) -> "HoldOut":
        """Hold out every fourth group. A part's other shots would count it again, but a video's frames all count."""
        order = np.random.default_rng(seed).permutation(len(files))
        names, grouping = np.array(files)[order], grouping.take(order).at_least(HOLD_OUT_EVERY)
        is_held_out, counts = grouping.deal(HOLD_OUT_EVERY) == 1, grouping.is_stretch
        counts[np.unique(grouping.groups, return_index=True)[1]] = True
        unfitted = names[is_held_out | grouping.gap_around(is_held_out)]
        return cls(set(unfitted.tolist()), set(names[is_held_out & counts][:MAX_HELD_OUT].tolist()))


class TrainingImage(NamedTuple):
    pixels: Tensor  # as a batch of one
    name: str
    is_held_out: bool
    sets_threshold: bool


def fit_memory_banks(
    model: Any, batches: Iterable[Any], device: torch.device, hold_out: HoldOut | None
) -> dict[str, list[Any]]:
    """Fit the model. Return the scores of the `held_out` images, and the `oddest` of all as pairs of score and name.

    With no `hold_out`, every fourth image is held out, and sets the threshold.
    """

    def fitted_pixels() -> Iterator[Tensor]:
        return (image.pixels for image in _unbatch(batches, device, hold_out) if not image.is_held_out)

    model.fit_banks(_sample_patches(map(model.features, fitted_pixels())))
    maps = torch.cat([model.distances(pixels).cpu() for pixels in islice(fitted_pixels(), MAX_MAPS)])
    # A defect that slipped in would widen what is usual at its place. It is found against the median, and left out.
    peaks = (maps / maps.median(0).values.mean()).flatten(1).amax(1)
    model.fit_standardisation(maps[inlier_indices(peaks.tolist()).copy()] if len(maps) > 2 else maps)
    held_out = []
    oddest: list[tuple[float, str]] = []
    for image in _unbatch(batches, device, hold_out):
        score = float(model(image.pixels).max())
        oddest = heapq.nlargest(MAX_ODDEST, [*oddest, (score, image.name)])
        if image.sets_threshold:
            held_out.append(score)
    return {"held_out": held_out, "oddest": list(map(list, oddest))}


def _unbatch(batches: Iterable[Any], device: torch.device, hold_out: HoldOut | None) -> Iterator[TrainingImage]:
    index = 0
    for images, _, *meta in batches:
        for row in range(len(images)):
            name = getattr(meta[0][row], "file", "") if meta and isinstance(meta[0], list) else ""
            is_fourth = index % HOLD_OUT_EVERY == 1 and index < HOLD_OUT_EVERY * MAX_HELD_OUT
            roles = (name in hold_out.unfitted, name in hold_out.scored) if hold_out else (is_fourth, is_fourth)
            yield TrainingImage(images[row : row + 1].to(device), name or f"photo {index}", *roles)
            index += 1


def _sample_patches(features: Iterable[list[Tensor]]) -> list[Tensor]:
    """Return an even sample of all images' patches for each feature level, in random order."""
    reservoirs: list[Reservoir] = []
    for levels in features:
        reservoirs = reservoirs or [Reservoir(level.shape[1]) for level in levels]
        for reservoir, level in zip(reservoirs, levels, strict=True):
            reservoir.add(level[0].flatten(1).T.cpu())
    return [reservoir.rows[torch.randperm(min(reservoir.seen, MAX_PATCHES))] for reservoir in reservoirs]


class Reservoir:
    """Reservoir sampling: every row that it has seen has the same chance of being among those that it keeps."""

    def __init__(self, channels: int) -> None:
        self.rows = torch.empty(MAX_PATCHES, channels)
        self.seen = 0

    def add(self, rows: Tensor) -> None:
        indices = torch.arange(self.seen, self.seen + len(rows))
        drawn = (torch.rand(len(rows), dtype=torch.float64) * (indices + 1)).long()
        slots = torch.where(indices < MAX_PATCHES, indices, drawn).tolist()
        # Of two rows that draw one slot, the later counts; indexing alone would leave that to the threads.
        row_for_slot = {slot: row for row, slot in enumerate(slots) if slot < MAX_PATCHES}
        self.rows[list(row_for_slot)] = rows[list(row_for_slot.values())]
        self.seen += len(rows)
