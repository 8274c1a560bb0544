"""Counts simulated scenes with ours and with supervision. Runs in the peers' environment, and prints JSON."""

import json
from collections import defaultdict

import numpy as np
import supervision as sv
import trackers
from peer_trackers import Counter, Tracker, detections, track_peer
from scenes import FAMILIES, Scene, make_scene

SEEDS = range(3000, 3020)  # the tracker's constants were chosen on seeds below 200
ANCHORS = {"corners": {}, "centre": {"triggering_anchors": [sv.Position.CENTER]}}  # the first is its default


def count_ours(scene: Scene) -> np.ndarray:
    tracker, counter = Tracker(), Counter(scene.lines, scene.zones)
    for answer, seconds in zip(scene.answers(), scene.times, strict=True):
        counter.update(tracker.update(answer, seconds), seconds)
    return np.array([[labels.get("a", {}).get(way, 0) for way in ("in", "out")] for labels in counter.counts.values()])


def count_peer(scene: Scene) -> dict[str, np.ndarray]:
    frames = [np.insert(rows, 0, 0, 1) for rows in scene.frames]
    tracked = track_peer(trackers.ByteTrackTracker(frame_rate=scene.rate), frames)[0]
    counts = {}
    for name, settings in ANCHORS.items():
        zones = [sv.LineZone(sv.Point(*line[:2]), sv.Point(*line[2:]), **settings) for line in scene.lines.values()]
        for rows in tracked:
            for zone in zones:
                zone.trigger(detections(rows, tracker_id=rows[:, 0].astype(int)))
        counts[name] = np.array([[zone.out_count, zone.in_count] for zone in zones])  # its "in" is our "out"
    return counts


def measure(family: str, is_clean: bool) -> dict[str, int]:
    sums: dict[str, int] = defaultdict(int)
    for seed in SEEDS:
        scene = make_scene(family, seed, is_clean)
        true, ours = np.array([scene.counts[line] for line in scene.lines]), count_ours(scene)
        figures = {"crossings": true, "counted": np.minimum(ours[:-1], true), "ours": ours[:-1] - true}
        figures |= {"zone crossings": scene.counts["zone"], "zone": ours[-1] - scene.counts["zone"]}
        figures |= {name: counts - true for name, counts in count_peer(scene).items()}
        for name, values in figures.items():
            sums[name] += int(np.abs(values).sum())
    return sums


if __name__ == "__main__":
    print(json.dumps({family: [measure(family, is_clean) for is_clean in (True, False)] for family in FAMILIES}))
