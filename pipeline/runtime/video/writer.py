"""Writing annotated frames as a video."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ..manifest import BundleError
from .capture import import_pyav
from .reader import VideoReader

TICKS = 90_000  # in a second
MAX_LIVE_GAP_SECONDS = 2.0  # of a longer break in a live source, the rest is left out
# A fragment goes to the disk each second, and needs no index at the file's end.
FRAGMENTED = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}
QUICK_H264 = {"preset": "superfast", "tune": "zerolatency"}


class VideoWriter:
    """Writes an MP4 file that plays in a browser, up to its last second even if this process is killed."""

    def __init__(self, path: Path, source: VideoReader) -> None:
        self._av, self._path, self._source = import_pyav(), path, source
        self._container: Any = None
        self._stream: Any = None
        self._seconds, self._tick = 0.0, -1  # of the last frame, in the source and in the file

    def add(self, bgr: np.ndarray, seconds: float) -> None:
        gap = min(seconds - self._seconds, MAX_LIVE_GAP_SECONDS) if self._source.is_live else seconds - self._seconds
        self._seconds, self._tick = seconds, self._tick + max(round(gap * TICKS), 1) if self._stream else 0
        even = np.pad(bgr, [(0, len(bgr) % 2), (0, bgr.shape[1] % 2), (0, 0)], "edge")  # as H.264 needs
        frame = self._av.VideoFrame.from_ndarray(even, "bgr24")
        frame.pts, frame.time_base = self._tick, Fraction(1, TICKS)
        with self._reporting_failure():
            self._stream = self._stream or self._open(frame.width, frame.height)
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        if self._container:
            with self._reporting_failure():
                self._container.mux(self._stream.encode(None))
                self._container.close()
            self._container = None

    def _open(self, width: int, height: int) -> Any:
        self._container = self._av.open(str(self._path.absolute()), "w", "mp4", container_options=FRAGMENTED)
        stream = self._container.add_stream("h264", Fraction(self._source.fps).limit_denominator(1001), QUICK_H264)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
        stream.time_base = encoder.time_base = Fraction(1, TICKS)
        return stream

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        """Turn FFmpeg's error into ours, and remove the file if none of it plays."""
        try:
            yield
        except self._av.FFmpegError as error:
            container, self._container = self._container, None
            with contextlib.suppress(self._av.FFmpegError):
                container.close()
            try:
                with self._av.open(str(self._path.absolute())) as written:
                    next(written.decode(video=0))
            except (self._av.FFmpegError, StopIteration, IndexError):
                self._path.unlink(missing_ok=True)
            raise BundleError(f"could not write all of {self._path} ({error.strerror}); is the disk full?") from None
