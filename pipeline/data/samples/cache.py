"""Resized images in one block of memory that loader workers share."""

import os
import shutil
from collections.abc import Callable, Mapping

import numpy as np

from pipeline.log import log
from pipeline.types import Size

SHARED_MEMORY = "/dev/shm"  # on Linux. Docker gives it 64 MB by default


class ImageCache:
    """Each image has a slot from the start, which is filled by whichever process first reads it."""

    def __init__(self, sizes: Mapping[int, Size], count: int, channels: int, limit_mb: int, shared: bool) -> None:
        self.channels = channels
        requested = min(limit_mb * 2**20, sum(height * width * channels for height, width in sizes.values()))
        capacity = requested
        if shared and os.path.isdir(SHARED_MEMORY):  # batches and the next split need some of it too
            capacity = min(requested, shutil.disk_usage(SHARED_MEMORY).free // 2)
        self._allocate(sizes, count, capacity)
        while shared and capacity and not self._try_to_share():
            capacity //= 2
            self._allocate(sizes, count, capacity)
        if capacity < requested:
            log.warning(
                f"shared memory is short, so the image cache has {capacity >> 20} MB, not {requested >> 20}, and "
                "loading is slower. In Docker, add --shm-size 2g"
            )

    def _allocate(self, sizes: Mapping[int, Size], count: int, capacity: int) -> None:
        import torch

        self.slots = np.full((count, 3), -1)  # offset, height, width
        end = 0
        for image_index, (height, width) in sizes.items():
            if end + height * width * self.channels <= capacity:
                self.slots[image_index] = end, height, width
                end += height * width * self.channels
        self.pixels, self.stamps = torch.empty(end, dtype=torch.uint8), torch.zeros(count, dtype=torch.int64)

    def _try_to_share(self) -> bool:
        try:
            self.pixels.share_memory_()
            self.stamps.share_memory_()
        except RuntimeError:
            return False
        return True

    def get(self, image_index: int, stamp: int, read: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the image, reading it anew if its file's stamp has changed. It must not be changed in place."""
        offset, height, width = self.slots[image_index].tolist()
        if offset < 0:
            return read()
        slot = self.pixels.numpy()[offset : offset + height * width * self.channels].reshape(height, width, -1)
        stamps = self.stamps.numpy()
        if stamps[image_index] != stamp or not stamp:
            image = read()
            if image.shape != slot.shape:
                return image
            slot[:] = image
            stamps[image_index] = stamp  # last, so that no other worker sees a half-written image
        return slot
