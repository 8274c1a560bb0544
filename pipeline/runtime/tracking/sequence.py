"""The test vectors' sequence: detections of a few seconds, with the ids and events that they must give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .counter import Counter
from .tracker import Tracker


def track_sequence(case: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the records `tracks` and `events`, from `sequence`, `line` and `zone`. Labels and names are numbers."""
    sequence, line, zone, header = (np.frombuffer(case[name], "<f4") for name in ("sequence", "line", "zone", "case"))
    table = sequence.reshape(-1, 7).astype(float)  # seconds, label, score and box
    tracker = Tracker(float(header[2]), object_fields=["rows"])
    counter = Counter({"0": line}, {"1": zone})
    tracks: list[tuple[float, ...]] = []
    events = []
    for frame, seconds in enumerate(np.unique(table[:, 0]).tolist()):
        rows = np.flatnonzero(table[:, 0] == seconds)
        answer = {"labels": table[rows, 1], "scores": table[rows, 2], "boxes": table[rows, 3:], "rows": rows}
        tracked: Mapping[str, Any] = tracker.update(answer, seconds)
        tracks += zip(tracked["rows"], tracked["ids"], tracked["labels"])
        for event in counter.update(tracked, seconds):
            events.append((frame, int(event["name"]), event["id"], event["label"], event["direction"] == "in"))
    return {"tracks": np.array(tracks, "<f4").tobytes(), "events": np.array(events, "<f4").tobytes()}


def replay_sequence(case: Mapping[str, bytes]) -> str:
    """Return which of tracking and counting differs from the stored case, or ''."""
    records = track_sequence(case)
    if records["tracks"] != case["tracks"]:
        return "tracking gives other ids"
    return "" if records["events"] == case["events"] else "counting gives other events"
