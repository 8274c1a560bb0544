"""A whole batch's augmentation in torch, on any device. Nothing here waits for the device."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pipeline.data.formats.shapes import IGNORE_INDEX
from pipeline.data.samples.augment import MOSAIC_TILES, DeviceImage
from pipeline.imaging.images import LUMINANCE, Preprocess
from pipeline.types import Size

MIN_TARGET_ROWS = 16  # a batch's boxes are padded to a power of two, so that few shapes come up
UPLOAD_CHUNK = 64  # images that are in the host's memory at once


def upload_images(
    sizes: Mapping[int, Size], channels: int, read: Callable[[int], np.ndarray], device: torch.device
) -> tuple[Tensor, dict[int, DeviceImage]]:
    """Return every image's pixels end to end on the device, and where each image lies in them."""
    pixels = torch.empty(sum(map(math.prod, sizes.values())), channels, dtype=torch.uint8, device=device)
    image_indices, device_images, start = list(sizes), {}, 0
    with ThreadPoolExecutor() as pool:
        for first in range(0, len(image_indices), UPLOAD_CHUNK):
            chunk = image_indices[first : first + UPLOAD_CHUNK]
            for image_index, image in zip(chunk, pool.map(read, chunk), strict=True):
                end = start + math.prod(sizes[image_index])
                pixels[start:end] = torch.from_numpy(image.reshape(-1, channels))
                device_images[image_index] = DeviceImage(start, (*sizes[image_index], channels))
                start = end
    return pixels, device_images


class DeviceAugmenter:
    """Turns a loader's batch into the model's. Given uploaded `pixels`, it takes the inputs for recorded warps."""

    def __init__(
        self, preprocess: Preprocess, device: torch.device, pixels: Tensor | None, padding_label: int | None
    ) -> None:
        self.preprocess, self.device, self.pixels, self.padding_label = preprocess, device, pixels, padding_label
        self.mean = torch.tensor(preprocess.spec["mean"], device=device)
        self.scale = torch.tensor(preprocess.spec["scale"], device=device)
        self.luminance = torch.tensor(LUMINANCE, device=device)

    def __call__(self, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        inputs, targets = (tensor.to(self.device, non_blocking=True) for tensor in batch)
        if self.padding_label is not None:
            rows = max(1 << (targets.shape[1] - 1).bit_length(), MIN_TARGET_ROWS)
            targets = F.pad(targets, (0, 0, 0, rows - targets.shape[1]), value=self.padding_label)
        if self.pixels is not None:
            images, masks = self._render(self.pixels, inputs[:, 0])
            return self._normalize(images), targets if masks is None else masks
        if inputs.dtype == torch.uint8:
            inputs = self._normalize(inputs.permute(0, 2, 3, 1).float())
        return inputs, targets

    def _normalize(self, images: Tensor) -> Tensor:
        if self.preprocess.color == "GRAY":
            images = (images * self.luminance).sum(3, keepdim=True).round()
        elif self.preprocess.color == "BGR":
            images = images.flip(3)
        return ((images - self.mean) * self.scale).permute(0, 3, 1, 2)

    def _render(self, pixels: Tensor, warps: Tensor) -> tuple[Tensor, Tensor | None]:
        """Apply WarpRecorder's rows. Return images as (batch, height, width, 3), and masks if the pixels have them."""
        rows, columns = (torch.arange(side, device=self.device) for side in self.preprocess.size)
        tiles = warps[:, :MOSAIC_TILES, :, None, None]
        is_right, is_below = columns >= tiles[:, 0, 7], rows[:, None] >= tiles[:, 0, 8]  # of the first tile

        def per_pixel(field: int, dtype: torch.dtype) -> Tensor:
            a, b, c, d = tiles[:, :, field].to(dtype).unbind(1)
            return torch.where(is_below, torch.where(is_right, d, c), torch.where(is_right, b, a))

        start, height, width = (per_pixel(field, torch.long) for field in (0, 1, 2))
        scale_x, scale_y, shift_x, shift_y, cos, sin = (per_pixel(field, torch.float) for field in (3, 4, 5, 6, 9, 10))
        x, y = columns + 0.5 - shift_x, rows[:, None] + 0.5 - shift_y
        x, y = (cos * x + sin * y) / scale_x - 0.5, (cos * y - sin * x) / scale_y - 0.5

        def gather(column: Tensor, row: Tensor, fill: int) -> Tensor:
            inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            return torch.where(inside[..., None], F.embedding((start + row * width + column) * inside, pixels), fill)

        # Bilinear sampling, between the four neighbours.
        left, top = x.floor().long(), y.floor().long()
        a, b, c, d = (gather(left + i, top + j, self.preprocess.pad)[..., :3].float() for j in (0, 1) for i in (0, 1))
        across, down = (x - left)[..., None], (y - top)[..., None]
        images = a.lerp_(b, across).lerp_(c.lerp_(d, across), down).round_()
        colours = warps[:, MOSAIC_TILES].float().view(-1, 3, 4).transpose(1, 2)
        images = torch.baddbmm(colours[:, 3:], images.flatten(1, 2), colours[:, :3]).view_as(images)
        masks = gather(x.round().long(), y.round().long(), IGNORE_INDEX)[..., 3] if pixels.shape[1] == 4 else None
        return images.round_().clamp_(0, 255), masks
