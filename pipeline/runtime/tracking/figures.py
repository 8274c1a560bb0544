"""The geometry of lines and zones, in a frame's pixels."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Point = Sequence[float]


class Line(NamedTuple):
    """The side that is "in" lies to the right of someone who walks from its start to its end, as the frame is seen."""

    x1: float
    y1: float
    x2: float
    y2: float

    def inwards(self) -> tuple[float, float]:
        """The direction, as a step of one pixel."""
        length = math.hypot(self.x2 - self.x1, self.y2 - self.y1)
        return (self.y1 - self.y2) / length, (self.x2 - self.x1) / length

    def depth(self, point: Point) -> float:
        """How far a point lies on the side that is "in"; negative on the other."""
        across, down = self.inwards()
        return (point[0] - self.x1) * across + (point[1] - self.y1) * down

    def share(self, point: Point) -> float:
        """Where along it a point lies: 0 level with its start, and 1 with its end."""
        across, down = self.x2 - self.x1, self.y2 - self.y1
        return ((point[0] - self.x1) * across + (point[1] - self.y1) * down) / (across**2 + down**2)

    def crossing(self, start: Point, end: Point) -> int:
        """1 for a straight step that goes in between the line's ends, -1 for one that goes out, and otherwise 0."""
        before, after = self.depth(start), self.depth(end)
        if (before > 0) == (after > 0):
            return 0
        share = (self.share(start) * after - self.share(end) * before) / (after - before)
        return (1 if after > 0 else -1) if 0 <= share <= 1 else 0

    def distance(self, point: Point) -> float:
        share = min(max(self.share(point), 0), 1)
        nearest = self.x1 + share * (self.x2 - self.x1), self.y1 + share * (self.y2 - self.y1)
        return math.dist(point, nearest)


class Zone(NamedTuple):
    edges: list[Line]

    def holds(self, point: Point) -> bool:
        """A ray from a point inside meets an odd number of edges."""
        x, y = point
        level = (edge for edge in self.edges if (edge.y1 > y) != (edge.y2 > y))
        return sum(x < x1 + (y - y1) * (x2 - x1) / (y2 - y1) for x1, y1, x2, y2 in level) % 2 == 1

    def distance(self, point: Point) -> float:
        return min(edge.distance(point) for edge in self.edges)


def _points(name: str, given: Any) -> list[list[float]]:
    try:
        points = np.array(given, float).reshape(-1, 2)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be pairs of x and y, not {given!r}") from None
    if not np.isfinite(points).all():
        raise ValueError(f"{name} must be finite numbers, not {given!r}")
    return points.tolist()


def make_line(name: str, given: Any) -> Line:
    points = _points(f"the line {name}", given)
    if len(points) != 2 or points[0] == points[1]:
        raise ValueError(f"the line {name} needs two different ends, as x1, y1, x2, y2; it has {given!r}")
    return Line(*points[0], *points[1])


def make_zone(name: str, given: Any) -> Zone:
    points = _points(f"the zone {name}", given)
    edges = [Line(*start, *end) for start, end in zip(points, points[1:] + points[:1]) if start != end]
    if not edges or all(abs(edges[0].depth(point)) < 1e-9 for point in points):
        raise ValueError(f"the zone {name} needs three or more corners around an area; it has {given!r}")
    return Zone(edges)


def parse_figures(given: Sequence[str] | Mapping[str, Any] | str | None) -> dict[str, Any]:
    """From the words of --line or --zone, each NAME=x,y,x,y,... A dict is passed on."""
    if isinstance(given, Mapping):
        return dict(given)
    figures: dict[str, Any] = {}
    for word in [given] if isinstance(given, str) else given or ():
        name, _, numbers = word.rpartition("=")
        if not name.strip() or name.strip() in figures:
            raise ValueError(f"each line and zone needs a name of its own, as in door=0,200,640,200; not {word!r}")
        try:
            figures[name.strip()] = [float(number) for number in numbers.split(",")]
        except ValueError:
            raise ValueError(f"{word!r} must have numbers between commas after its =, in pixels") from None
    return figures
