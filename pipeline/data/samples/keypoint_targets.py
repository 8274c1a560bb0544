"""From the shapes that were drawn to objects with keypoints. Points are matched by name, never by their place."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.shapes import AREAS, BOX, POINT, SKELETON, Shape, numbered
from pipeline.data.samples.targets import Unused

UNBOXED = "object"  # the class of single points that have no shape around them
NO_BOX = (0.0, 0.0, 0.0, 0.0)  # the index, which knows the image's size, then makes one around the points
NO_LABEL = (0, 0, 0)


def as_keypoints(entries: Iterable[Entry], tree: Tree, model_points: Sequence[str]) -> list[Entry]:
    """Settles `tree.legend.points`, in the order of `model_points` if they are the same names."""
    entries, unused = list(entries), Unused()
    loose = {shape.label for entry in entries for shape in entry.shapes if shape.kind == POINT}
    for entry in entries:
        unused.keep_only(entry, {*AREAS, POINT, SKELETON})
        _gather(entry, tree, each_alone=len(loose) == 1)
    unused.report(tree)
    used = {label for entry in entries for label in entry.labels}
    tree.legend.classes = [name for name in tree.legend.classes if name in used or name not in loose]
    names = _names_in_order(entries, tree, loose, model_points)
    for entry in entries:
        points = (shape.points or {} for shape in entry.shapes)
        entry.points = [[value for name in names for value in own.get(name, NO_LABEL)] for own in points]
    # Points that the data only numbers take the model's names.
    is_renamed = names == numbered(len(model_points))
    tree.legend.points = list(model_points) if is_renamed else names
    renamed = dict(zip(names, tree.legend.points, strict=True))
    tree.legend.mirror = {renamed[a]: renamed[b] for a, b in tree.legend.mirror.items() if {a, b} <= renamed.keys()}
    return entries


def _names_in_order(entries: list[Entry], tree: Tree, loose: set[str], model_points: Sequence[str]) -> list[str]:
    lists = dict(tree.legend.point_lists)
    for entry in entries:
        for shape in entry.shapes:
            if shape.points and loose.isdisjoint(shape.points):
                lists.setdefault(tuple(shape.points), entry.label_file)
    if not lists:  # single points, of which some need not occur in this data
        return list(model_points) if loose and loose <= set(model_points) else sorted(loose, key=_natural)
    (first, first_file), *others = lists.items()
    for names, file in lists.items():
        if len(set(names)) < len(names):
            tree.report(file, None, f"two of its keypoints have one name: {', '.join(names)}")
    for names, file in others:
        if set(names) != set(first):
            theirs = f"{first_file} has {len(first)}: {', '.join(first)}"
            tree.report(
                file, None, f"here are {len(names)} keypoints, {', '.join(names)}, but {theirs}. A model has one list"
            )
    if strays := sorted(loose - set(first)):
        tree.report(first_file, None, f"the single points {', '.join(strays)} are not among {', '.join(first)}")
    return list(model_points if set(model_points) == set(first) else first)


def _gather(entry: Entry, tree: Tree, each_alone: bool) -> None:
    """Gives each point to its object. With `each_alone`, a point that belongs to nothing is an object by itself."""
    areas = [shape for shape in entry.shapes if shape.kind in AREAS]
    if len(areas) == len(entry.shapes):
        return
    unboxed: dict[Any, list[Shape]] = defaultdict(list)
    for number, shape in enumerate(entry.shapes):
        if shape.kind in AREAS:
            continue
        owners = _owners(shape, areas)
        if len(owners) == 1:
            _add_points(owners[0], shape, entry, tree)
        elif shape.kind == SKELETON or (each_alone and shape.group is None and not areas):
            unboxed["alone", number].append(shape)
        elif owners or (areas and shape.group is None):
            x, y, _ = (shape.points or {})[shape.label]
            message = f"it isn't clear whose point {shape.label} at {x:g}, {y:g} is; give it its object's group id"
            tree.report(entry.label_file, None, message)
        else:
            unboxed["group", shape.group].append(shape)
    for parts in unboxed.values():
        areas.append(Shape(BOX, parts[0].label if parts[0].kind == SKELETON else UNBOXED, NO_BOX))
        for part in parts:
            _add_points(areas[-1], part, entry, tree)
    entry.shapes = areas
    entry.labels = [shape.label for shape in areas]


def _owners(shape: Shape, areas: list[Shape]) -> list[Shape]:
    """The areas of its group or, with no group, those that it lies in."""
    if shape.group is not None:
        return [area for area in areas if area.group == shape.group]
    if shape.kind == SKELETON:  # it has a class of its own, and needs no box
        areas = [area for area in areas if area.label == shape.label and not area.points]
    elif len(areas) == 1:
        return areas
    places = [(x, y) for x, y, visibility in (shape.points or {}).values() if visibility]
    return [area for area in areas if all(_holds(area.box, x, y) for x, y in places)]


def _holds(box: Sequence[float], x: float, y: float) -> bool:
    return box[0] <= x <= box[2] and box[1] <= y <= box[3]


def _add_points(owner: Shape, part: Shape, entry: Entry, tree: Tree) -> None:
    own, new = owner.points or {}, part.points or {}
    if own.keys() & new.keys():
        message = "an object has two points of one name; give each point its own name, and each object a group id"
        tree.report(entry.label_file, None, message)
    owner.points = own | new


def _natural(name: str) -> list[str]:
    """So that 2 comes before 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
