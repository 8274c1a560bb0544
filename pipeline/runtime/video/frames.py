"""The frames of a video file, a camera or a network stream, decoded on a thread beside the caller's work."""

from __future__ import annotations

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
USUAL_RATE = 25.0  # frames a second, where a source states none
SILENT_MS = 5000  # a stream that sends nothing for this long has broken
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0  # seconds between tries to reconnect
POLL_SECONDS = 0.05


class Shot(NamedTuple):
    number: int  # from 0, counting dropped frames too
    seconds: float  # from the start
    bgr: np.ndarray


def is_video(source: str | Path | int) -> bool:
    """Whether it names a camera, a stream or a video file. A file's name comes first."""
    text = str(source)
    if os.path.isfile(text) or os.path.isdir(text):
        return os.path.isfile(text) and Path(text).suffix.lower() in VIDEO_SUFFIXES
    return text.isdecimal() or bool(URL.match(text)) or Path(text).is_char_device()


def public_name(source: str | Path | int) -> str:
    """For messages. Of a URL only its host, since cameras take passwords in its path and query too."""
    url = URL.match(str(source))
    if not url:
        return str(source)
    is_clear = not re.search("[/?#].*@", str(source).partition("://")[2])  # if not, the host may be a password's end
    return f"{url[1]}://{url[2].partition('/')[0] if is_clear else '...'}"


def for_opencv(path: Path) -> str:
    """It crashes on a name that isn't UTF-8, so it gets a link to such a file."""
    name = str(path.absolute())
    if name == name.encode(errors="replace").decode():
        return name
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    link = Path(folder, f"video{path.suffix}")
    link.symlink_to(name)
    return str(link)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


class Video:
    """A file gives every frame. A live source gives its newest, and is opened again whenever it breaks.

    It can be gone through once. `stop()` ends that at the next frame, also from a signal handler.
    """

    def __init__(self, source: str | Path | int, say: Callable[[str], None] = warn) -> None:
        self._source, self._say = source, say
        text = str(source)
        is_camera = isinstance(source, int) or (text.isdecimal() and not os.path.isfile(text))
        self._camera = int(text) if is_camera else None
        self._scheme = url[1].lower() if (url := URL.match(text)) else ""
        self.name = f"camera {source}" if is_camera else public_name(source)
        if self._scheme and self._scheme not in SCHEMES:
            raise BundleError(f"{self.name}: a stream's address starts with one of {', '.join(SCHEMES)}")
        if not (is_camera or self._scheme or os.path.exists(text)):
            raise BundleError(f"there is no {self.name}")
        self._capture = self._open()
        if not self._capture.isOpened():
            advice = "; check its address, user and password" if self._scheme else ""
            raise BundleError(f"nothing in {self.name} could be read{advice}")
        rate, count = (self._capture.get(field) for field in (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        is_download = self._scheme.startswith("http") and count > 0
        self.is_live = is_camera or not (is_download or os.path.isfile(text))
        self.rate = rate if 0 < rate <= 1000 else USUAL_RATE
        self.count = 0 if self.is_live else max(int(count), 0)  # the frames that it states
        self.dropped = 0
        self._is_stopped = False
        self._waiting: queue.Queue[Shot] = queue.Queue(1)
        self._failure: Exception | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __iter__(self) -> Iterator[Shot]:
        self._reader.start()
        atexit.register(self.close)  # Python may abort if it ends while OpenCV is reading
        try:
            while not self._is_stopped and (self._reader.is_alive() or not self._waiting.empty()):
                try:
                    shot = self._waiting.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    continue
                yield shot
        finally:
            self.close()
        if self._failure:
            raise BundleError(f"reading {self.name} failed: {type(self._failure).__name__}")

    def stop(self) -> None:
        self._is_stopped = True

    def close(self) -> None:
        self.stop()
        atexit.unregister(self.close)
        if self._reader.is_alive():
            self._reader.join()
        self._capture.release()

    def _open(self) -> cv2.VideoCapture:
        if self._camera is not None:
            return cv2.VideoCapture(self._camera)
        if self._scheme:  # only FFmpeg, since other readers print the whole address when they fail
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 2 * SILENT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, SILENT_MS]
            return cv2.VideoCapture(self._scheme + str(self._source)[len(self._scheme) :], cv2.CAP_FFMPEG, limits)
        capture = cv2.VideoCapture(for_opencv(Path(str(self._source))))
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
        number, seconds = 0, -1 / self.rate
        while not self._is_stopped and (frame := self._capture.read()[1]) is not None:
            stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000  # phones film at an uneven rate
            seconds = stamp if stamp > seconds else seconds + 1 / self.rate
            self._hand_over(Shot(number, seconds, frame))
            number += 1
        if number < self.count and not self._is_stopped:
            self._say(
                f"{self.name} seems to be cut short: {number} frames were read, of the {self.count} that it states"
            )

    def _hand_over(self, shot: Shot) -> None:
        while not self._is_stopped:
            with contextlib.suppress(queue.Full):
                return self._waiting.put(shot, timeout=POLL_SECONDS)

    def _read_live(self) -> None:
        number, start, pause = 0, time.monotonic(), 0.0
        while not self._is_stopped:
            if (frame := self._capture.read()[1]) is None:
                if not pause:
                    self._say(f"{self.name} has broken off; trying to reconnect")
                pause = min(2 * pause, LONGEST_PAUSE) or FIRST_PAUSE
                self._reconnect(pause)
                continue
            if pause:
                self._say(f"{self.name} is back")
            with contextlib.suppress(queue.Empty):
                self._waiting.get_nowait()
                self.dropped += 1
            self._waiting.put(Shot(number, time.monotonic() - start, frame))
            number, pause = number + 1, 0.0

    def _reconnect(self, pause: float) -> None:
        self._capture.release()
        until = time.monotonic() + pause
        while not self._is_stopped and time.monotonic() < until:
            time.sleep(POLL_SECONDS)
        if not self._is_stopped:
            self._capture = self._open()
