"""Counting tracked objects at lines and in zones. cpp/edgepipe_counter.h does the same, step for step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..types import Counts, DwellTimes, Event
from .shapes import Coordinates, Line, Point, Zone, make_line, make_zone
from .tracker import LOST_SECONDS, require_later_time

MARGIN = 0.35  # of its box: how far a centre must get past a line, or out of a zone, so that jitter counts nothing
REMEMBERED_SECONDS = 30.0  # how long an unseen object's side of each line is kept


class _ObjectState:
    """What the counter remembers of one id."""

    def __init__(self, track_id: int, centre: Point, lines: Mapping[str, Line]) -> None:
        self.id = track_id
        self.centre = centre
        self.label = ""
        self.last_seen = -math.inf
        self.is_in = {name: line.signed_distance(centre) > 0 for name, line in lines.items()}  # when last clear of it
        self.crossings = dict.fromkeys(lines, 0)  # since then: those that went in, less those that went out


class Counter:
    """Counts tracked objects by the centres of their boxes, in the frame's pixels.

    Args:
        lines: Each line by name, as [x1, y1, x2, y2]. "In" is to the right of someone who walks along it from its
            first point: downwards, for one drawn from left to right.
        zones: Each zone by name, as [[x, y], ...].

    Example:
        counter = Counter(lines={"door": [0, 100, 200, 100]})
        counter.update(tracker.update(answer, seconds), seconds)  # for each frame
        print(counter.counts)  # {"door": {"person": {"in": 1, "out": 0}}}
    """

    def __init__(
        self, lines: Mapping[str, Coordinates] | None = None, zones: Mapping[str, Coordinates] | None = None
    ) -> None:
        self.lines = {name: make_line(name, points) for name, points in (lines or {}).items()}
        self.zones = {name: make_zone(name, points) for name, points in (zones or {}).items()}
        if both := self.lines.keys() & self.zones.keys():
            raise ValueError(f"{min(both)} names both a line and a zone")
        self.counts: Counts = {name: {} for name in (*self.lines, *self.zones)}
        self._objects: dict[int, _ObjectState] = {}  # the one that was seen longest ago comes first
        self._stays: dict[str, dict[int, tuple[float, str]]] = {name: {} for name in self.zones}  # since, and label
        self._now = -math.inf

    @property
    def inside(self) -> DwellTimes:
        """For each zone, the ids in it and the seconds that each has spent there."""
        return {
            zone: {track_id: self._now - since for track_id, (since, _) in stays.items()}
            for zone, stays in self._stays.items()
        }

    def update(self, tracked: Mapping[str, Any], seconds: float) -> list[Event]:
        """Count one frame. An object that is lost inside a zone has left it.

        Args:
            tracked: What `Tracker.update` returned for the frame.
            seconds: The frame's time, on the tracker's clock.

        Returns:
            The frame's events, each with `seconds`, `name`, `id`, `label` and `direction`. One of leaving a zone has
            the seconds of the `stay` too.
        """
        if "ids" not in tracked:
            raise ValueError("counting needs the ids that Tracker.update adds to an answer")
        require_later_time(seconds, self._now)
        self._now = seconds
        events: list[Event] = []
        for row, (track_id, label, box) in enumerate(zip(tracked["ids"], tracked["labels"], tracked["boxes"])):
            x1, y1, x2, y2 = map(float, box)
            centre, sides = ((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1)
            # On a slow camera, an object may be over a line by the time that it gets its id.
            origin = tracked["origins"][row] if "origins" in tracked else centre
            state = self._objects.pop(track_id, None) or _ObjectState(track_id, origin, self.lines)
            self._objects[track_id] = state
            state.label, state.last_seen = label, seconds
            for name, line in self.lines.items():
                events += self._update_line(state, name, line, centre, sides)
            for name, zone in self.zones.items():
                events += self._update_zone(state, name, zone, centre, sides)
            state.centre = centre
        return [*events, *self._drop_lost_objects()]

    def _update_line(self, state: _ObjectState, name: str, line: Line, centre: Point, sides: Point) -> list[Event]:
        state.crossings[name] += line.crossing(state.centre, centre)
        normal_x, normal_y = line.normal()
        distance = line.signed_distance(centre)
        if abs(distance) <= MARGIN * (abs(normal_x) * sides[0] + abs(normal_y) * sides[1]):
            return []
        was_in, crossings = state.is_in[name], state.crossings[name]
        state.is_in[name], state.crossings[name] = distance > 0, 0
        if was_in == (distance > 0) or crossings * distance <= 0:  # it went back, or around an end
            return []
        return [self._count(name, state.id, state.label, "in" if distance > 0 else "out")]

    def _update_zone(self, state: _ObjectState, name: str, zone: Zone, centre: Point, sides: Point) -> list[Event]:
        stays = self._stays[name]
        is_inside = zone.contains(centre)
        if is_inside and state.id not in stays:
            stays[state.id] = self._now, state.label
            return [self._count(name, state.id, state.label, "in")]
        if not is_inside and state.id in stays and zone.distance(centre) > MARGIN * min(sides):
            return [self._leave_zone(name, state)]
        return []

    def _leave_zone(self, name: str, state: _ObjectState) -> Event:
        """Count an object out under the label that it came with, so that the counts add up."""
        since, label = self._stays[name].pop(state.id)
        return self._count(name, state.id, label, "out") | {"stay": state.last_seen - since}

    def _drop_lost_objects(self) -> Iterator[Event]:
        for name, stays in self._stays.items():
            for track_id in sorted(stays):
                if self._now - self._objects[track_id].last_seen > LOST_SECONDS:
                    yield self._leave_zone(name, self._objects[track_id])
        while self._objects:
            oldest = next(iter(self._objects.values()))
            if self._now - oldest.last_seen <= REMEMBERED_SECONDS:
                break
            del self._objects[oldest.id]

    def _count(self, name: str, track_id: int, label: str, direction: str) -> Event:
        self.counts[name].setdefault(label, {"in": 0, "out": 0})[direction] += 1
        return {"seconds": self._now, "name": name, "id": track_id, "label": label, "direction": direction}
