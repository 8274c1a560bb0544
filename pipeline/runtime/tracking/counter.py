"""Lines and zones, and counting tracked objects at them. cpp/edgepipe_counter.h does the same, step for step."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Union

import numpy as np

from ..types import Counts, DwellTimes, Event
from .tracker import LOST_SECONDS, require_later_time

Point = Sequence[float]
# Python 3.9 can't use `|` in these.
Coordinates = Union[Sequence[float], Sequence[Point], np.ndarray]  # noqa: UP007
# Lines or zones: the points of each by name, or the words of --line or --zone.
Shapes = Union[Mapping[str, Coordinates], Sequence[str]]  # noqa: UP007
MARGIN = 0.35  # of its box: how far a centre must get past a line, or out of a zone, so that jitter counts nothing
REMEMBERED_SECONDS = 30.0  # how long an unseen object's side of each line is kept


class Line(NamedTuple):
    """A segment. "In" is to the right of someone who walks from its start to its end, as the frame is seen."""

    x1: float
    y1: float
    x2: float
    y2: float

    def normal(self) -> tuple[float, float]:
        """Return the unit vector that points to the side that is in."""
        length = math.hypot(self.x2 - self.x1, self.y2 - self.y1)
        return (self.y1 - self.y2) / length, (self.x2 - self.x1) / length

    def signed_distance(self, point: Point) -> float:
        """Return how far a point lies on the side that is "in"; negative on the other."""
        dx, dy = self.normal()
        return (point[0] - self.x1) * dx + (point[1] - self.y1) * dy

    def projection(self, point: Point) -> float:
        """Return where along the line a point lies: 0 level with its start, and 1 with its end."""
        dx, dy = self.x2 - self.x1, self.y2 - self.y1
        return ((point[0] - self.x1) * dx + (point[1] - self.y1) * dy) / (dx**2 + dy**2)

    def crossing(self, start: Point, end: Point) -> int:
        """Return 1 for a straight step that goes in between the line's ends, -1 for one that goes out, or else 0."""
        before, after = self.signed_distance(start), self.signed_distance(end)
        if (before > 0) == (after > 0):
            return 0
        share = (self.projection(start) * after - self.projection(end) * before) / (after - before)
        return (1 if after > 0 else -1) if 0 <= share <= 1 else 0

    def distance(self, point: Point) -> float:
        share = min(max(self.projection(point), 0), 1)
        nearest = self.x1 + share * (self.x2 - self.x1), self.y1 + share * (self.y2 - self.y1)
        return math.dist(point, nearest)


class Zone(NamedTuple):
    edges: list[Line]  # of a polygon

    def contains(self, point: Point) -> bool:
        """Return whether a point is inside, where a ray from it meets an odd number of edges."""
        x, y = point
        spanning = (edge for edge in self.edges if (edge.y1 > y) != (edge.y2 > y))
        return sum(x < x1 + (y - y1) * (x2 - x1) / (y2 - y1) for x1, y1, x2, y2 in spanning) % 2 == 1

    def distance(self, point: Point) -> float:
        return min(edge.distance(point) for edge in self.edges)


def _as_points(name: str, given: Coordinates) -> list[list[float]]:
    try:
        points = np.array(given, float).reshape(-1, 2)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be pairs of x and y, not {given!r}") from None
    if not np.isfinite(points).all():
        raise ValueError(f"{name} must be finite numbers, not {given!r}")
    return points.tolist()


def make_line(name: str, given: Coordinates) -> Line:
    points = _as_points(f"the line {name}", given)
    if len(points) != 2 or points[0] == points[1]:
        raise ValueError(f"the line {name} needs two different ends, as x1, y1, x2, y2; it has {given!r}")
    return Line(*points[0], *points[1])


def make_zone(name: str, given: Coordinates) -> Zone:
    points = _as_points(f"the zone {name}", given)
    edges = [Line(*start, *end) for start, end in zip(points, points[1:] + points[:1]) if start != end]
    if not edges or all(abs(edges[0].signed_distance(point)) < 1e-9 for point in points):
        raise ValueError(f"the zone {name} needs three or more corners around an area; it has {given!r}")
    return Zone(edges)


def parse_shapes(given: Shapes | None) -> dict[str, Coordinates]:
    """Return the points of each name, from words of the form NAME=x,y,x,y,... or from a dict."""
    if isinstance(given, Mapping):
        return dict(given)
    shapes: dict[str, Coordinates] = {}
    words = [given] if isinstance(given, str) else given
    for word in words or ():
        name, _, numbers = word.rpartition("=")
        if not name.strip() or name.strip() in shapes:
            raise ValueError(f"each line and zone needs a name of its own, as in door=0,200,640,200; not {word!r}")
        try:
            shapes[name.strip()] = [float(number) for number in numbers.split(",")]
        except ValueError:
            raise ValueError(f"{word!r} must have numbers between commas after its =, in pixels") from None
    return shapes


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
