"""The service's cost beside Model.stream, and its memory over an hour: python benchmarks/service.py BUNDLE CLIP"""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from statistics import median
from urllib.error import HTTPError
from urllib.request import urlopen

import av
import psutil
from common import print_table

from pipeline.deploy.infer import Model

SHAPES = {"line": ["middle=0,200,2000,200"], "zone": ["top=0,0,2000,0,2000,150,0,150"]}
ROUNDS = 5


def repeat_clip(clip: Path, target: Path, seconds: float, speedup: int) -> int:
    """Write the clip over and over, for that long, with its times divided by `speedup`. Return the frames."""
    with av.open(str(clip)) as source, av.open(str(target), "w") as output:
        stream = source.streams.video[0]
        copy, frames = output.add_stream_from_template(stream), 0
        copy.time_base = Fraction(1, 1_000_000)
        for turn in range(round(seconds / (stream.duration * stream.time_base))):
            source.seek(0)
            for packet in filter(lambda packet: packet.size, source.demux(stream)):
                packet.pts, packet.dts = (own + turn * stream.duration for own in (packet.pts, packet.dts))
                packet.time_base, packet.stream, frames = stream.time_base / speedup, copy, frames + 1
                output.mux(packet)
    return frames


@contextmanager
def serving(bundle: Path, video: Path, *flags: str) -> Iterator[tuple[psutil.Process, str]]:
    shapes = [f"--{kind}={shape}" for kind, (shape,) in SHAPES.items()]
    with tempfile.TemporaryDirectory() as state:
        command = [sys.executable, bundle / "serve.py", video, *shapes, "--threads=1", "--port=0", "--state", state]
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True) as process:
            try:
                found = next(filter(None, (re.search(r"http\S+", line) for line in process.stdout)))
                yield psutil.Process(process.pid), found[0]
            finally:
                process.terminate()


def frames_done(address: str) -> int:
    try:
        return json.load(urlopen(address + "healthz"))["frames"]
    except HTTPError:  # before the first frame
        return 0


def service_cost(bundle: Path, video: Path, frames: int) -> tuple[float, float]:
    """Return the seconds for each frame, by the clock and of all threads, between two looks while it is busy."""
    with serving(bundle, video) as (process, address):
        marks = []
        while not marks or marks[-1][0] < 0.75 * frames:
            time.sleep(1)
            marks.append((frames_done(address), time.perf_counter(), sum(process.cpu_times()[:2])))
    done, clock, processor = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return clock / done, processor / done


def stream_cost(bundle: Path, video: Path) -> tuple[float, float]:
    with Model(bundle, 1).stream(video, SHAPES["line"], SHAPES["zone"]) as answers:
        next(answers)
        clock, processor, done = time.perf_counter(), time.process_time(), sum(1 for _ in answers)
    return (time.perf_counter() - clock) / done, (time.process_time() - processor) / done


def soak(bundle: Path, video: Path, frames: int) -> None:
    rows, has_ended = [], threading.Event()
    with serving(bundle, video, "--keep-frames=20") as (process, address):

        def view() -> None:
            while not has_ended.wait(0.08):
                urlopen(address + "api/live").read()
                urlopen(address + "api/history").read()

        (viewer := threading.Thread(target=view)).start()
        start = time.monotonic()
        for sixth in range(1, 7):
            while frames_done(address) < sixth * frames // 6:
                time.sleep(0.5)
            events = json.load(urlopen(address + "api/live"))["events"]
            used = [process.memory_info().rss / 1e6, process.num_fds(), process.num_threads()]
            rows.append([10 * sixth, time.monotonic() - start, events, *used])
        has_ended.set()
        viewer.join()
    print_table(["minutes of frames", "seconds", "events", "MB", "open files", "threads"], rows)


def main(bundle: Path, clip: Path, scratch: Path) -> None:
    video = scratch / "looped.mp4"
    frames = repeat_clip(clip, video, 180, speedup=40)  # faster than any model, so that nothing waits
    costs = [(service_cost(bundle, video, frames), stream_cost(bundle, video)) for _ in range(ROUNDS)]
    rows = [
        [name, *(1000 * median(own[side][part] for own in costs) for side in (0, 1))]
        for part, name in enumerate(("by the clock", "of all threads"))
    ]
    print_table(["ms a frame", "service", "Model.stream", "ratio"], [[*row, row[1] / row[2]] for row in rows])
    soak(bundle, video, repeat_clip(clip, video, 3600, speedup=10))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
