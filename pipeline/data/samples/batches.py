"""A whole batch's augmentation in torch, on any device. Nothing here waits for the device."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pipeline.data.formats.shapes import IGNORE
from pipeline.data.samples.canvas import PARTS, Held
from pipeline.imaging.images import Preprocess

FEWEST_ROWS = 16  # of a batch's boxes, which are padded to a power of two so that few shapes come up
LUMINANCE = (0.299, 0.587, 0.114)


def hold(
    sizes: Mapping[int, Sequence[int]], channels: int, read: Callable[[int], np.ndarray], device: torch.device
) -> tuple[Tensor, dict[int, Held]]:
    """Every image's pixels, end to end on the device, and where each lies."""
    starts = np.cumsum([0, *(height * width for height, width in sizes.values())]).tolist()
    store, images = torch.empty(starts[-1], channels, dtype=torch.uint8, device=device), list(sizes)
    with ThreadPoolExecutor() as pool:
        for first in range(0, len(images), 64):  # so that few are in the host's memory at once
            for number, pixels in enumerate(pool.map(read, images[first : first + 64]), first):
                store[starts[number] : starts[number + 1]] = torch.from_numpy(pixels.reshape(-1, channels))
    return store, {image: Held(start, (*sizes[image], channels)) for image, start in zip(images, starts, strict=False)}


class Finisher:
    """From what the loader gave to the batch that the model gets. With a store, the inputs are recorded warps."""

    def __init__(
        self, preprocess: Preprocess, device: torch.device, store: Tensor | None, padding: float | None
    ) -> None:
        self.preprocess, self.device, self.store, self.padding = preprocess, device, store, padding
        self.mean, self.scale = (torch.tensor(preprocess.spec[key], device=device) for key in ("mean", "scale"))
        self.luminance = torch.tensor(LUMINANCE, device=device)

    def __call__(self, batch: Sequence[Any]) -> tuple[Tensor, Tensor]:
        inputs, targets = (tensor.to(self.device, non_blocking=True) for tensor in batch)
        if self.padding is not None:
            rows = max(1 << (targets.shape[1] - 1).bit_length(), FEWEST_ROWS)
            targets = F.pad(targets, (0, 0, 0, rows - targets.shape[1]), value=self.padding)
        if self.store is not None:
            pixels, masks = self.paint(self.store, inputs[:, 0])
            return self.normalize(pixels), targets if masks is None else masks
        return self.normalize(inputs.permute(0, 2, 3, 1).float()) if inputs.dtype == torch.uint8 else inputs, targets

    def normalize(self, pixels: Tensor) -> Tensor:
        if self.preprocess.color != "RGB":
            grey = self.preprocess.color == "GRAY"
            pixels = (pixels * self.luminance).sum(3, keepdim=True).round() if grey else pixels.flip(3)
        return ((pixels - self.mean) * self.scale).permute(0, 3, 1, 2)

    def paint(self, store: Tensor, warps: Tensor) -> tuple[Tensor, Tensor | None]:
        """Pixels as (batch, height, width, 3), and masks if the store has them."""
        rows, columns = (torch.arange(side, device=self.device) for side in self.preprocess.size)
        parts = warps[:, :PARTS, :, None, None]
        right, below = columns >= parts[:, 0, 7], rows[:, None] >= parts[:, 0, 8]  # of the first tile

        def of_each_pixel(field: int, dtype: torch.dtype) -> Tensor:
            a, b, c, d = parts[:, :, field].to(dtype).unbind(1)
            return torch.where(below, torch.where(right, d, c), torch.where(right, b, a))

        start, height, width = (of_each_pixel(field, torch.long) for field in range(3))
        scale_x, scale_y, shift_x, shift_y = (of_each_pixel(field, torch.float) for field in range(3, 7))
        cos, sin = (of_each_pixel(field, torch.float) for field in (9, 10))
        x, y = columns + 0.5 - shift_x, rows[:, None] + 0.5 - shift_y
        x, y = (cos * x + sin * y) / scale_x - 0.5, (cos * y - sin * x) / scale_y - 0.5

        def fetch(column: Tensor, row: Tensor, outside: int) -> Tensor:
            inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            return torch.where(inside[..., None], F.embedding((start + row * width + column) * inside, store), outside)

        left, top = x.floor().long(), y.floor().long()
        a, b, c, d = (fetch(left + i, top + j, self.preprocess.pad)[..., :3].float() for j in (0, 1) for i in (0, 1))
        across, down = (x - left)[..., None], (y - top)[..., None]
        pixels = a.lerp_(b, across).lerp_(c.lerp_(d, across), down).round_()
        colours = warps[:, PARTS].float().view(-1, 3, 4).transpose(1, 2)
        pixels = torch.baddbmm(colours[:, 3:], pixels.flatten(1, 2), colours[:, :3]).view_as(pixels)
        masks = fetch(x.round().long(), y.round().long(), IGNORE)[..., 3] if store.shape[1] == 4 else None
        return pixels.round_().clamp_(0, 255), masks
