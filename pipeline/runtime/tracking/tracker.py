"""Tracking objects from frame to frame. cpp/edgepipe_tracker.h does the same, step for step."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Union, cast

import numpy as np

from ..iou import box_iou
from ..types import TrackedAnswer
from .clock import FrameClock
from .fields import ObjectFields, read_detections
from .kalman import (
    INITIAL_SPEED_STD,
    KALMAN_FIELDS,
    are_slivers,
    expect_beyond_occluder,
    gated_pairs,
    kalman_init,
    kalman_predict,
    kalman_update,
    measure_boxes,
    pairs_within,
    squared_speeds,
    tempo,
)

WEAK_SCORE_SHARE = 0.2  # of the threshold: the least score that can keep a track alive
# How far a detection may lie from its track, squared, in standard deviations.
GATE, WEAK_GATE, LOST_GATE, RECOVERY_GATE = 18.0, 6.5, 6.0, 8.5
RECENT_SECONDS = 0.42  # a track that has been missed for longer is lost: only a trusted detection nearby revives it
# And only if that is likelier than a new object, whose cost falls with the logarithm of the crowding.
NEW_OBJECT_COST, CROWDING_DISCOUNT = 20.0, 3.3
ARRIVAL_SECONDS, LEAST_CROWDING = 10.0, 0.3  # the crowding is the number of ids that were given in about that time
# Nor may it lie further from where it is expected than these shares of its size and of the way that it should have
# gone. So the next to come in is never taken for one that has left.
LOST_REACH, LOST_WAY = 0.55, 0.9
UNCONFIRMED_SECONDS = 0.11  # a track with no id may be missed for this long, and for as long as it has been seen
# An id takes two trusted detections and this long; longer, unless the scores add up to that much evidence.
MIN_CONFIRM_SECONDS, MAX_CONFIRM_SECONDS, ENOUGH_EVIDENCE = 0.09, 0.38, 0.9
# Added to a pair's cost; the last for a score of 0.
CLASS_CHANGE_COST, UNCONFIRMED_COST, LOW_SCORE_COST = 4.0, 27.0, 26.0
DUPLICATE_IOU = 0.6  # a second box on a tracked object, as for another class, starts no track
JUMP_STD = 1.2  # of a fast object between its first two frames, in box sizes
SAME_PLACE = 0.3  # in box sizes: an object may have stopped as it was hidden, and come back within this
MAX_RECOVERY_GROWTH = 0.5  # of a side after a sudden turn, in box sizes; divided by the crowding's square root
MAX_LABEL_LEAD = 10.0  # the summed score by which a class can lead, so that a lasting change comes through
_SCALAR_FIELDS = [(name, "f8") for name in ("lead", "evidence", "born", "last_seen")]
# A track's id is 0 until it is confirmed.
TRACK = np.dtype([*KALMAN_FIELDS, ("id", "i8"), ("label", "O"), *_SCALAR_FIELDS, ("origin", "f8", 2)])
Threshold = Union[float, Mapping[str, float]]  # noqa: UP007 (a bundle runs on Python 3.9)


class Tracker:
    """Gives each object an id that it keeps while it is in view.

    Args:
        threshold: The score from which a detection is trusted, or one for each label. Weaker detections, down to a
            fifth of it, only keep tracks alive.
        object_fields: An answer's other fields that have an item for each label, and so follow their objects, as
            `keypoints`, `corners`, `masks` and `areas` do. A list that isn't named follows too, once its length has
            been seen to change with the number of labels. All else passes through whole.

    Example:
        >>> tracker = Tracker(threshold=0.5)
        >>> for frame in range(3):
        ...     answer = {"labels": ["person"], "scores": [0.9], "boxes": [[80, 20, 110, 60]]}
        ...     print(tracker.update(answer, seconds=frame / 5)["ids"])
    """

    def __init__(self, threshold: Threshold = 0.5, object_fields: Collection[str] = ()) -> None:
        values = list(threshold.values()) if isinstance(threshold, Mapping) else [threshold]
        if not (values and all(0 <= value <= 1 for value in values)):
            raise ValueError(f"the threshold must be a score from 0 to 1, not {threshold}")
        self.threshold = threshold
        self.least_score = WEAK_SCORE_SHARE * min(values)  # what the frames are to be decoded at
        self._fields = ObjectFields(object_fields)
        self._tracks = np.zeros(0, TRACK)
        self._clock = FrameClock()
        self._arrivals = 0.0  # the ids that were given lately
        self.last_id = 0

    def update(self, answer: Mapping[str, Any], seconds: float) -> TrackedAnswer:
        """Match one frame's detections to the tracks.

        Args:
            answer: Any detector's `labels`, `scores` and `boxes`. It is not changed.
            seconds: The frame's time, on any clock that doesn't go back.

        Returns:
            The answer's confirmed objects, with their `ids`, and the centres where they first showed as `origins`.
            Each label is the one that its track has mostly had.
        """
        boxes, scores, labels = read_detections(answer)
        self._clock.advance(seconds)
        measurements, thresholds = measure_boxes(boxes), self._thresholds_of(labels)
        evidence = ((scores - thresholds) / np.maximum(1 - thresholds, 1e-9)) ** 2  # from 0 at the threshold to 1
        is_recent = self._predict()

        track_of = np.full(len(boxes), -1)  # each detection's row
        rows, columns = self._match(measurements, scores, thresholds, labels, is_recent)
        track_of[columns] = rows
        self._tracks["last_seen"][rows] = seconds
        is_trusted = scores >= thresholds
        recovered, columns = self._recover(measurements, np.flatnonzero(is_trusted & (track_of < 0)))
        track_of[columns] = recovered
        self._tracks["last_seen"][recovered] = seconds

        columns = np.flatnonzero(track_of >= 0)
        rows = track_of[columns]
        kalman_update(self._tracks, rows, measurements[columns], self._clock.interval)
        has_vanished = (self._tracks["last_seen"] == self._clock.previous) & (self._tracks["id"] > 0)
        if self._clock.interval:
            expect_beyond_occluder(self._tracks, np.flatnonzero(has_vanished))
        self._vote_labels(rows, labels[columns], scores[columns])
        self._confirm(rows, evidence[columns], recovered)
        is_confirmed = self._tracks["id"][rows] > 0
        tracked = self._fields.select(answer, columns[is_confirmed].tolist())
        shown = self._tracks[rows[is_confirmed]]
        tracked.update(labels=shown["label"].tolist(), ids=shown["id"].tolist(), origins=shown["origin"].tolist())

        rank = np.where(track_of < 0, scores, math.inf)
        new = _drop_duplicates(boxes, measurements, rank, np.flatnonzero(is_trusted & (track_of < 0)))
        if len(new):
            self._start_tracks(measurements[new], labels[new], scores[new], evidence[new])
        return cast(TrackedAnswer, tracked)

    def resume(self, track_id: int, label: str, box: Sequence[float], seconds: float) -> None:
        """Take over an object from an earlier tracker, as if it had been seen at that time."""
        self._start_tracks(measure_boxes(np.array([box], float)), np.array([label], object), np.ones(1), np.ones(1))
        track = self._tracks[-1:]
        track["id"], track["born"], track["last_seen"], track["speed_variance"] = track_id, seconds, seconds, 0
        self.last_id = max(self.last_id, track_id)

    def _thresholds_of(self, labels: np.ndarray) -> np.ndarray:
        if not isinstance(self.threshold, Mapping):
            return np.full(len(labels), self.threshold)
        if unknown := set(labels) - self.threshold.keys():
            raise ValueError(f"there is no threshold for the label {unknown.pop()!r}")
        return np.array([self.threshold[label] for label in labels], float)

    def _predict(self) -> np.ndarray:
        """Drop the tracks that are gone, and move the others on. Return which of those are not lost."""
        tracks, clock = self._tracks, self._clock
        missed_for = clock.previous - tracks["last_seen"]  # up to the frame before, so 0 however far apart frames are
        is_kept = (tracks["id"] > 0) | (missed_for < UNCONFIRMED_SECONDS + tracks["last_seen"] - tracks["born"])
        is_kept &= clock.now - tracks["last_seen"] <= clock.patience
        self._tracks = tracks = tracks if is_kept.all() else tracks[is_kept]
        if len(tracks):
            tracks["speed_variance"][tracks["born"] == clock.previous] *= tempo(clock.interval) ** 2
            kalman_predict(tracks, clock.interval)
        self._arrivals *= math.exp(-clock.interval / ARRIVAL_SECONDS)
        return missed_for[is_kept] < RECENT_SECONDS

    def _match(
        self,
        measurements: np.ndarray,
        scores: np.ndarray,
        thresholds: np.ndarray,
        labels: np.ndarray,
        is_recent: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of tracks and of their detections. Trusted ones go first, and of those the likeliest."""
        tracks = self._tracks
        usable = np.flatnonzero(scores >= WEAK_SCORE_SHARE * thresholds)
        rows, columns, distances, uncertainty = gated_pairs(tracks, measurements[usable], GATE)
        columns = usable[columns]
        is_weak, is_confirmed = scores[columns] < thresholds[columns], tracks["id"][rows] > 0
        costs = distances + uncertainty
        is_allowed = is_recent[rows] & (distances <= np.where(is_weak, WEAK_GATE, GATE)) & (is_confirmed | ~is_weak)
        lost = np.flatnonzero(~is_recent[rows] & ~is_weak & (distances <= LOST_GATE))
        if len(lost):
            is_allowed[lost] = self._can_revive(tracks[rows[lost]], measurements[columns[lost]], costs[lost])
        costs += LOW_SCORE_COST * (1 - scores[columns])
        costs += CLASS_CHANGE_COST * (tracks["label"][rows] != labels[columns]) + UNCONFIRMED_COST * ~is_confirmed
        allowed = np.flatnonzero(is_allowed)
        order = allowed[np.lexsort([key[allowed] for key in (columns, rows, costs, is_weak)])]
        return _greedy_match(rows[order], columns[order])

    def _can_revive(self, tracks: np.ndarray, measurements: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return for each lost track whether its detection is the same object, rather than a new one."""
        way = np.sqrt(squared_speeds(tracks)) * (self._clock.now - tracks["last_seen"])
        reach = LOST_REACH * np.sqrt(tracks["whole_sides"].prod(1)) + LOST_WAY * way
        is_in_reach = np.linalg.norm(measurements[:, :2] - tracks["mean"][:, :2], axis=1) <= reach
        return is_in_reach & (costs <= NEW_OBJECT_COST - CROWDING_DISCOUNT * math.log(LEAST_CROWDING + self._arrivals))

    def _recover(self, measurements: np.ndarray, unmatched: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Match tracks again from where they were last seen, as if their speed were unknown.

        That is for an object that suddenly stops, starts or turns, a new one that is fast, and one that stood hidden.
        Return the rows of tracks and detections.
        """
        tracks, clock = self._tracks, self._clock
        if not (len(unmatched) and clock.interval):
            return unmatched[:0], unmatched[:0]
        may_return = (tracks["id"] > 0) & ~are_slivers(tracks)
        is_hidden = tracks["last_seen"] < clock.previous
        missed = np.flatnonzero(np.where(is_hidden, may_return, tracks["last_seen"] < clock.now))
        if not len(missed):
            return missed, missed
        restarted = tracks[missed]
        is_new = restarted["id"] == 0
        speed_std = np.tile(INITIAL_SPEED_STD * tempo(clock.interval), (len(missed), 1))
        speed_std[is_new, :2] = JUMP_STD / clock.interval
        kalman_init(restarted, restarted["measured"], speed_std)
        kalman_predict(restarted, clock.interval)
        rows, columns, distances, _ = gated_pairs(restarted, measurements[unmatched], RECOVERY_GATE)
        found, sides = measurements[unmatched[columns]], restarted["sides"][rows]
        sizes = np.sqrt(sides.prod(1))
        growth = np.abs(np.exp(found[:, 2:]) - sides).max(1) / sizes * math.sqrt(LEAST_CROWDING + self._arrivals)
        shift = np.linalg.norm(found[:, :2] - restarted["measured"][rows, :2], axis=1) / sizes
        is_alike = (growth <= MAX_RECOVERY_GROWTH) & (~is_hidden[missed[rows]] | (shift <= SAME_PLACE))
        allowed = np.flatnonzero((distances <= RECOVERY_GATE) & (is_new[rows] | is_alike))
        order = allowed[np.lexsort([key[allowed] for key in (columns, rows, distances, is_new[rows])])]
        rows, columns = _greedy_match(rows[order], columns[order])
        restarted["whole_sides"] = tracks["whole_sides"][missed]
        tracks[missed[rows]] = restarted[rows]
        return missed[rows], unmatched[columns]

    def _vote_labels(self, rows: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> None:
        """Change a track's label once others have outweighed it."""
        tracks = self._tracks
        lead = tracks["lead"][rows] + np.where(tracks["label"][rows] == labels, scores, -scores)
        tracks["label"][rows[lead < 0]] = labels[lead < 0]
        tracks["lead"][rows] = np.minimum(np.abs(lead), MAX_LABEL_LEAD)

    def _confirm(self, rows: np.ndarray, evidence: np.ndarray, recovered: np.ndarray) -> None:
        """Give an id to the matched tracks that have now been seen for long enough, unless they have just jumped."""
        tracks = self._tracks
        is_waiting = tracks["id"][rows] == 0
        waiting = rows[is_waiting]
        if not len(waiting):
            return
        tracks["evidence"][waiting] += evidence[is_waiting]
        needed = np.where(tracks["evidence"][waiting] >= ENOUGH_EVIDENCE, MIN_CONFIRM_SECONDS, MAX_CONFIRM_SECONDS)
        has_jumped = (waiting[:, None] == recovered).any(1)
        ready = waiting[(self._clock.now - tracks["born"][waiting] >= needed) & ~has_jumped]
        tracks["id"][ready] = self.last_id + 1 + np.arange(len(ready))
        self.last_id += len(ready)
        self._arrivals += len(ready)

    def _start_tracks(
        self, measurements: np.ndarray, labels: np.ndarray, scores: np.ndarray, evidence: np.ndarray
    ) -> None:
        old = self._tracks
        self._tracks = np.zeros(len(old) + len(measurements), TRACK)
        self._tracks[: len(old)] = old  # np.concatenate is slow with named fields
        new = self._tracks[len(old) :]
        kalman_init(new, measurements)
        new["label"], new["lead"] = labels, scores
        new["evidence"] = evidence
        new["origin"] = measurements[:, :2]
        new["born"] = new["last_seen"] = self._clock.now


def _greedy_match(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take each pair, in turn, whose track and detection are both still free."""
    track_of: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows.tolist(), columns.tolist()):
        if row not in taken and column not in track_of:
            track_of[column] = row
            taken.add(row)
    return np.array(list(track_of.values()), int), np.array(list(track_of), int)


def _drop_duplicates(
    boxes: np.ndarray, measurements: np.ndarray, rank: np.ndarray, unmatched: np.ndarray
) -> np.ndarray:
    """Return those of the `unmatched` detections that don't lie on one of a higher rank."""
    if not len(unmatched):
        return unmatched
    rows, others = pairs_within(measurements[unmatched], np.exp(measurements[unmatched, 2:]) / 2, measurements)
    new = unmatched[rows]
    is_better = (rank[others] > rank[new]) | ((rank[others] == rank[new]) & (others < new))
    if not is_better.any():
        return unmatched
    return np.delete(unmatched, rows[is_better & (box_iou(boxes[new], boxes[others]) > DUPLICATE_IOU)])
