"""Counting tracked objects at lines and in zones. cpp/edgepipe_counter.h does the same, step for step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .figures import Line, Point, Zone, make_line, make_zone
from .tracker import LOST_SECONDS

MARGIN = 0.35  # of its box: how far a centre must get past a line, or out of a zone, so that jitter counts nothing
REMEMBERED_SECONDS = 30.0  # how long an unseen object's side of each line is kept
Event = dict[str, Any]


class _Visitor:
    """What the counter remembers of one id."""

    def __init__(self, number: int, centre: Point, lines: Mapping[str, Line]) -> None:
        self.id, self.centre = number, centre
        self.label, self.seen = "", -math.inf
        self.is_in = {name: line.depth(centre) > 0 for name, line in lines.items()}  # where it last clearly was
        self.crossings = dict.fromkeys(lines, 0)  # since then: those that went in, less those that went out


class Counter:
    """Counts by the centres of boxes. A line is [x1, y1, x2, y2], and a zone [[x, y], ...], in the frame's pixels.

    "In" is to the right of someone who walks along a line from its first point: downwards, for one drawn from left
    to right. `counts` is {name: {label: {"in": n, "out": n}}}, and `inside` is {zone: {id: seconds so far}}.
    """

    def __init__(self, lines: Mapping[str, Any] | None = None, zones: Mapping[str, Any] | None = None) -> None:
        self._lines = {name: make_line(name, given) for name, given in (lines or {}).items()}
        self._zones = {name: make_zone(name, given) for name, given in (zones or {}).items()}
        if both := self._lines.keys() & self._zones.keys():
            raise ValueError(f"{min(both)} names both a line and a zone")
        self.counts: dict[str, dict[str, dict[str, int]]] = {name: {} for name in (*self._lines, *self._zones)}
        self._visitors: dict[int, _Visitor] = {}  # the one that was seen longest ago comes first
        self._stays: dict[str, dict[int, tuple[float, str]]] = {name: {} for name in self._zones}  # since, and label
        self._now = -math.inf

    @property
    def inside(self) -> dict[str, dict[int, float]]:
        stays = self._stays.items()
        return {name: {number: self._now - since for number, (since, _) in own.items()} for name, own in stays}

    def update(self, tracked: Mapping[str, Any], seconds: float) -> list[Event]:
        """The frame's events, each with `seconds`, `name`, `id`, `label` and `direction`.

        Leaving a zone has the seconds of the `stay` too. An object that is lost inside one has left it.
        """
        if "ids" not in tracked:
            raise ValueError("counting needs the ids that Tracker.update adds to an answer")
        if not (math.isfinite(seconds) and seconds >= self._now):
            raise ValueError(f"time must go on, but {seconds} seconds follows {self._now}")
        self._now = seconds
        events: list[Event] = []
        for row, (number, label, box) in enumerate(zip(tracked["ids"], tracked["labels"], tracked["boxes"])):
            x1, y1, x2, y2 = map(float, box)
            centre, sides = ((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1)
            # On a slow camera, an object may be over a line by the time that it gets its id.
            origin = tracked["origins"][row] if "origins" in tracked else centre
            visitor = self._visitors.pop(number, None) or _Visitor(number, origin, self._lines)
            self._visitors[number] = visitor
            visitor.label, visitor.seen = label, seconds
            for name, line in self._lines.items():
                events += self._pass_line(visitor, name, line, centre, sides)
            for name, zone in self._zones.items():
                events += self._pass_zone(visitor, name, zone, centre, sides)
            visitor.centre = centre
        return [*events, *self._drop_the_lost()]

    def _pass_line(self, visitor: _Visitor, name: str, line: Line, centre: Point, sides: Point) -> Sequence[Event]:
        visitor.crossings[name] += line.crossing(visitor.centre, centre)
        (across, down), depth = line.inwards(), line.depth(centre)
        if abs(depth) <= MARGIN * (abs(across) * sides[0] + abs(down) * sides[1]):
            return ()
        was_in, visitor.is_in[name] = visitor.is_in[name], depth > 0
        crossings, visitor.crossings[name] = visitor.crossings[name], 0
        if was_in == (depth > 0) or crossings * depth <= 0:  # it went back, or around an end
            return ()
        return [self._count(name, visitor.id, visitor.label, "in" if depth > 0 else "out")]

    def _pass_zone(self, visitor: _Visitor, name: str, zone: Zone, centre: Point, sides: Point) -> Sequence[Event]:
        stays, is_held = self._stays[name], zone.holds(centre)
        if is_held and visitor.id not in stays:
            stays[visitor.id] = self._now, visitor.label
            return [self._count(name, visitor.id, visitor.label, "in")]
        if not is_held and visitor.id in stays and zone.distance(centre) > MARGIN * min(sides):
            return [self._leave(name, visitor)]
        return ()

    def _leave(self, name: str, visitor: _Visitor) -> Event:
        """Under the label that it came with, so that the counts add up."""
        since, label = self._stays[name].pop(visitor.id)
        return self._count(name, visitor.id, label, "out") | {"stay": visitor.seen - since}

    def _drop_the_lost(self) -> Iterator[Event]:
        for name, stays in self._stays.items():
            lost = [number for number in stays if self._now - self._visitors[number].seen > LOST_SECONDS]
            yield from (self._leave(name, self._visitors[number]) for number in sorted(lost))
        while self._visitors and self._now - (oldest := next(iter(self._visitors.values()))).seen > REMEMBERED_SECONDS:
            del self._visitors[oldest.id]

    def _count(self, name: str, number: int, label: str, direction: str) -> Event:
        self.counts[name].setdefault(label, {"in": 0, "out": 0})[direction] += 1
        return {"seconds": self._now, "name": name, "id": number, "label": label, "direction": direction}
