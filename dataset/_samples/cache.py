"""Resized images in one block of memory that loader workers share."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pipeline import UsageError


class ImageCache:
    """Each image has a place from the start, filled when it is first read, by whichever process reads it."""

    def __init__(
        self, sizes: Mapping[int, Sequence[int]], count: int, channels: int, limit_mb: int, shared: bool
    ) -> None:
        import torch

        self.places = np.full((count, 3), -1)  # offset, height, width
        self.channels, end = channels, 0
        for image, (height, width) in sizes.items():
            if end + height * width * channels <= limit_mb * 2**20:
                self.places[image] = end, height, width
                end += height * width * channels
        self.pixels, self.stamps = torch.empty(end, dtype=torch.uint8), torch.zeros(count, dtype=torch.int64)
        if shared:
            try:
                self.pixels.share_memory_(), self.stamps.share_memory_()
            except RuntimeError:
                raise UsageError(f"there is no {end >> 20} MB of shared memory; lower PIPELINE.DATA.CACHE_MB") from None

    def get(self, image: int, stamp: int, read: Callable[[], np.ndarray]) -> np.ndarray:
        """The image, which must not be changed in place. It is read anew when the file's stamp has changed."""
        offset, height, width = self.places[image].tolist()
        if offset < 0:
            return read()
        slot = self.pixels.numpy()[offset : offset + height * width * self.channels].reshape(height, width, -1)
        stamps = self.stamps.numpy()
        if stamps[image] != stamp or not stamp:
            fresh = read()
            if fresh.shape != slot.shape:
                return fresh
            slot[:] = fresh
            stamps[image] = stamp  # last, so that no other worker sees a half-written image
        return slot
