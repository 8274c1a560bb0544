"""Writing annotated frames as a video."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from ..manifest import BundleError
from .frames import Video, for_opencv

LIVE_RATE = 10.0  # frames a second
LONGEST_STILL = 20  # frames; of a longer break in a live source, the rest is left out


class Film:
    """An MP4 file with a frame for each of a file's, or one that runs in real time for a live source."""

    def __init__(self, path: Path, source: Video) -> None:
        self._path, self._is_live = path, source.is_live
        self._rate = LIVE_RATE if source.is_live else source.rate
        self._writer: cv2.VideoWriter | None = None
        self._size = 0, 0
        self._frames = 0
        self._tick = -1  # of the film's clock, at the last frame

    def add(self, bgr: np.ndarray, seconds: float) -> None:
        if self._writer is None:
            self._size = bgr.shape[1], bgr.shape[0]
            self._writer = cv2.VideoWriter(
                for_opencv(self._path), cv2.VideoWriter.fourcc(*"mp4v"), self._rate, self._size
            )
        if bgr.shape[1::-1] != self._size:  # a camera can come back in another resolution
            bgr = cv2.resize(bgr, self._size)
        tick = int(seconds * self._rate) if self._is_live else self._tick + 1
        for _ in range(min(tick - self._tick, LONGEST_STILL)):
            self._writer.write(bgr)
            self._frames += 1
        self._tick = tick

    def release(self) -> None:
        if self._writer:
            self._writer.release()

    def finish(self) -> None:
        """OpenCV says nothing when a write fails, so the file is read back."""
        self.release()
        if cv2.VideoCapture(for_opencv(self._path)).get(cv2.CAP_PROP_FRAME_COUNT) != self._frames:
            raise BundleError("could not write all of the video; is the disk full?")
