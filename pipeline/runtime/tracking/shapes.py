"""The lines and zones to count at, and reading them from what a user gives."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Union

import numpy as np

Point = Sequence[float]
# Python 3.9 can't use `|` in these.
Coordinates = Union[Sequence[float], Sequence[Point], np.ndarray]  # noqa: UP007
# Lines or zones: the points of each by name, or the words of --line or --zone.
Shapes = Union[Mapping[str, Coordinates], Sequence[str]]  # noqa: UP007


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


def placement_warnings(shapes: Mapping[str, Coordinates], size: Sequence[int]) -> list[str]:
    """Return a warning for each line and zone that can hardly be meant for frames of that (height, width)."""
    frame = f"the frame is {size[1]} by {size[0]} pixels"
    warnings = []
    for name, given in shapes.items():
        points = np.reshape(given, (-1, 2))
        if np.abs(points).max() <= 1:
            warnings.append(f"{name} lies within one pixel; give pixels, not shares: {frame}")
        elif (points.max(0) <= 0).any() or (points.min(0) >= (size[1], size[0])).any():
            warnings.append(f"{name} lies outside the picture, so it will count nothing: {frame}")
    return warnings
