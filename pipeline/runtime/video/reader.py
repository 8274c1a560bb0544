"""The frames of a video file, a camera or a network stream, decoded on a thread beside the caller's work."""

import atexit
import contextlib
import os
import queue
import sys
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..manifest import BundleError
from .addresses import ESCAPING, HOST_AND_PORT, SCHEMES, URL, has_unescaped_password, is_camera, redact_source
from .capture import DEFAULT_FPS, SILENT_SECONDS, CameraCapture, Capture, FfmpegCapture, import_pyav
from .timeline import Timeline

MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 5.0  # between tries to reconnect
POLL_SECONDS = 0.05
REMEMBERED_PICTURES = 1000  # more than the three segments by which HLS goes back when it is opened


class VideoFrame(NamedTuple):
    number: int  # from 0, counting dropped and damaged frames too
    seconds: float  # from the start
    bgr: np.ndarray


def print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


class VideoReader:
    """Iterates once over a source's frames, all in the size of the first, so that lines keep their place.

    A live source is opened again whenever it breaks, and its frames are dropped while the caller is behind.
    `stop()` ends at the next frame, also from a signal handler.

    Args:
        is_patient: Whether to wait for a camera or a stream that is not there yet, or that says that it has ended.
    """

    def __init__(
        self, source: str | Path | int, warn: Callable[[str], None] = print_warning, is_patient: bool = False
    ) -> None:
        self._source, self._warn, self._is_camera = str(source), warn, is_camera(source)
        self.name = f"camera {source}" if self._is_camera else redact_source(source)
        url = URL.match(self._source)
        if url and url[1].lower() not in SCHEMES:
            raise BundleError(f"{self.name}: a stream's address starts with one of {', '.join(SCHEMES)}")
        if not (self._is_camera or url or os.path.exists(self._source)):
            advice = "; a stream's address starts with rtsp:// or http://" if HOST_AND_PORT.match(self._source) else ""
            raise BundleError(f"there is no {self.name}{advice}")
        if url and has_unescaped_password(self._source):
            raise BundleError(f"the stream's address can't be told from its password. {ESCAPING}")
        if not self._is_camera:
            import_pyav()  # which no waiting would bring
        self.is_live, self.fps, self.count, self.silent_seconds = True, DEFAULT_FPS, 0, SILENT_SECONDS
        self.dropped = self.damaged = 0
        self.trouble = ""  # why a live source gives no frames now
        self._is_patient = is_patient and bool(url or self._is_camera)
        self._is_stopped = False
        self._number = 0
        self._size = self._latest_size = (0, 0)  # width and height
        self._timeline = Timeline()
        self._given: deque[tuple[float | None, int]] = deque(maxlen=REMEMBERED_PICTURES)  # stamps and checksums
        self._first_given: tuple[float | None, int] | None = None
        self._queue: queue.Queue[VideoFrame] = queue.Queue(1)
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._read, daemon=True)
        try:
            self._capture = None if self._is_patient else self._open()
        except BundleError as error:
            raise BundleError(f"nothing in {self.name} could be read: {error}") from None

    def __iter__(self) -> Iterator[VideoFrame]:
        self._thread.start()
        atexit.register(self.close)  # Python may abort if it ends while OpenCV is reading
        try:
            while not self._is_stopped and (self._thread.is_alive() or not self._queue.empty()):
                try:
                    frame = self._queue.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    continue
                yield frame
        finally:
            self.close()
        if self._failure:
            reason = self._failure if isinstance(self._failure, BundleError) else type(self._failure).__name__
            raise BundleError(f"reading {self.name} failed after {self._number} frames: {reason}")

    def stop(self) -> None:
        self._is_stopped = True

    def close(self) -> None:
        self.stop()
        atexit.unregister(self.close)
        if self._thread.is_alive():  # it lets go of the source itself; a silent stream isn't worth waiting for
            self._thread.join(None if self._is_camera else 1)
        elif self._capture:
            self._capture.close()

    def _open(self) -> Capture:
        capture = CameraCapture(self._source) if self._is_camera else FfmpegCapture(self._source)
        if not self._number:
            self.is_live, self.fps, self.count = capture.is_live, capture.fps, capture.count
            self.silent_seconds = capture.silent_seconds
        return capture

    def _read(self) -> None:
        try:
            pause, frames = 0.0, -1
            while not (self._is_stopped or self._read_until_break()):
                pause = MIN_RETRY_SECONDS if self._number > frames else min(2 * pause, MAX_RETRY_SECONDS)
                until, frames = time.monotonic() + pause, self._number
                while not self._is_stopped and time.monotonic() < until:
                    time.sleep(POLL_SECONDS)
        except Exception as error:  # for the caller's thread to raise
            self._failure = error
        if self.damaged and not self.is_live:  # a stream that is joined between two key frames always has some
            self._warn(f"{self.name} has damaged frames: {self.damaged} of {self._number} were skipped")

    def _read_until_break(self) -> bool:
        """Read one opening of the source. Return whether the source has ended for good."""
        try:
            with contextlib.closing(self._capture or self._open()) as capture:
                self._capture = None
                is_new = self._hand_over_all(capture)
        except BundleError as error:
            if not self.is_live:
                raise
            self._note_trouble(str(error))
            return False
        if capture.is_cut_short:
            self._warn(
                f"{self.name} seems to be cut short: {self._number} frames were read, "
                f"of the {self.count} that it states"
            )
        if self._is_stopped or not self.is_live or not (is_new or self._is_patient):
            return True
        self._note_trouble("it has ended")
        return False

    def _note_trouble(self, reason: str) -> None:
        if not self.trouble:
            state = "has broken off" if self._number else "can't be read"
            self._warn(f"{self.name} {state} ({reason}); trying to reconnect")
        self.trouble = reason

    def _hand_over_all(self, capture: Capture) -> bool:
        """Hand over the pictures that are new. Return False for a stream that turns out to be a finished recording."""
        if self.is_live and not capture.is_live:
            return False
        self._timeline.restart(capture.is_live, capture.fps)
        is_catching_up = capture.has_history
        for bgr, stamp in capture.pictures():
            if self._is_stopped:
                break
            if bgr is None:
                self.damaged += 1
                self._number += 1
                continue
            identity = stamp, zlib.crc32(bgr[::16, ::16].tobytes())
            if is_catching_up and identity == self._first_given and not capture.is_segmented:
                return False
            if is_catching_up and identity in self._given:  # giving it again would count its objects twice
                self._timeline.stamp = stamp
                continue
            is_catching_up, self._first_given = False, self._first_given or identity
            self._given.append(identity)
            self._hand_over(bgr, stamp)
            self._number += 1
        return True

    def _hand_over(self, bgr: np.ndarray, stamp: float | None) -> None:
        """Wait for the caller to take the frame before, but of a live source only until this one is due."""
        if self.trouble:
            self.trouble = ""
            self._warn(f"{self.name} is back")
        frame = VideoFrame(self._number, self._timeline.place(stamp, self._number), self._resize(bgr))
        while not self._is_stopped:
            wait = min(self._timeline.seconds_until_due(), POLL_SECONDS) if self.is_live else POLL_SECONDS
            if wait <= 0:
                with contextlib.suppress(queue.Empty):
                    self._queue.get_nowait()
                    self.dropped += 1
            with contextlib.suppress(queue.Full):
                self._queue.put(frame, timeout=max(wait, 0))
                return

    def _resize(self, bgr: np.ndarray) -> np.ndarray:
        size = bgr.shape[1], bgr.shape[0]
        self._size = self._size if any(self._size) else size
        if size not in (self._size, self._latest_size):
            self._warn(
                "{} now has {} by {} pixels, which are resized to {} by {}".format(self.name, *size, *self._size)
            )
        self._latest_size = size
        return bgr if size == self._size else cv2.resize(bgr, self._size, interpolation=cv2.INTER_AREA)
