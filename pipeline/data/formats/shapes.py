"""What was drawn on an image, in the form that every format reads into and writes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.data.folder.tree import BadLineError

# The kinds of shape, each in the words that messages use.
TAG = "tags"
BOX = "boxes"
ROTATED = "rotated boxes"
POLYGON = "polygons"
RUNS = "painted masks"
POINT = "single points"  # its label is the point's name
SKELETON = "skeletons"  # the named points of one object, with nothing drawn around them
OTHER = "lines and other shapes"

AREAS = frozenset({BOX, ROTATED, POLYGON, RUNS})
IGNORED_LABEL, BACKGROUND_LABEL = "__ignore__", "_background_"  # LabelMe's, which other tools' users have taken up
IGNORE = 255  # in a mask
Points = dict[str, Sequence[float]]  # x, y and visibility, by name. A visibility of 0 is no label


@dataclass(slots=True)
class Shape:
    kind: str
    label: str
    box: Sequence[float] = ()  # x1, y1, x2, y2: the upright box that the file states, or the one around the shape
    line: int = 0  # in the label file, if that is known
    # A rotated box's corners, or a polygon's, as a list of parts of x, y, x, y; or run lengths, as runs.py has them.
    outline: Any = None
    points: Points | None = None
    group: Any = None  # shapes of one group are one object


def polygon(label: str, points: Sequence[float], line: int = 0) -> Shape:
    return Shape(POLYGON, label, around(points), line, [points])


def rotated(label: str, points: Sequence[float], line: int = 0) -> Shape:
    """From its four corners."""
    return Shape(ROTATED, label, around(points), line, [points])


def rectangle(label: str, box: Sequence[float], degrees: float = 0.0, line: int = 0) -> Shape:
    """A box, turned clockwise about its centre."""
    return rotated(label, corners(box, degrees), line) if degrees else Shape(BOX, label, box, line)


def named_points(names: Sequence[str], values: Sequence[float]) -> Points:
    """From x, y and visibility for each name, end to end."""
    return {name: values[3 * number : 3 * number + 3] for number, name in enumerate(names)}


def numbered(count: int) -> list[str]:
    """The names of points that have none."""
    return list(map(str, range(count)))


def around(points: Sequence[float]) -> list[float]:
    """The upright box of x, y, x, y and so on."""
    if len(points) < 4 or len(points) % 2:
        raise BadLineError("a shape needs two points at least, each an x and a y")
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]


def corners(box: Sequence[float], degrees: float = 0.0, pivot: Sequence[float] = ()) -> list[float]:
    """A box's four corners, turned clockwise about the pivot or about its centre."""
    x1, y1, x2, y2 = box
    centre = np.array(pivot or [(x1 + x2) / 2, (y1 + y2) / 2])
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (([[x1, y1], [x2, y1], [x2, y2], [x1, y2]] - centre) @ [[cos, sin], [-sin, cos]] + centre).ravel().tolist()


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0.0) -> list[float]:
    """As a polygon, from its centre and its two radii."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    points = (across * np.cos(angles) + 1j * down * np.sin(angles)) * np.exp(1j * np.radians(degrees))
    return np.column_stack([points.real + x, points.imag + y]).ravel().tolist()
