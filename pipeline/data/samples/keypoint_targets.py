"""From the shapes that were drawn to objects with keypoints. Points are matched by name, never by their place."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.entry import ImageEntry
from pipeline.data.formats.shapes import AREA_KINDS, BOX, KEYPOINT, SKELETON, Shape, numbered_names
from pipeline.data.samples.targets import keep_shapes

UNBOXED_CLASS = "object"  # of single points that have no shape around them
NO_BOX = (0.0, 0.0, 0.0, 0.0)  # the index, which knows the image's size, then makes one around the points
UNLABELLED_POINT = (0, 0, 0)


def to_keypoints(entries: Iterable[ImageEntry], tree: FileTree, model_points: Sequence[str]) -> list[ImageEntry]:
    """Return entries of objects with points, and set the names of those: in the order of the model, if they match."""
    entries, legend = list(entries), tree.metadata
    single_points = {shape.label for entry in entries for shape in entry.shapes if shape.kind == KEYPOINT}
    for entry in keep_shapes(entries, tree, {*AREA_KINDS, KEYPOINT, SKELETON}):
        _assign_points(entry, tree, point_is_object=len(single_points) == 1)
    used = {label for entry in entries for label in entry.labels}
    legend.classes = [name for name in legend.classes if name in used or name not in single_points]
    names = _order_point_names(entries, tree, single_points, model_points)
    for entry in entries:
        objects = (shape.keypoints or {} for shape in entry.shapes)
        entry.keypoints = [
            [value for name in names for value in points.get(name, UNLABELLED_POINT)] for points in objects
        ]
    # Points that the data only numbers take the model's names.
    legend.keypoint_names = list(model_points) if names == numbered_names(len(model_points)) else names
    renamed = dict(zip(names, legend.keypoint_names, strict=True))
    legend.keypoint_flip_map = {
        renamed[a]: renamed[b] for a, b in legend.keypoint_flip_map.items() if {a, b} <= renamed.keys()
    }
    return entries


def _order_point_names(
    entries: list[ImageEntry], tree: FileTree, single_points: set[str], model_points: Sequence[str]
) -> list[str]:
    skeletons = dict(tree.metadata.keypoint_lists)  # each list of names, and a file that has it
    for entry in entries:
        for shape in entry.shapes:
            if shape.keypoints and single_points.isdisjoint(shape.keypoints):
                skeletons.setdefault(tuple(shape.keypoints), entry.label_file)
    if not skeletons:  # some of the model's single points need not occur in this data
        fits_model = single_points and single_points <= set(model_points)
        return list(model_points) if fits_model else sorted(single_points, key=_natural_sort_key)
    (first, first_file), *others = skeletons.items()
    for names, file in skeletons.items():
        if len(set(names)) < len(names):
            tree.report(file, None, f"two of its keypoints have one name: {', '.join(names)}")
    for names, file in others:
        if set(names) != set(first):
            message = f"here are {len(names)} keypoints, {', '.join(names)}, but {first_file} has {len(first)}"
            tree.report(file, None, f"{message}: {', '.join(first)}. A model has one list")
    if strays := sorted(single_points - set(first)):
        tree.report(first_file, None, f"the single points {', '.join(strays)} are not among {', '.join(first)}")
    return list(model_points if set(model_points) == set(first) else first)


def _assign_points(entry: ImageEntry, tree: FileTree, point_is_object: bool) -> None:
    """Give each point to its object. With `point_is_object`, a point that belongs to nothing is an object itself."""
    objects = [shape for shape in entry.shapes if shape.kind in AREA_KINDS]
    if len(objects) == len(entry.shapes):
        return
    unboxed: dict[Hashable, list[Shape]] = defaultdict(list)
    for row, shape in enumerate(entry.shapes):
        if shape.kind in AREA_KINDS:
            continue
        owners = _find_owners(shape, objects)
        if len(owners) == 1:
            _add_points(owners[0], shape, entry, tree)
        elif shape.kind == SKELETON or (point_is_object and shape.group is None and not objects):
            unboxed["alone", row].append(shape)
        elif owners or (objects and shape.group is None):
            x, y, _ = (shape.keypoints or {})[shape.label]
            message = f"it isn't clear whose point {shape.label} at {x:g}, {y:g} is; give it its object's group id"
            tree.report(entry.label_file, None, message)
        else:
            unboxed["group", shape.group].append(shape)
    for parts in unboxed.values():
        objects.append(Shape(BOX, parts[0].label if parts[0].kind == SKELETON else UNBOXED_CLASS, NO_BOX))
        for part in parts:
            _add_points(objects[-1], part, entry, tree)
    entry.shapes = objects
    entry.labels = [shape.label for shape in objects]


def _find_owners(shape: Shape, objects: list[Shape]) -> list[Shape]:
    """Return the objects of the shape's group or, if it has no group, those that it lies in."""
    if shape.group is not None:
        return [owner for owner in objects if owner.group == shape.group]
    if shape.kind == SKELETON:  # it has a class of its own, and needs no box
        objects = [owner for owner in objects if owner.label == shape.label and not owner.keypoints]
    elif len(objects) == 1:
        return objects
    points = [(x, y) for x, y, visibility in (shape.keypoints or {}).values() if visibility]
    return [owner for owner in objects if all(_contains(owner.box, x, y) for x, y in points)]


def _contains(box: Sequence[float], x: float, y: float) -> bool:
    return box[0] <= x <= box[2] and box[1] <= y <= box[3]


def _add_points(owner: Shape, part: Shape, entry: ImageEntry, tree: FileTree) -> None:
    old, new = owner.keypoints or {}, part.keypoints or {}
    if old.keys() & new.keys():
        message = "an object has two points of one name; give each point its own name, and each object a group id"
        tree.report(entry.label_file, None, message)
    owner.keypoints = old | new


def _natural_sort_key(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
