"""Counting tracked objects at lines and in zones. cpp/edgepipe_counter.h does the same, step for step."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..types import Counts, DwellTimes, Event
from .clock import FrameClock
from .shapes import Coordinates, Line, Point, Zone, make_line, make_zone

MARGIN = 0.35  # of its box: how far a centre must get past a line, or out of a zone, so that jitter counts nothing
# An object that has not been seen for this long may never get so far, so a smaller margin does for where it last was.
SETTLE_SECONDS, SETTLE_MARGIN = 0.5, 0.15
REMEMBERED_SECONDS = 30.0  # how long an unseen object's side of each line is kept


class Stay(NamedTuple):
    """An object that is in a zone."""

    zone: str
    id: int
    label: str
    box: Sequence[float]
    seconds: float  # so far


class _ObjectState:
    """What the counter remembers of one id."""

    def __init__(self, track_id: int, centre: Point) -> None:
        self.id, self.centre = track_id, centre
        self.label, self.last_seen = "", 0.0
        self.awaited_since = -math.inf  # for one that a restart has hidden
        self.box: Sequence[float] = ()
        self.is_in: dict[str, bool] = {}  # when it was last clear of each line
        self.crossings: dict[str, int] = {}  # since then: those that went in, less those that went out

    @property
    def sides(self) -> Point:
        return self.box[2] - self.box[0], self.box[3] - self.box[1]


class Counter:
    """Counts tracked objects by the centres of their boxes, in the frame's pixels.

    Args:
        lines: Each line by name, as [x1, y1, x2, y2]. "In" is to the right of someone who walks along it from its
            first point: downwards, for one drawn from left to right.
        zones: Each zone by name, as [[x, y], ...].

    Example:
        >>> tracker, counter = Tracker(), Counter(lines={"door": [0, 100, 200, 100]})
        >>> for frame in range(12):
        ...     answer = {"labels": ["person"], "scores": [0.9], "boxes": [[80, 12 * frame, 110, 12 * frame + 40]]}
        ...     events = counter.update(tracker.update(answer, frame / 5), frame / 5)
        >>> counter.counts
        {'door': {'person': {'in': 1, 'out': 0}}}
    """

    def __init__(
        self, lines: Mapping[str, Coordinates] | None = None, zones: Mapping[str, Coordinates] | None = None
    ) -> None:
        self.counts: Counts = {}
        self.lines: dict[str, Line] = {}
        self.zones: dict[str, Zone] = {}
        self._objects: dict[int, _ObjectState] = {}
        self._stays: dict[str, dict[int, tuple[float, str]]] = {}  # for each zone and id: since when, and the label
        self._clock = FrameClock()
        self.set_shapes(lines or {}, zones or {})

    def set_shapes(self, lines: Mapping[str, Coordinates], zones: Mapping[str, Coordinates]) -> None:
        """Count at these from the next frame on. A name that stays keeps its counts, and a zone those inside it."""
        if both := lines.keys() & zones.keys():
            raise ValueError(f"{min(both)} names both a line and a zone")
        made = {name: make_line(name, points) for name, points in lines.items()}
        self.zones = {name: make_zone(name, points) for name, points in zones.items()}
        unmoved = {name for name, line in made.items() if self.lines.get(name) == line}
        self.lines = made
        self.counts = {name: self.counts.get(name, {}) for name in (*lines, *zones)}
        self._stays = {name: self._stays.get(name, {}) for name in zones}
        for state in self._objects.values():  # a line that is moved over an object counts nothing
            state.is_in = {name: side for name, side in state.is_in.items() if name in unmoved}
            state.crossings = {name: state.crossings[name] for name in state.is_in}

    @property
    def inside(self) -> DwellTimes:
        """For each zone, the ids in it and the seconds that each has spent there."""
        return {
            zone: {track_id: self._clock.now - since for track_id, (since, _) in stays.items()}
            for zone, stays in self._stays.items()
        }

    def open_stays(self) -> list[Stay]:
        """Return who is in each zone, for `resume`."""
        return [
            Stay(zone, track_id, label, self._objects[track_id].box, self._objects[track_id].last_seen - since)
            for zone, stays in self._stays.items()
            for track_id, (since, label) in stays.items()
        ]

    def resume(self, stay: Stay, last_seen: float, seconds: float) -> None:
        """Take over a stay from an earlier counter, and wait for its object from `seconds` on."""
        state = self._objects[stay.id] = _ObjectState(stay.id, _centre(stay.box))
        state.label, state.box, state.last_seen, state.awaited_since = stay.label, stay.box, last_seen, seconds
        self._stays[stay.zone][stay.id] = last_seen - stay.seconds, stay.label

    def update(self, tracked: Mapping[str, Any], seconds: float) -> list[Event]:
        """Count one frame. An object that is lost inside a zone for six seconds has left it.

        Args:
            tracked: What `Tracker.update` returned for the frame. Objects with a negative id are passed over.
            seconds: The frame's time, on the tracker's clock.

        Returns:
            The frame's events, each with `seconds`, `name`, `id`, `label` and `direction`. One of leaving a zone has
            the seconds of the `stay` too.
        """
        if "ids" not in tracked:
            raise ValueError("counting needs the ids that Tracker.update adds to an answer")
        self._clock.advance(seconds)
        events: list[Event] = []
        for row, (track_id, label, box) in enumerate(zip(tracked["ids"], tracked["labels"], tracked["boxes"])):
            if track_id < 0:  # as other trackers mark all that they don't follow yet
                continue
            box = [*map(float, box)]
            # On a slow camera, an object may be over a line by the time that it gets its id.
            origin = tracked["origins"][row] if "origins" in tracked else _centre(box)
            state = self._objects.setdefault(track_id, _ObjectState(track_id, origin))
            before, state.centre = state.centre, _centre(box)
            state.label, state.box, state.last_seen = label, box, seconds
            for name, line in self.lines.items():
                state.is_in.setdefault(name, line.signed_distance(before) > 0)
                state.crossings[name] = state.crossings.get(name, 0) + line.crossing(before, state.centre)
                events += self._update_line(state, name, MARGIN)
            for name, zone in self.zones.items():
                events += self._update_zone(state, name, zone)
        return [*events, *self._settle_unseen_objects()]

    def _update_line(self, state: _ObjectState, name: str, margin: float) -> list[Event]:
        line, (width, height) = self.lines[name], state.sides
        normal_x, normal_y = line.normal()
        distance = line.signed_distance(state.centre)
        if abs(distance) <= margin * (abs(normal_x) * width + abs(normal_y) * height):
            return []
        was_in, crossings = state.is_in[name], state.crossings[name]
        state.is_in[name], state.crossings[name] = distance > 0, 0
        if was_in == (distance > 0) or crossings * distance <= 0:  # it went back, or around an end
            return []
        return [self._count(name, state.id, state.label, "in" if distance > 0 else "out")]

    def _update_zone(self, state: _ObjectState, name: str, zone: Zone) -> list[Event]:
        stays = self._stays[name]
        is_inside = zone.contains(state.centre)
        if is_inside and state.id not in stays:
            stays[state.id] = self._clock.now, state.label
            return [self._count(name, state.id, state.label, "in")]
        if not is_inside and state.id in stays and zone.distance(state.centre) > MARGIN * min(state.sides):
            return [self._leave_zone(name, state)]
        return []

    def _leave_zone(self, name: str, state: _ObjectState) -> Event:
        """Count an object out under the label that it came with, so that the counts add up."""
        since, label = self._stays[name].pop(state.id)
        return self._count(name, state.id, label, "out") | {"stay": round(state.last_seen - since, 3)}

    def _settle_unseen_objects(self) -> Iterator[Event]:
        for track_id, state in sorted(self._objects.items()):
            unseen = self._clock.now - max(state.last_seen, state.awaited_since)
            if unseen > SETTLE_SECONDS:
                for name in filter(state.crossings.get, self.lines):
                    yield from self._update_line(state, name, SETTLE_MARGIN)
            if unseen > self._clock.patience:
                yield from [self._leave_zone(name, state) for name, stays in self._stays.items() if track_id in stays]
            if unseen > max(self._clock.patience, REMEMBERED_SECONDS):
                del self._objects[track_id]

    def _count(self, name: str, track_id: int, label: str, direction: str) -> Event:
        self.counts[name].setdefault(label, {"in": 0, "out": 0})[direction] += 1
        return {"seconds": self._clock.now, "name": name, "id": track_id, "label": label, "direction": direction}


def _centre(box: Sequence[float]) -> Point:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
