"""Resized images in one block of memory that loader workers share."""

import math
import os
import shutil
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pipeline.log import log

SHARED_MEMORY = "/dev/shm"  # on Linux. Docker gives it 64 MB by default


class ImageCache:
    """Each image has a place from the start, filled when it is first read, by whichever process reads it."""

    def __init__(
        self, sizes: Mapping[int, Sequence[int]], count: int, channels: int, limit_mb: int, shared: bool
    ) -> None:
        self.channels = channels
        wanted = min(limit_mb * 2**20, sum(height * width * channels for height, width in sizes.values()))
        room = int(min(wanted, _shared_room())) if shared else wanted
        self._lay_out(sizes, count, room)
        while shared and room and not self._share():
            room //= 2
            self._lay_out(sizes, count, room)
        if room < wanted:
            log.warning(
                f"shared memory is short, so the image cache has {room >> 20} MB, not {wanted >> 20}, and loading is "
                "slower. In Docker, add --shm-size 2g"
            )

    def _lay_out(self, sizes: Mapping[int, Sequence[int]], count: int, room: int) -> None:
        import torch

        self.places = np.full((count, 3), -1)  # offset, height, width
        end = 0
        for image, (height, width) in sizes.items():
            if end + height * width * self.channels <= room:
                self.places[image] = end, height, width
                end += height * width * self.channels
        self.pixels, self.stamps = torch.empty(end, dtype=torch.uint8), torch.zeros(count, dtype=torch.int64)

    def _share(self) -> bool:
        try:
            self.pixels.share_memory_()
            self.stamps.share_memory_()
        except RuntimeError:
            return False
        return True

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


def _shared_room() -> float:
    """Half of what is free, since batches and the next split need some too."""
    return shutil.disk_usage(SHARED_MEMORY).free / 2 if os.path.isdir(SHARED_MEMORY) else math.inf
