"""The tracker and the counter beside their peers, and a frame's cost: python benchmarks/tracking.py MOT15_DIR BUNDLE"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from common import HERE, peer_python, print_table

from pipeline.deploy.infer import Model
from pipeline.tasks.boxes.mot import find_sequences, track_metrics

PEERS = ["trackers==2.6.1", "supervision==0.34.1", "lazy-loader"]  # the last is for importing our tracker
TRACKERS = ("edgepipe", "ByteTrack", "OC-SORT")


def compare(data: Path, step: int, out: Path) -> None:
    command = [peer_python("peer-trackers", PEERS), HERE / "peer_trackers.py", data, out, str(step)]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    truths = find_sequences(out / "truth")
    rows = []
    for name in TRACKERS:
        scores = track_metrics(truths, out / name)
        seconds = found[f"seconds/{name}"] / found["seconds/ByteTrack"]
        rows.append([name, scores["IDF1"], scores["HOTA"], scores["MOTA"], seconds])
    print_table([f"step {step}", "IDF1", "HOTA", "MOTA", "time"], rows)
    rows = [
        [
            name,
            found[f"plain/{name}"] / found["crossings"],
            found[f"own/{name}"] / found[f"own crossings/{name}"],
            *(1000 * found[f"{count}/{name}"] for count in (100, 1000)),
        ]
        for name in TRACKERS[:2]
    ]
    header = [f"{found['crossings']:.0f} crossings", "error", "against its own counter", "ms, 100 objects", "1,000"]
    print_table(header, rows)


def frame_costs(bundle: Path) -> None:
    cv2.setNumThreads(1)
    model, noise = Model(bundle, 1), np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
    frames = {size: cv2.resize(noise, size) for size in ((640, 480), (1280, 720), (1920, 1080))}
    times: dict[tuple[int, int], list[float]] = {size: [] for size in frames}
    for _ in range(200):
        for size, frame in frames.items():
            start = time.perf_counter()
            model(frame, bgr=True)
            times[size].append(1000 * (time.perf_counter() - start))
    least = median(times[640, 480])
    print_table(["frame", "ms", "ratio"], ([size, median(own), median(own) / least] for size, own in times.items()))


if __name__ == "__main__":
    for every in (1, 5):
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(sys.argv[1]).resolve(), every, Path(scratch))
    frame_costs(Path(sys.argv[2]))
