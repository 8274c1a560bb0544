"""Following objects from frame to frame. cpp/edgepipe_tracker.h does the same, step for step."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..overlap import box_iou
from .motion import MOTION_FIELDS, correct_motion, fitting_pairs, pairs_within, places_of, predict_motion, start_motion

WEAK_SHARE = 0.2  # of the threshold: the least score that can keep a track alive
# How far a detection may lie from its track, squared, in standard deviations.
GATE, WEAK_GATE, LOST_GATE = 13.0, 9.0, 4.0
RECENT_SECONDS = 0.42  # a track that has been missed for longer is lost: only a trusted detection nearby revives it
LOST_SECONDS = 2.0  # the longest occlusion that is bridged
UNCONFIRMED_SECONDS = 0.11  # and how long a track may be missed before it has an id
# An id takes two trusted detections and this long; longer, unless the scores add up to that much evidence.
QUICKEST_SECONDS, SLOWEST_SECONDS, ENOUGH_EVIDENCE = 0.09, 0.45, 0.9
OTHER_CLASS, UNCONFIRMED, DOUBT = 4.0, 9.0, 11.0  # added to a pair's cost; the last for a score of 0
SAME_OBJECT_IOU = 0.6  # a further box on a tracked object, as for another class, starts no track
TURN_GATE, TURN_GROWTH = 6.0, 0.3  # for a sudden turn: the gate, and how far the logarithm of a side may change
MOST_LEAD = 10.0  # the summed score by which a class can lead, so that a lasting change comes through
OBJECT_FIELDS = ("scores", "boxes", "keypoints", "corners", "masks", "areas")  # have an item for each label
TRACK = np.dtype(
    [
        *MOTION_FIELDS,
        ("id", "i8"),  # 0 until it is confirmed
        ("label", "O"),
        *((name, "f8") for name in ("lead", "evidence", "born", "seen")),
        ("origin", "f8", 2),
    ]
)


class Tracker:
    """Gives each object an id that it keeps while it is in view.

    A detection with a score from `threshold` is trusted. Weaker ones, down to a fifth of it, only keep tracks alive.
    """

    def __init__(self, threshold: float = 0.5, object_fields: Collection[str] = ()) -> None:
        if not 0 <= threshold <= 1:
            raise ValueError(f"the threshold must be a score from 0 to 1, not {threshold}")
        self.threshold = threshold
        self._object_fields = {*OBJECT_FIELDS, *object_fields}
        self._tracks = np.zeros(0, TRACK)
        self._now = -math.inf
        self._last_id = 0

    def update(self, answer: Mapping[str, Any], seconds: float) -> dict[str, Any]:
        """The answer's confirmed objects, with their `ids`, and the centres where they first showed as `origins`.

        `seconds` is the frame's time on any clock. Each label is the one that its track has mostly had.
        """
        boxes, scores, labels = _detections(answer)
        if not (math.isfinite(seconds) and seconds >= self._now):
            raise ValueError(f"time must go on, but {seconds} seconds follows {self._now}")
        before, places = self._now, places_of(boxes)
        is_recent = self._advance(seconds)
        track_of = np.full(len(boxes), -1)  # each detection's row
        rows, columns = self._match(places, scores, labels, is_recent)
        track_of[columns], self._tracks["seen"][rows] = rows, seconds
        is_trusted = scores >= self.threshold
        rows, columns = self._recover(before, places, np.flatnonzero(is_trusted & (track_of < 0)))
        track_of[columns], self._tracks["seen"][rows] = rows, seconds
        columns = np.flatnonzero(track_of >= 0)
        rows = track_of[columns]
        correct_motion(self._tracks, rows, places[columns])
        self._vote(rows, labels[columns], scores[columns])
        self._confirm(rows, scores[columns])
        is_confirmed = self._tracks["id"][rows] > 0
        tracked = _tracked_answer(answer, self._object_fields, columns[is_confirmed], self._tracks[rows[is_confirmed]])
        rank = np.where(track_of < 0, scores, math.inf)
        new = _newcomers(boxes, places, rank, np.flatnonzero(is_trusted & (track_of < 0)))
        if len(new):
            self._start(places[new], labels[new], scores[new])
        return tracked

    def _advance(self, seconds: float) -> np.ndarray:
        """Drops the tracks that are gone, and moves the others on. Returns which of those are not lost."""
        tracks = self._tracks
        missed_for = self._now - tracks["seen"]  # up to the frame before, so 0 however far apart the frames are
        is_kept = (tracks["id"] > 0) | (missed_for < UNCONFIRMED_SECONDS)
        is_kept &= seconds - tracks["seen"] <= LOST_SECONDS
        self._tracks = tracks if is_kept.all() else tracks[is_kept]
        predict_motion(self._tracks, min(seconds - self._now, LOST_SECONDS))
        self._now = seconds
        return missed_for[is_kept] < RECENT_SECONDS

    def _match(
        self, places: np.ndarray, scores: np.ndarray, labels: np.ndarray, is_recent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of tracks, and of their detections. Trusted ones go first, and of those the likeliest pair."""
        tracks = self._tracks
        usable = np.flatnonzero(scores >= WEAK_SHARE * self.threshold)
        rows, columns, distances, vagueness = fitting_pairs(tracks, places[usable], GATE)
        columns = usable[columns]
        is_weak, is_confirmed = scores[columns] < self.threshold, tracks["id"][rows] > 0
        is_allowed = distances <= np.where(is_weak, WEAK_GATE, np.where(is_recent[rows], GATE, LOST_GATE))
        is_allowed &= ~is_weak | (is_confirmed & is_recent[rows])
        costs = distances + vagueness + DOUBT * (1 - scores[columns])
        costs += OTHER_CLASS * (tracks["label"][rows] != labels[columns]) + UNCONFIRMED * ~is_confirmed
        allowed = np.flatnonzero(is_allowed)
        order = allowed[np.lexsort([key[allowed] for key in (columns, rows, costs, is_weak)])]
        return _first_come(rows[order], columns[order])

    def _recover(self, before: float, places: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Matches anew the tracks that were seen only in the frame before, as if their speed were unknown.

        So an object that suddenly stops, starts or turns keeps its id. Returns rows of tracks, and those of `free`.
        """
        idle = np.flatnonzero((self._tracks["seen"] == before) & (self._tracks["id"] > 0))
        if not (len(idle) and len(free) and before < self._now):
            return idle[:0], free[:0]
        anew = self._tracks[idle]
        start_motion(anew, anew["last"])
        predict_motion(anew, self._now - before)
        rows, columns, distances, _ = fitting_pairs(anew, places[free], TURN_GATE)
        growth = np.abs(places[free[columns], 2:] - self._tracks["place"][idle[rows], 2:]).max(1)
        allowed = np.flatnonzero((distances <= TURN_GATE) & (growth <= TURN_GROWTH))
        order = allowed[np.lexsort([key[allowed] for key in (columns, rows, distances)])]
        rows, columns = _first_come(rows[order], columns[order])
        self._tracks[idle[rows]] = anew[rows]
        return idle[rows], free[columns]

    def _vote(self, rows: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> None:
        """A track's label changes once others have outweighed it."""
        tracks = self._tracks
        lead = tracks["lead"][rows] + np.where(tracks["label"][rows] == labels, scores, -scores)
        tracks["label"][rows[lead < 0]] = labels[lead < 0]
        tracks["lead"][rows] = np.minimum(np.abs(lead), MOST_LEAD)

    def _evidence(self, scores: np.ndarray) -> np.ndarray:
        """From 0 at the threshold to 1."""
        return ((scores - self.threshold) / max(1 - self.threshold, 1e-9)) ** 2

    def _confirm(self, rows: np.ndarray, scores: np.ndarray) -> None:
        tracks = self._tracks
        is_waiting = tracks["id"][rows] == 0
        waiting = rows[is_waiting]
        if not len(waiting):
            return
        tracks["evidence"][waiting] += self._evidence(scores[is_waiting])
        needed = np.where(tracks["evidence"][waiting] >= ENOUGH_EVIDENCE, QUICKEST_SECONDS, SLOWEST_SECONDS)
        ready = waiting[self._now - tracks["born"][waiting] >= needed]
        tracks["id"][ready] = self._last_id + 1 + np.arange(len(ready))
        self._last_id += len(ready)

    def _start(self, places: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> None:
        old, self._tracks = self._tracks, np.zeros(len(self._tracks) + len(places), TRACK)
        self._tracks[: len(old)] = old  # np.concatenate is slow with named fields
        new = self._tracks[len(old) :]
        start_motion(new, places)
        new["label"], new["lead"] = labels, scores
        new["evidence"] = self._evidence(scores)
        new["origin"] = places[:, :2]
        new["born"] = new["seen"] = self._now


def _detections(answer: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not {"labels", "scores", "boxes"} <= answer.keys():
        raise ValueError(f"tracking needs labels, scores and boxes, but the answer has {list(answer)}")
    boxes, scores = np.asarray(answer["boxes"], float).reshape(-1, 4), np.asarray(answer["scores"], float)
    if not (len(boxes) == len(scores) == len(answer["labels"]) and np.isfinite(boxes.sum() + scores.sum())):
        raise ValueError("each object needs a label, a finite score, and a box of four finite numbers")
    return boxes, scores, np.array(answer["labels"], object)


def _first_come(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes each pair, in turn, whose track and detection are both still free."""
    track_of: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows.tolist(), columns.tolist()):
        if row not in taken and column not in track_of:
            track_of[column] = row
            taken.add(row)
    return np.array(list(track_of.values()), int), np.array(list(track_of), int)


def _newcomers(boxes: np.ndarray, places: np.ndarray, rank: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Those of the `free` detections that don't lie on one of a higher rank."""
    if not len(free):
        return free
    rows, others = pairs_within(places[free], np.exp(places[free, 2:]) / 2, places)
    own = free[rows]
    is_better = (rank[others] > rank[own]) | ((rank[others] == rank[own]) & (others < own))
    if not is_better.any():
        return free
    return np.delete(free, rows[is_better & (box_iou(boxes[own], boxes[others]) > SAME_OBJECT_IOU)])


def _tracked_answer(
    answer: Mapping[str, Any], object_fields: Collection[str], kept: np.ndarray, tracks: np.ndarray
) -> dict[str, Any]:
    """Return the answer with only the kept rows of its object fields. All other fields stay whole."""
    tracked, count, numbers = dict(answer), len(answer["labels"]), kept.tolist()
    for name in object_fields:
        value = answer.get(name)
        if isinstance(value, np.ndarray) and value.shape[:1] == (count,):
            tracked[name] = value[kept]
        elif isinstance(value, (list, tuple)) and len(value) == count:
            tracked[name] = [value[number] for number in numbers]
    own = {"labels": tracks["label"], "ids": tracks["id"], "origins": tracks["origin"]}
    return tracked | {name: values.tolist() for name, values in own.items()}
