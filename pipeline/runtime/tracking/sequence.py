"""The test vectors' sequence: detections of a few seconds, with the ids and events that they must give."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .counter import Counter
from .tracker import Tracker


def follow_sequence(case: Mapping[str, bytes]) -> dict[str, bytes]:
    """The records `tracks` and `events`, from `sequence`, `line` and `zone`. Labels and names are numbers here."""
    sequence, line, zone, about = (np.frombuffer(case[name], "<f4") for name in ("sequence", "line", "zone", "case"))
    rows = sequence.reshape(-1, 7).astype(float)  # seconds, label, score and box
    tracker, counter = Tracker(float(about[2]), ["rows"]), Counter({"0": line}, {"1": zone})
    tracks: list[tuple[float, ...]] = []
    events = []
    for frame, seconds in enumerate(np.unique(rows[:, 0]).tolist()):
        own = np.flatnonzero(rows[:, 0] == seconds)
        answer = {"labels": rows[own, 1], "scores": rows[own, 2], "boxes": rows[own, 3:], "rows": own}
        tracked = tracker.update(answer, seconds)
        tracks += zip(tracked["rows"], tracked["ids"], tracked["labels"])
        for event in counter.update(tracked, seconds):
            events.append((frame, int(event["name"]), event["id"], event["label"], event["direction"] == "in"))
    return {"tracks": np.array(tracks, "<f4").tobytes(), "events": np.array(events, "<f4").tobytes()}


def replay_sequence(case: Mapping[str, bytes]) -> str:
    found = follow_sequence(case)
    if found["tracks"] != case["tracks"]:
        return "tracking gives other ids"
    return "" if found["events"] == case["events"] else "counting gives other events"
