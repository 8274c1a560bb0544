"""Tracks MOTChallenge detections with ours and the peers, and counts at lines. Runs in the peers' environment.

Arguments: the data, a folder for the tracks, and the step between frames. Prints times and counting errors as JSON.
"""

import configparser
import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import supervision as sv
import trackers

sys.path.insert(0, str(Path(__file__).parents[1]))
from pipeline.runtime.tracking.counter import Counter
from pipeline.runtime.tracking.tracker import Tracker

SHARES = (0.2, 0.35, 0.5, 0.65, 0.8)  # of the frame's width and height, at which lines lie
Frames = list[np.ndarray]  # each with a row of id, box and score for each object


def read(file: Path, frames: range) -> Frames:
    rows = np.loadtxt(file, delimiter=",")
    rows[:, 4:6] += rows[:, 2:4]
    return [rows[(rows[:, 0] == frame) & (rows[:, 6] > 0), 1:7] for frame in frames]


def detections(rows: np.ndarray, **fields: Any) -> sv.Detections:
    return sv.Detections(rows[:, 1:5], confidence=rows[:, 5], class_id=np.zeros(len(rows), int), **fields)


def answer(rows: np.ndarray) -> dict[str, Any]:
    return {"labels": ["a"] * len(rows), "scores": rows[:, 5].tolist(), "boxes": rows[:, 1:5].tolist()}


def track_ours(frames: Frames, rate: float) -> tuple[list[dict[str, Any]], float]:
    tracker, answers = Tracker(), list(map(answer, frames))
    start = time.process_time()
    tracked = [tracker.update(each, number / rate) for number, each in enumerate(answers)]
    return tracked, time.process_time() - start


def track_peer(tracker: Any, frames: Frames) -> tuple[Frames, float]:
    given = list(map(detections, frames))
    start = time.process_time()
    found = list(map(tracker.update, given))
    seconds = time.process_time() - start
    rows = (np.column_stack([d.tracker_id, d.xyxy, d.confidence]) if len(d) else np.zeros((0, 6)) for d in found)
    return [each[each[:, 0] >= 0] for each in rows], seconds


def count_ours(tracked: list[dict[str, Any]], rate: float, lines: list[list[float]]) -> np.ndarray:
    counter = Counter(dict(enumerate(lines)))
    for number, each in enumerate(tracked):
        counter.update(each, number / rate)
    return np.array([[labels.get("a", {}).get(way, 0) for way in ("in", "out")] for labels in counter.counts.values()])


def count_peer(frames: Frames, lines: list[list[float]]) -> np.ndarray:
    zones = [sv.LineZone(sv.Point(*line[:2]), sv.Point(*line[2:])) for line in lines]
    for rows in frames:
        for zone in zones:
            zone.trigger(detections(rows, tracker_id=rows[:, 0].astype(int)))
    return np.array([[zone.out_count, zone.in_count] for zone in zones])  # its "in" is our "out"


def count_plainly(frames: Frames, lines: list[list[float]]) -> np.ndarray:
    """Each true track at most once for a line, by the sides on which its centre begins and ends."""
    centres = defaultdict(list)
    for row in np.concatenate(frames):
        centres[row[0]].append((row[1:3] + row[3:5]) / 2)
    ends = np.array([[path[0], path[-1]] for path in centres.values()])
    sides = [(x2 - x1) * (ends[..., 1] - y1) > (y2 - y1) * (ends[..., 0] - x1) for x1, y1, x2, y2 in lines]
    return np.array([[(~side[:, 0] & side[:, 1]).sum(), (side[:, 0] & ~side[:, 1]).sum()] for side in sides])


def save(file: Path, frames: Frames) -> None:
    rows = np.concatenate([np.insert(each, 0, number, 1) for number, each in enumerate(frames, 1)])
    rows[:, 4:6] -= rows[:, 2:4]
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(file, rows, "%g", ",")


def one_sequence(folder: Path, out: Path, step: int) -> Iterator[tuple[str, float]]:
    settings = configparser.ConfigParser()
    settings.read(folder / "seqinfo.ini")
    rate, length, width, height = (
        settings["Sequence"].getint(k) for k in ("frameRate", "seqLength", "imWidth", "imHeight")
    )
    numbers, rate = range(1, length + 1, step), rate / step
    found, truth = read(folder / "det/det.txt", numbers), read(folder / "gt/gt.txt", numbers)
    ours, seconds = track_ours(found, rate)
    yield "seconds/edgepipe", seconds
    tracks = {"edgepipe": [np.column_stack([a["ids"], np.reshape(a["boxes"], (-1, 4)), a["scores"]]) for a in ours]}
    for name, kind in (("ByteTrack", trackers.ByteTrackTracker), ("OC-SORT", trackers.OCSORTTracker)):
        tracks[name], seconds = track_peer(kind(frame_rate=rate), found)
        yield f"seconds/{name}", seconds
    for name, frames in tracks.items():
        save(out / name / f"{folder.name}.txt", frames)
    save(out / "truth" / folder.name / "gt/gt.txt", truth)
    lines = [[s * width, 0, s * width, height] for s in SHARES] + [[0, s * height, width, s * height] for s in SHARES]
    true_answers = [answer(rows) | {"ids": rows[:, 0].tolist()} for rows in truth]
    plain = count_plainly(truth, lines)
    yield "crossings", plain.sum()
    for name, counts, own in (
        ("edgepipe", count_ours(ours, rate, lines), count_ours(true_answers, rate, lines)),
        ("ByteTrack", count_peer(tracks["ByteTrack"], lines), count_peer(truth, lines)),
    ):
        yield f"plain/{name}", np.abs(counts - plain).sum()
        yield f"own/{name}", np.abs(counts - own).sum()
        yield f"own crossings/{name}", own.sum()


def crowd(count: int) -> Frames:
    """Boxes of about 30 pixels that drift, as dense as 1,000 are in a 4K frame."""
    random = np.random.default_rng(0)
    places, speeds = random.uniform(0, 90 * count**0.5, (count, 2)), random.normal(0, 2, (count, 2))
    corners = (places + speeds * frame + random.normal(0, 0.5, (count, 2)) for frame in range(20))
    return [np.column_stack([np.zeros(count), each, each + 30, np.full(count, 0.9)]) for each in corners]


def main(data: Path, out: Path, step: int) -> None:
    totals: dict[str, float] = defaultdict(float)
    for folder in sorted(data.iterdir()):
        for name, value in one_sequence(folder, out, step):
            totals[name] += float(value)
    for count in (100, 1000):
        totals[f"{count}/edgepipe"] = track_ours(crowd(count), 10)[1] / 20
        totals[f"{count}/ByteTrack"] = track_peer(trackers.ByteTrackTracker(frame_rate=10), crowd(count))[1] / 20
    print(json.dumps(totals))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
