"""Fitting the memory banks in three passes over the good images. What is kept of them has a fixed size."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pipeline.tasks.anomaly.threshold import inlier_indices

HOLD_OUT_EVERY, MAX_HELD_OUT = 4, 2000  # images that only the threshold sees
MAX_PATCHES, MAX_MAPS = 20_000, 256
MAX_ODDEST = 12


class TrainingImage(NamedTuple):
    pixels: Tensor  # as a batch of one
    name: str
    is_held_out: bool


def fit_memory_banks(model: Any, batches: Iterable[Any], device: torch.device) -> dict[str, list[Any]]:
    """Fit the model. Return the scores of the `held_out` images, and the `oddest` of all as pairs of score and name."""

    def fitted_pixels() -> Iterator[Tensor]:
        return (image.pixels for image in _unbatch(batches, device) if not image.is_held_out)

    model.fit_banks(_sample_patches(map(model.features, fitted_pixels())))
    maps = torch.cat([model.distances(pixels).cpu() for pixels in islice(fitted_pixels(), MAX_MAPS)])
    # A defect that slipped in would widen what is usual at its place. It is found against the median, and left out.
    peaks = (maps / maps.median(0).values.mean()).flatten(1).amax(1)
    model.fit_standardisation(maps[inlier_indices(peaks.tolist()).copy()] if len(maps) > 2 else maps)
    held_out = []
    oddest: list[tuple[float, str]] = []
    for image in _unbatch(batches, device):
        score = float(model(image.pixels).max())
        oddest = heapq.nlargest(MAX_ODDEST, [*oddest, (score, image.name)])
        if image.is_held_out:
            held_out.append(score)
    return {"held_out": held_out, "oddest": list(map(list, oddest))}


def _unbatch(batches: Iterable[Any], device: torch.device) -> Iterator[TrainingImage]:
    index = 0
    for images, _, *meta in batches:
        for row in range(len(images)):
            name = getattr(meta[0][row], "file", "") if meta and isinstance(meta[0], list) else ""
            is_held_out = index % HOLD_OUT_EVERY == 1 and index < HOLD_OUT_EVERY * MAX_HELD_OUT
            yield TrainingImage(images[row : row + 1].to(device), name or f"photo {index}", is_held_out)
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
