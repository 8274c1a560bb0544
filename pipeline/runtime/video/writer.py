"""Writing annotated frames as a video."""

from pathlib import Path

import cv2
import numpy as np

from ..manifest import BundleError
from .reader import VideoReader, opencv_path

LIVE_FPS = 10.0
MAX_REPEATED_FRAMES = 20  # of a longer break in a live source, the rest is left out


class VideoWriter:
    """Writes an MP4 file: frame for frame from a file, and in real time from a live source."""

    def __init__(self, path: Path, source: VideoReader) -> None:
        self._path = path
        self._is_live = source.is_live
        self._fps = LIVE_FPS if source.is_live else source.fps
        self._writer: cv2.VideoWriter | None = None
        self._size = 0, 0
        self._frame_count = 0
        self._tick = -1  # of the output's clock, at the last frame

    def add(self, bgr: np.ndarray, seconds: float) -> None:
        if self._writer is None:
            self._size = bgr.shape[1], bgr.shape[0]
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(opencv_path(self._path), codec, self._fps, self._size)
        if bgr.shape[1::-1] != self._size:  # a camera can come back in another resolution
            bgr = cv2.resize(bgr, self._size)
        tick = int(seconds * self._fps) if self._is_live else self._tick + 1
        for _ in range(min(tick - self._tick, MAX_REPEATED_FRAMES)):
            self._writer.write(bgr)
            self._frame_count += 1
        self._tick = tick

    def release(self) -> None:
        if self._writer:
            self._writer.release()

    def finish(self) -> None:
        """Close the file and read it back, since OpenCV says nothing when a write fails."""
        self.release()
        if cv2.VideoCapture(opencv_path(self._path)).get(cv2.CAP_PROP_FRAME_COUNT) != self._frame_count:
            raise BundleError("could not write all of the video; is the disk full?")
