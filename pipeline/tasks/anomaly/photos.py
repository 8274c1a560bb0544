"""The photos that an inspector is fitted on, each seen as it is and as a line might change it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from easydict import EasyDict
from torch import Tensor

from pipeline.imaging.images import Preprocess
from pipeline.runtime.image import resize
from pipeline.tasks.anomaly.changes import random_change, without_washout
from pipeline.types import Size, Truth


class Photo(NamedTuple):
    name: str
    inputs: Tensor
    size: Size  # before it was resized


class SeenPhoto(NamedTuple):
    """What a model makes of each view of a photo. The first view is the unchanged one."""

    name: str
    features: list[list[Tensor]]
    readings: Tensor


def unbatch(batches: Iterable[Any]) -> Iterator[Photo]:
    index = 0
    for images, _, *meta in batches:
        for row, inputs in enumerate(images.cpu()):
            truth = meta[0][row] if meta and isinstance(meta[0], list) else None
            name, size = (truth.file, truth.size) if isinstance(truth, Truth) else ("", inputs.shape[1:])
            yield Photo(name or f"photo {index}", inputs, size)
            index += 1


@dataclass
class Viewer:
    """Shows photos to a model."""

    model: Any
    device: torch.device
    preprocess: Preprocess
    augment: EasyDict
    rng: np.random.Generator

    def see(self, photo: Photo, num_views: int) -> SeenPhoto:
        views = [photo.inputs, *(self._change(photo) for _ in range(num_views - 1))]
        features, readings = [], []
        for view in views:
            levels, reading = self.model.look(view[None].to(self.device, memory_format=torch.channels_last))
            features.append([patches.to("cpu", torch.float16) for patches in levels])
            readings.append(reading.cpu())
        return SeenPhoto(photo.name, features, torch.cat(readings))

    def _change(self, photo: Photo) -> Tensor:
        """Return a changed input. A photo that was enlarged is changed at its own size, as its camera would do it."""
        pixels = self.preprocess.denormalize(photo.inputs)
        scales = np.minimum(np.divide(photo.size, self.preprocess.scaled_size(photo.size)), 1)
        height, width = np.ceil(scales * pixels.shape[:2]).astype(int).tolist()
        change = without_washout(random_change(self.augment, self.rng), pixels)
        changed = change.apply(resize(pixels, (height, width)), self.rng)
        return self.preprocess.normalize(resize(changed, pixels.shape[:2]))


def all_views(photos: Iterable[SeenPhoto]) -> Sequence[list[Tensor]]:
    return [view for photo in photos for view in photo.features]
