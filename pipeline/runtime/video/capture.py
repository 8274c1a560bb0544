"""One opening of a camera, a file or a stream, which gives its pictures until it ends or breaks."""

import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..manifest import BundleError
from .addresses import URL

DEFAULT_FPS = 25.0  # where a source states none
SILENT_SECONDS = 5  # a stream that sends nothing for this long has broken
HLS_SILENT_SECONDS = 20  # which comes a segment at a time, each of up to ten seconds
OPEN_SECONDS = 10
SILENT = "it is silent"
# FFmpeg would otherwise study a stream for five seconds, and take a camera's sound for a sign of life.
STREAM_OPTIONS = {"analyzeduration": "500000", "rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
RIBBON_CAMERA_ADVICE = (
    "If it is a Raspberry Pi's ribbon camera, which OpenCV can't read, "
    "let MediaMTX serve it with `source: rpiCamera`, and give that RTSP address"
)


class Picture(NamedTuple):
    bgr: np.ndarray | None  # None for one that is damaged
    stamp: float | None = None  # the source's own time for it, in seconds


def import_pyav() -> Any:
    """Return PyAV, which a bundle needs only for videos and streams."""
    try:
        import av
    except ImportError:
        raise BundleError("videos and streams need PyAV: pip install av") from None
    return av


class Capture:
    """Opening it, or reading its `pictures`, raises a BundleError with the reason, and never the address."""

    is_live = True
    fps = DEFAULT_FPS
    count = 0  # the frames that it states, or about as many as its length holds
    silent_seconds = SILENT_SECONDS
    has_history = False  # whether opening it again may give the same pictures again
    is_segmented = False
    is_cut_short = False  # known once its pictures have ended

    def pictures(self) -> Iterator[Picture]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class CameraCapture(Capture):
    """A camera on this machine, through OpenCV. Its pictures have no times of their own."""

    def __init__(self, device: str) -> None:
        os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(SILENT_SECONDS))
        self._camera = cv2.VideoCapture(int(device) if device.isdecimal() else device)
        if not self._camera.isOpened():
            raise BundleError("it can't be opened; is it plugged in, and not in use?")
        self._first = self._camera.read()[1]
        if self._first is None:
            self.close()
            raise BundleError(f"it opens, but gives no frame. {RIBBON_CAMERA_ADVICE}")

    def pictures(self) -> Iterator[Picture]:
        bgr = self._first
        while bgr is not None:
            yield Picture(bgr)
            bgr = self._camera.read()[1]
        raise BundleError("it gives no more frames")

    def close(self) -> None:
        self._camera.release()


class FfmpegCapture(Capture):
    """A file or a network stream, through PyAV, which shows the times and the errors that OpenCV hides."""

    def __init__(self, source: str) -> None:
        self._av = av = import_pyav()
        url = URL.match(source)
        self.silent_seconds = HLS_SILENT_SECONDS if url and ".m3u8" in source.lower() else SILENT_SECONDS
        address = url[1].lower() + source[len(url[1]) :] if url else os.path.abspath(source)
        limits = {"options": STREAM_OPTIONS, "timeout": (OPEN_SECONDS, self.silent_seconds)} if url else {}
        # A title that isn't UTF-8 is an error unless this is given, until PyAV 19, which refuses the argument.
        leniency = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
        try:
            self._container = container = av.open(address, **leniency, **limits)
        except av.FFmpegError as error:
            advice = "; check its address, user and password" if url else ""
            raise BundleError(self._describe(error) + advice) from None
        self._stream = stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            self.close()
            raise BundleError("it holds no video that can be decoded")

        kind = container.format.name
        self.is_segmented = kind == "hls"
        self.has_history = kind not in ("rtsp", "mpjpeg")
        # Of a playlist, the size is the list's own.
        has_end = container.duration if kind in ("hls", "rtsp") else kind != "mpjpeg" and (container.size or 0) > 0
        self.is_live = bool(url) and not has_end
        self._has_stamps = not container.format.flags & av.format.Flags.no_timestamps.value
        rate = (stream.average_rate or stream.guessed_rate) if self._has_stamps else stream.codec_context.framerate
        self.fps = float(rate) if rate and rate <= 1000 else DEFAULT_FPS
        self._duration = (container.duration or 0) / av.time_base
        self.count = 0 if self.is_live else stream.frames or round(self._duration * self.fps)
        self._reformatter = av.video.reformatter.VideoReformatter()  # making one for each frame is slow

    def pictures(self) -> Iterator[Picture]:
        start, packets = (self._container.start_time or 0) / self._av.time_base, 0
        given = damaged = 0
        end = start  # of all that was read, with the sound, which may go on for longer
        try:
            for packet in self._packets():
                if packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self._stream:
                    packets += packet.size > 0
                    for picture in self._decode(packet):
                        given, damaged = given + 1, damaged + (picture.bgr is None)
                        yield picture
        except self._av.FFmpegError as error:
            if not isinstance(error, self._av.error.ExitError):  # after a silence, the decoder's last frames are stale
                yield from self._decode(None)
            raise BundleError(self._describe(error)) from None
        if damaged:  # the decoder drops the frames that build on a damaged one, without a word
            yield from [Picture(None)] * (packets - given)
        # Neither alone proves it: an AVI file counts the frames that were left out, and a rate may be uneven.
        stated_end = self._stream.frames / self.fps or self._duration - 1
        self.is_cut_short = packets < self.count and end - start < stated_end - 0.5 / self.fps

    def close(self) -> None:
        self._container.close()

    def _packets(self) -> Iterator[Any]:
        asked_at = time.monotonic()
        for packet in self._container.demux():
            # When FFmpeg's time limit ends a wait, it gives what its parser still held, and then waits again.
            if self.is_live and time.monotonic() - asked_at >= self.silent_seconds:
                raise BundleError(SILENT)
            yield packet
            asked_at = time.monotonic()

    def _decode(self, packet: Any) -> Iterator[Picture]:
        try:
            frames = self._stream.decode(packet)
        except self._av.FFmpegError:
            yield Picture(None)
            return
        for frame in frames:
            bgr = self._reformatter.reformat(frame, format="bgr24").to_ndarray()
            upright = np.ascontiguousarray(np.rot90(bgr, round(frame.rotation / 90)))  # as a phone was held
            stamp = float(frame.pts * self._stream.time_base) if self._has_stamps and frame.pts is not None else None
            yield Picture(upright, stamp)

    def _describe(self, error: Any) -> str:
        return SILENT if isinstance(error, self._av.error.ExitError) else str(error.strerror)
