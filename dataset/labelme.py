"""LabelMe's and X-AnyLabeling's format: a JSON file of shapes for each image."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ._folder.index import Entry
from ._folder.layout import label_files
from ._folder.tree import BadLineError, Tree, numbers
from ._formats.parsing import around, corners, ellipse, label_text, read_json, reporting, stated_size
from ._samples.detection import DetectionDataset, paired

__all__ = ["LabelMeDataset"]

MAX_BYTES = 200_000_000  # a file may hold its image too
UNBOXED = "object"  # the class of points that have no shape around them
MARGIN = 0.1  # of their extent, for their box


class Shape(NamedTuple):
    label: str
    kind: str
    points: list[float]
    group: Any


class LabelMeDataset(DetectionDataset):
    FORMAT = "labelme"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        return read(tree)


def read(tree: Tree) -> Iterator[Entry]:
    files = label_files(tree, "labelme")
    contents = {file: _read_file(tree, file) for file in files}
    names = {shape.label for *_, shapes in contents.values() for shape in shapes if shape.kind == "point"}
    tree.legend.points = sorted(names, key=_natural) if tree.wanted == "points" else []
    unused = []
    for entry in paired(tree, files, "LabelMe", {file: image for file, (image, *_) in contents.items()}):
        _, entry.size, shapes = contents[entry.label_file]
        areas = [shape for shape in shapes if shape.kind == "area"]
        for shape in areas:
            entry.add(shape.label, around(shape.points))
        if tree.wanted == "outline":
            entry.outlines = [[shape.points] for shape in areas]
        elif tree.wanted == "points":
            _add_points(entry, areas, [shape for shape in shapes if shape.kind == "point"], tree)
        used = ("area", "point" * (tree.wanted == "points"))
        unused += [entry.label_file for shape in shapes if shape.kind not in used]
        yield entry
    tree.count(unused, "points, lines and painted masks are not used")


def _read_file(tree: Tree, file: str) -> tuple[str, tuple[int, int] | None, list[Shape]]:
    with reporting(tree, file, "not a LabelMe file"):
        content = read_json(tree, file, "imageData", MAX_BYTES)
        size, image = stated_size(content.get("imageHeight"), content.get("imageWidth")), content.get("imagePath") or ""
        return image.replace("\\", "/"), size, [_shape(shape, tree) for shape in content["shapes"]]
    return "", None, []


def _shape(shape: dict[str, Any], tree: Tree) -> Shape:
    points, kind = (
        numbers([value for x, y in shape["points"] for value in (x, y)]),
        (shape.get("shape_type") or "polygon").strip().lower(),
    )
    if kind == "circle":
        points = ellipse(*points[:2], *[math.dist(points[:2], points[2:4])] * 2)
    elif kind == "rectangle" or (kind == "mask" and tree.wanted != "outline"):
        points, kind = corners(around(points)), "rectangle"
    elif kind == "point" and len(points) != 2:
        raise BadLineError("a point must be one x and one y")
    is_area = kind in ("polygon", "rectangle", "circle", "rotation", "oriented_rectangle", "quadrilateral")
    if is_area:
        around(points)
    hash(group := shape.get("group_id"))
    return Shape(label_text(shape["label"]).strip(), "area" if is_area else kind, points, group)


def _add_points(entry: Entry, areas: list[Shape], points: list[Shape], tree: Tree) -> None:
    """A point goes with the shape of its group or, with no group, with the one that it lies in."""
    names, owners = tree.legend.points, dict[Any, list[Shape]]()
    for point in points:
        (x, y), boxes = point.points, enumerate(entry.boxes)
        rows = [row for row, area in enumerate(areas) if area.group == point.group]
        if point.group is None and len(areas) > 1:
            rows = [row for row, (x1, y1, x2, y2) in boxes if x1 <= x <= x2 and y1 <= y <= y2]
        elif point.group is None:
            rows = list(range(len(areas)))
        if len(rows) != 1 and areas and (point.group is None or rows):
            message = f"it isn't clear whose point {point.label} at {x:g}, {y:g} is; give it its object's group id"
            tree.report(entry.label_file, None, message)
        owners.setdefault(rows[0] if rows else (point.group,), []).append(point)
    entry.points = [_in_order(owners.pop(row, []), names, entry, tree) for row in range(len(areas))]
    for own in owners.values():
        x1, y1, x2, y2 = around([value for point in own * 2 for value in point.points])
        margin = max(MARGIN * (x2 - x1), MARGIN * (y2 - y1), 8)
        entry.add(UNBOXED, (x1 - margin, y1 - margin, x2 + margin, y2 + margin))
        entry.points.append(_in_order(own, names, entry, tree))


def _in_order(points: list[Shape], names: list[str], entry: Entry, tree: Tree) -> list[float]:
    places = {point.label: [*point.points, 2] for point in points}
    if len(places) < len(points):
        message = "an object has two points of one name; give each point its own name, and each object a group id"
        tree.report(entry.label_file, None, message)
    return [value for name in names for value in places.get(name, [0, 0, 0])]


def _natural(name: str) -> list[str]:
    """So that 2 comes before 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
