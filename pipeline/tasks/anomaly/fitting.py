"""Fitting an inspector in three passes over the good photos. What is kept of them has a fixed size."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pipeline.tasks.anomaly.threshold import believable

HELD_EVERY, MOST_HELD = 4, 2000  # photos that only the threshold sees
KEPT_PATCHES, KEPT_MAPS = 20_000, 256
ODDEST = 12


class Photo(NamedTuple):
    pixels: Tensor  # as a batch of one
    name: str
    is_held: bool


def fit_inspector(model: Any, batches: Iterable[Any], device: torch.device) -> dict[str, Any]:
    """Returns the scores of the `held_out` photos, and the `oddest` of all as pairs of score and name."""

    def fitted_on() -> Iterator[Tensor]:
        return (photo.pixels for photo in _photos(batches, device) if not photo.is_held)

    model.fit_banks(_sampled_patches(map(model.features, fitted_on())))
    maps = torch.cat([model.distances(pixels).cpu() for pixels in islice(fitted_on(), KEPT_MAPS)])
    # A defect that slipped in would widen what is usual at its place. It is found against the median, and left out.
    peaks = (maps / maps.median(0).values.mean()).flatten(1).amax(1)
    model.fit_places(maps[believable(peaks.tolist()).copy()] if len(maps) > 2 else maps)
    held_out, oddest = [], list[tuple[float, str]]()
    for photo in _photos(batches, device):
        score = float(model(photo.pixels).max())
        oddest = heapq.nlargest(ODDEST, [*oddest, (score, photo.name)])
        if photo.is_held:
            held_out.append(score)
    return {"held_out": held_out, "oddest": list(map(list, oddest))}


def _photos(batches: Iterable[Any], device: torch.device) -> Iterator[Photo]:
    numbers = count()
    for images, _, *meta in batches:
        for row, number in zip(range(len(images)), numbers, strict=False):
            name = getattr(meta[0][row], "file", "") if meta and isinstance(meta[0], list) else ""
            is_held = number % HELD_EVERY == 1 and number < HELD_EVERY * MOST_HELD
            yield Photo(images[row : row + 1].to(device), name or f"photo {number}", is_held)


def _sampled_patches(photos: Iterable[list[Tensor]]) -> list[Tensor]:
    """For each of a photo's maps, an even sample of all photos' cells, in random order."""
    samples: list[Reservoir] = []
    for maps in photos:
        samples = samples or [Reservoir(each.shape[1]) for each in maps]
        for sample, each in zip(samples, maps, strict=True):
            sample.add(each[0].flatten(1).T.cpu())
    return [sample.rows[torch.randperm(min(sample.seen, KEPT_PATCHES))] for sample in samples]


class Reservoir:
    """Every row that it has seen has the same chance of being among those that it keeps."""

    def __init__(self, channels: int) -> None:
        self.rows, self.seen = torch.empty(KEPT_PATCHES, channels), 0

    def add(self, rows: Tensor) -> None:
        numbers = torch.arange(self.seen, self.seen + len(rows))
        drawn = (torch.rand(len(rows), dtype=torch.float64) * (numbers + 1)).long()
        # Of two rows that draw one slot, the later counts; indexing alone would leave that to the threads.
        slots = {slot: row for row, slot in enumerate(torch.where(numbers < KEPT_PATCHES, numbers, drawn).tolist())}
        taken = [slot for slot in slots if slot < KEPT_PATCHES]
        self.rows[taken] = rows[[slots[slot] for slot in taken]]
        self.seen += len(rows)
