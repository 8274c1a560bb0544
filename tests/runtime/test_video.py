"""Reading files and streams as they really come, and writing a video that survives."""

import itertools
import re
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import MagicMock

import av
import cv2
import numpy as np
import pytest
from helpers import python, write
from servers import MediaServer, needs_mediamtx, wait_for

from pipeline.runtime.manifest import BundleError
from pipeline.runtime.video import capture
from pipeline.runtime.video.reader import VideoReader
from pipeline.runtime.video.timeline import Timeline
from pipeline.runtime.video.writer import VideoWriter

BITS = np.arange(12)


def numbered(number, scale=8):
    """A frame that shows its number in stripes, which no codec blurs."""
    stripes = (255 * (number >> BITS & 1)).astype(np.uint8).repeat(scale)
    return np.tile(stripes[None, :, None], (6 * scale, 1, 3))


def number_of(frame):
    return int(((frame.bgr[5, 4::8, 0] > 127) << BITS).sum())


def film(path, times, codec="h264", first=0, sound_seconds=0, scale=8, **options):
    """Writes numbered frames at those times, for a rate of ten a second."""
    with av.open(str(path), "w", **options) as output:
        stream = output.add_stream(codec, 10, {"g": "10"})
        stream.height, stream.width = numbered(0, scale).shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        sound = sound_seconds and output.add_stream("aac", 8000, layout="mono")
        for number, seconds in enumerate(times, first):
            frame = av.VideoFrame.from_ndarray(numbered(number, scale), "rgb24")
            frame.pts, frame.time_base = round(seconds * 10), Fraction(1, 10)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            output.mux([*sound.encode(silence), *sound.encode(None)])
    return path


def read_all(source, each=lambda: None):
    warnings = []
    video = VideoReader(source, warnings.append)
    return [each() or frame for frame in itertools.islice(video, 500)], warnings, video


@contextmanager
def serving(content_of, with_length=True):
    """Yields the address of a server that answers each path with those bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = content_of(self.path[1:])
            self.send_response(200)
            if with_length:
                self.send_header("Content-Length", str(len(content)))
            with suppress(OSError):
                self.end_headers(), self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


STEADY, UNEVEN = np.arange(30) / 10, np.cumsum([0, *[0.1] * 14, *[0.4] * 15])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "12:30 a.mov"])
@pytest.mark.parametrize(("times", "sound_seconds"), [(UNEVEN, 0), (STEADY, 9)])
def test_a_whole_file_gives_its_own_times_and_no_warning(tmp_path, name, times, sound_seconds):
    file = film(tmp_path / name, times, "mpeg4" if "avi" in name else "h264", sound_seconds=sound_seconds)
    frames, warnings, _ = read_all(file)
    assert list(map(number_of, frames)) == list(range(30)) and not warnings
    assert np.diff([frame.seconds for frame in frames[1:]]) == pytest.approx(np.diff(times[1:]))  # sound delays one


@pytest.mark.parametrize("name", ["a.h264", "a.264"])
def test_a_bare_stream_has_its_own_rate(tmp_path, name):
    frames, warnings, _ = read_all(film(tmp_path / name, STEADY, format="h264"))
    assert [frame.seconds for frame in frames] == pytest.approx(STEADY) and not warnings


@pytest.mark.parametrize(("name", "options"), [("a.mkv", {}), ("a.mp4", {"movflags": "faststart"}), ("a.avi", {})])
def test_half_a_file_is_called_cut_short(tmp_path, name, options):
    whole = film(tmp_path / name, np.arange(200) / 10, "mjpeg", options=options).read_bytes()
    frames, warnings, _ = read_all(write(tmp_path / f"half{name}", whole[: len(whole) // 2]))
    assert 50 < len(frames) < 110 and "frames were read, of the 200" in warnings[0]


def test_metadata_that_is_not_utf_8_does_no_harm(tmp_path):
    content = film(tmp_path / "a.mkv", STEADY).read_bytes()
    assert b"Lavf" in content  # the name of what wrote it
    frames, warnings, _ = read_all(write(tmp_path / "a.mkv", content.replace(b"Lavf", "Tür ".encode("latin-1"))))
    assert list(map(number_of, frames)) == list(range(30)) and not warnings


def test_a_damaged_frame_is_skipped_and_counted(tmp_path):
    content = bytearray(film(tmp_path / "a.avi", STEADY, "mjpeg").read_bytes())
    start = [found.start() for found in re.finditer(b"\xff\xd8\xff", content)][7]
    length = int.from_bytes(content[start - 4 : start], "little")
    content[start : start + length] = bytes(length)
    frames, (warning,), _ = read_all(write(tmp_path / "a.avi", bytes(content)))
    assert [frame.number for frame in frames] == list(map(number_of, frames)) == [*range(7), *range(8, 30)]
    assert "1 of 30 were skipped" in warning


def test_the_frames_that_build_on_a_damaged_one_are_counted_with_it(tmp_path):
    content = bytearray(film(tmp_path / "a.mp4", STEADY).read_bytes())
    with av.open(str(tmp_path / "a.mp4")) as video:
        key_frame = [packet for packet in video.demux() if packet.is_keyframe][1]
    content[key_frame.pos : key_frame.pos + key_frame.size] = b"\xff" * key_frame.size
    frames, (warning,), _ = read_all(write(tmp_path / "a.mp4", bytes(content)))
    assert number_of(frames[-1]) == 29 > len(frames) and f"{30 - len(frames)} of 30 were skipped" in warning


@pytest.mark.parametrize("password", ["p@ss#1", "p/w", "p?w", "p@s/s", "12#3"])
def test_a_password_that_would_be_taken_for_the_host_is_refused(password, monkeypatch):
    monkeypatch.setattr(av, "open", None)
    with pytest.raises(BundleError, match="write / as %2F"):
        VideoReader(f"rtsp://admin:{password}@127.0.0.1:1/a")
    VideoReader("rtsp://127.0.0.1:1/a?password=p@ss", is_patient=True)


@pytest.mark.parametrize(
    ("name", "codec", "with_length"), [("a.ts", "h264", True), ("a.ts", "h264", False), ("a.mjpeg", "mjpeg", True)]
)
def test_a_recording_over_http_is_played_once(tmp_path, name, codec, with_length):
    content = film(tmp_path / name, STEADY, codec).read_bytes()
    with serving(lambda _: content, with_length) as address:
        frames, _, video = read_all(address + name, lambda: time.sleep(0.005))
    assert list(map(number_of, frames)) == list(range(30)) and not video.dropped
    assert np.diff([frame.seconds for frame in frames]) == pytest.approx(0.1 if codec == "h264" else 0.04)


def test_another_resolution_is_brought_to_the_first(tmp_path):
    parts = [film(tmp_path / "a.ts", STEADY, first=30 * n, scale=scale).read_bytes() for n, scale in enumerate([8, 20])]
    frames, (warning,), _ = read_all(write(tmp_path / "a.ts", b"".join(parts)))
    assert list(map(number_of, frames)) == list(range(60)) and {frame.bgr.shape for frame in frames} == {(48, 96, 3)}
    assert "now has 240 by 120 pixels" in warning and frames[-1].seconds == pytest.approx(5.9)


@pytest.mark.parametrize(("model_seconds", "is_behind"), [(0.02, False), (0.25, True)])
def test_segments_lose_frames_only_to_a_model_that_is_behind(tmp_path, model_seconds, is_behind):
    film(tmp_path / "a.m3u8", STEADY, options={"hls_time": "1", "hls_list_size": "0"})
    lines, start = (tmp_path / "a.m3u8").read_text().splitlines(), time.monotonic()

    def content_of(name):
        listed = 4 + 2 * int(time.monotonic() - start + 1)  # a segment a second, and then the list's end
        return "\n".join(lines[:listed]).encode() if name == "a.m3u8" else (tmp_path / name).read_bytes()

    with serving(content_of) as address:
        frames, _, video = read_all(address + "a.m3u8", lambda: time.sleep(model_seconds))
    assert video.is_live and len(frames) + video.dropped == 30 and bool(video.dropped) == is_behind
    assert [frame.seconds for frame in frames] == pytest.approx([number_of(frame) / 10 for frame in frames])
    assert max(np.diff(list(map(number_of, frames)))) < 7  # evenly, not a segment at a time


def test_time_runs_on_through_a_camera_s_jumps():
    timeline = Timeline()
    timeline.restart(is_live=True, fps=10)
    stamps = [50, 50.1, 50.4, 3650, 3650.1, 7, 7, 7.1]
    assert [timeline.place(stamp, number) for number, stamp in enumerate(stamps)] == pytest.approx(
        [0, 0.1, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    )


@needs_mediamtx
def test_real_streams_go_on_after_a_stall_and_a_kill_with_no_frame_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "HLS_SILENT_SECONDS", 4)
    with MediaServer(tmp_path) as server, server.filming(numbered):
        videos = [VideoReader(address, lambda _: None, is_patient=True) for address in (server.rtsp, server.hls)]
        seen = [[], []]
        for video, frames in zip(videos, seen, strict=True):
            threading.Thread(target=frames.extend, args=[video], daemon=True).start()

        def wait_for_more():
            wanted = [len(frames) + 10 for frames in seen]
            wait_for(lambda: all(len(frames) > least for frames, least in zip(seen, wanted, strict=True)), 60)

        wait_for_more()
        with server.stalled():
            time.sleep(1)
            before = len(seen[0])
            wait_for(lambda: all(video.trouble for video in videos), 15)
            assert videos[0].trouble == "it is silent" and len(seen[0]) == before
        wait_for_more()
        server.kill()
        wait_for(lambda: all(video.trouble for video in videos), 15)
        server.start()
        wait_for_more()
        for video in videos:
            video.close()
    for frames in seen:
        assert min(np.diff(list(map(number_of, frames)))) > 0 and min(np.diff([frame.seconds for frame in frames])) > 0
        assert np.median(np.diff([frame.seconds for frame in frames])) == pytest.approx(0.1)


def test_a_camera_that_opens_but_gives_no_frame_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: MagicMock(read=lambda: (False, None)))
    with pytest.raises(BundleError, match=r"camera 0 could be read: it opens, but gives no frame.*rpiCamera"):
        VideoReader(0)


def test_a_written_video_is_h264_and_plays_before_it_is_closed(tmp_path):
    writer = VideoWriter(tmp_path / "a.mp4", MagicMock(is_live=False, fps=10))
    for number, seconds in enumerate(UNEVEN):
        writer.add(numbered(number)[:-1, :-1], seconds)
    left_by_a_kill = write(tmp_path / "killed.mp4", (tmp_path / "a.mp4").read_bytes())
    writer.close()
    assert [frame.seconds for frame in read_all(tmp_path / "a.mp4")[0]] == pytest.approx(UNEVEN)
    assert list(map(number_of, read_all(left_by_a_kill)[0]))[:26] == list(range(26))
    with av.open(str(left_by_a_kill)) as video:
        assert (video.streams.video[0].codec_context.name, video.streams.video[0].format.name) == ("h264", "yuv420p")


def test_only_a_video_needs_pyav(bundle_of, tmp_path):
    write(tmp_path / "av.py", "raise ImportError")
    infer = write(tmp_path / "infer.py", (bundle_of("detector") / "infer.py").read_text())
    flags = ["--bundle", bundle_of("detector")]
    python(infer, write(tmp_path / "a.png", numbered(1)), *flags, check=0)
    assert "pip install av" in python(infer, film(tmp_path / "a.mp4", STEADY), *flags, check=2).stderr
