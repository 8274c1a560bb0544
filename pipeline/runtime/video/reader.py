"""The frames of a video file, a camera or a network stream, decoded on a thread beside the caller's work."""

import atexit
import contextlib
import os
import queue
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..manifest import BundleError

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".3gp",
                  ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".vob", ".h264", ".h265", ".hevc", ".mjpeg")  # fmt: skip
SCHEMES = ("rtsp", "rtsps", "http", "https")
URL = re.compile(r"(\w+)://(?:.*@)?([^?#]*)", re.DOTALL)  # a password may itself hold @, / or #
DEFAULT_FPS = 25.0  # where a source states none
TIMEOUT_MS = 5000  # a stream that sends nothing for this long has broken
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 5.0  # between tries to reconnect
POLL_SECONDS = 0.05
FFMPEG_QUIET = "-8"


class VideoFrame(NamedTuple):
    number: int  # from 0, counting dropped frames too
    seconds: float  # from the start
    bgr: np.ndarray


def is_video(source: str | Path | int) -> bool:
    """Return whether the source names a camera, a stream or a video file. A file's name comes first."""
    text = str(source)
    if os.path.isfile(text) or os.path.isdir(text):
        return os.path.isfile(text) and Path(text).suffix.lower() in VIDEO_SUFFIXES
    return text.isdecimal() or bool(URL.match(text)) or Path(text).is_char_device()


def redact_source(source: str | Path | int) -> str:
    """Return a name for messages: of a URL only its host, since cameras take passwords in its path and query too."""
    url = URL.match(str(source))
    if not url:
        return str(source)
    if re.search("[/?#].*@", str(source).partition("://")[2]):  # what looks like the host may be a password's end
        return f"{url[1]}://..."
    return f"{url[1]}://{url[2].partition('/')[0]}"


def opencv_path(path: Path) -> str:
    """Return a path that OpenCV can open. It crashes on a name that isn't UTF-8, so it gets a link to such a file."""
    name = str(path.absolute())
    if name == name.encode(errors="replace").decode():
        return name
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    link = Path(folder, f"video{path.suffix}")
    link.symlink_to(name)
    return str(link)


def print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


class VideoReader:
    """Iterates once over every frame of a file, or over the newest frames of a live source.

    A live source is opened again whenever it breaks. `stop()` ends at the next frame, also from a signal handler.
    """

    def __init__(self, source: str | Path | int, warn: Callable[[str], None] = print_warning) -> None:
        self._source = source
        self._warn = warn
        text = str(source)
        is_camera = isinstance(source, int) or (text.isdecimal() and not os.path.isfile(text))
        self._camera = int(text) if is_camera else None
        url = URL.match(text)
        self._scheme = url[1].lower() if url else ""
        self.name = f"camera {source}" if is_camera else redact_source(source)
        if self._scheme and self._scheme not in SCHEMES:
            raise BundleError(f"{self.name}: a stream's address starts with one of {', '.join(SCHEMES)}")
        if not (is_camera or self._scheme or os.path.exists(text)):
            raise BundleError(f"there is no {self.name}")
        self._capture = self._open()
        if not self._capture.isOpened():
            advice = "; check its address, user and password" if self._scheme else ""
            raise BundleError(f"nothing in {self.name} could be read{advice}")
        fps, count = (self._capture.get(field) for field in (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        is_download = self._scheme.startswith("http") and count > 0
        self.is_live = is_camera or not (is_download or os.path.isfile(text))
        self.fps = fps if 0 < fps <= 1000 else DEFAULT_FPS
        self.count = 0 if self.is_live else max(int(count), 0)  # the frames that it states
        self.dropped = 0
        self._is_stopped = False
        self._queue: queue.Queue[VideoFrame] = queue.Queue(1)
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._read, daemon=True)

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
            raise BundleError(f"reading {self.name} failed: {type(self._failure).__name__}")

    def stop(self) -> None:
        self._is_stopped = True

    def close(self) -> None:
        self.stop()
        atexit.unregister(self.close)
        if self._thread.is_alive():
            self._thread.join()
        self._capture.release()

    def _open(self) -> cv2.VideoCapture:
        if self._camera is not None:
            return cv2.VideoCapture(self._camera)
        if self._scheme:  # only FFmpeg, since other readers print the whole address when they fail
            os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", FFMPEG_QUIET)  # it prints a playlist's addresses too
            address = self._scheme + str(self._source)[len(self._scheme) :]
            if not hasattr(cv2, "CAP_PROP_OPEN_TIMEOUT_MSEC"):  # before 4.5.4, OpenCV has only its own limit of 30 s
                return cv2.VideoCapture(address, cv2.CAP_FFMPEG)
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 2 * TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, TIMEOUT_MS]
            return cv2.VideoCapture(address, cv2.CAP_FFMPEG, limits)
        capture = cv2.VideoCapture(opencv_path(Path(str(self._source))))
        # OpenCV 4.11 leaves a phone's upright video on its side otherwise.
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return capture

    def _read(self) -> None:
        try:
            if self.is_live:
                self._read_live()
            else:
                self._read_file()
        except Exception as error:  # for the caller's thread to raise
            self._failure = error

    def _read_file(self) -> None:
        number, seconds = 0, -1 / self.fps
        while not self._is_stopped:
            _, bgr = self._capture.read()
            if bgr is None:
                break
            stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000  # phones film at an uneven rate
            seconds = stamp if stamp > seconds else seconds + 1 / self.fps
            self._enqueue(VideoFrame(number, seconds, bgr))
            number += 1
        if number < self.count and not self._is_stopped:
            self._warn(
                f"{self.name} seems to be cut short: {number} frames were read, of the {self.count} that it states"
            )

    def _enqueue(self, frame: VideoFrame) -> None:
        while not self._is_stopped:
            with contextlib.suppress(queue.Full):
                self._queue.put(frame, timeout=POLL_SECONDS)
                return

    def _read_live(self) -> None:
        start = time.monotonic()
        number, pause = 0, 0.0
        while not self._is_stopped:
            _, bgr = self._capture.read()
            if bgr is None:
                if not pause:
                    self._warn(f"{self.name} has broken off; trying to reconnect")
                pause = min(2 * pause, MAX_RETRY_SECONDS) or MIN_RETRY_SECONDS
                self._reconnect(pause)
                continue
            if pause:
                self._warn(f"{self.name} is back")
            with contextlib.suppress(queue.Empty):
                self._queue.get_nowait()
                self.dropped += 1
            self._queue.put(VideoFrame(number, time.monotonic() - start, bgr))
            number, pause = number + 1, 0.0

    def _reconnect(self, pause: float) -> None:
        self._capture.release()
        until = time.monotonic() + pause
        while not self._is_stopped and time.monotonic() < until:
            time.sleep(POLL_SECONDS)
        if not self._is_stopped:
            self._capture = self._open()
