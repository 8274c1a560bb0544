"""From the shapes that were drawn to each task's targets. What a task can't use is counted and reported."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.kitti import KITTI
from pipeline.data.formats.shapes import (
    AREA_KINDS,
    BACKGROUND_LABEL,
    BOX,
    IGNORED_LABEL,
    KEYPOINT,
    SKELETON,
    TAG,
    ImageEntry,
    Shape,
    box_corners,
    numbered_names,
)
from pipeline.tasks.registry import TASKS

UNBOXED_CLASS = "object"  # of single points that have no shape around them
NO_BOX = (0.0, 0.0, 0.0, 0.0)  # the index, which knows the image's size, then makes one around the points
UNLABELLED_POINT = (0, 0, 0)
NOT_TAGS = (IGNORED_LABEL, BACKGROUND_LABEL, *KITTI.ignored_labels)


def keep_shapes(entries: Iterable[ImageEntry], tree: FileTree, kinds: Collection[str]) -> Iterator[ImageEntry]:
    """Yield each entry with only the shapes of those kinds, and then report the others."""
    unused = defaultdict(list)  # for each kind, the label file of each such shape
    for entry in entries:
        rows = [row for row, shape in enumerate(entry.shapes) if shape.kind in kinds]
        if len(rows) < len(entry.shapes):
            for shape in entry.shapes:
                if shape.kind not in kinds:
                    unused[shape.kind].append(entry.label_file)
        entry.keep_shapes(rows)
        yield entry
    for kind, files in unused.items():
        tasks = [f"--task {name}" for name, task in TASKS.items() if kind in task.shapes]
        tree.warn_files(files, f"{kind} are not used here; {' or '.join(tasks) or 'no task'} can use them")


def to_boxes(entries: Iterable[ImageEntry], tree: FileTree) -> Iterator[ImageEntry]:
    """Yield entries in which any shape with an area counts as the upright box around it."""
    holes = []
    for entry in keep_shapes(entries, tree, AREA_KINDS):
        if BACKGROUND_LABEL in entry.labels:
            holes += [entry.label_file] * entry.labels.count(BACKGROUND_LABEL)
            entry.keep_shapes([row for row, label in enumerate(entry.labels) if label != BACKGROUND_LABEL])
        yield entry
    tree.warn_files(holes, f"shapes mark {BACKGROUND_LABEL}, and are not used here; --task masks can use them")


def to_outlines(entries: Iterable[ImageEntry], tree: FileTree, background: str) -> Iterator[ImageEntry]:
    """Yield entries in which any shape with an area has an outline to fill in."""
    boxes = []
    for entry in keep_shapes(entries, tree, AREA_KINDS):
        entry.labels = [background if label == BACKGROUND_LABEL else label for label in entry.labels]
        entry.outlines = [shape.outline or [box_corners(shape.box)] for shape in entry.shapes]
        boxes += [entry.label_file for shape in entry.shapes if shape.kind == BOX]
        yield entry
    tree.warn_files(boxes, "boxes have no outline, and are filled in as rectangles")


def to_classes(entries: Iterable[ImageEntry], tree: FileTree) -> Iterator[ImageEntry]:
    """Yield the images that have exactly one tag, which is their class."""
    untagged = []
    for entry in keep_shapes(entries, tree, [TAG]):
        entry.labels, entry.shapes, entry.details = list(dict.fromkeys(entry.labels)), [], {}
        if len(entry.labels) == 1:
            yield entry
        elif entry.labels:
            message = f"{entry.image} has the tags {', '.join(entry.labels)}"
            tree.report(entry.label_file, f"{message}; a classifier learns one, and --task tags several")
        else:
            untagged.append(entry.image)
    tree.metadata.classes = []  # those that the files list are for shapes too
    tree.warn_files(untagged, "images have no tag and are not used")


def to_tags(entries: Iterable[ImageEntry], tree: FileTree) -> Iterator[ImageEntry]:
    """Yield entries whose labels are a photo's own tags, and the class of each shape on it."""
    for entry in keep_shapes(entries, tree, {TAG, *AREA_KINDS}):
        entry.labels = [label for label in dict.fromkeys(entry.labels) if label not in NOT_TAGS]
        entry.shapes, entry.details = [], {}
        yield entry
    tree.metadata.classes = [name for name in tree.metadata.classes if name not in NOT_TAGS]


def to_keypoints(entries: Iterable[ImageEntry], tree: FileTree, model_keypoints: Sequence[str]) -> list[ImageEntry]:
    """Return entries of objects with keypoints, matched by name. The model's order is used if its names match."""
    entries, metadata = list(entries), tree.metadata
    single_points = {shape.label for entry in entries for shape in entry.shapes if shape.kind == KEYPOINT}
    for entry in keep_shapes(entries, tree, {*AREA_KINDS, KEYPOINT, SKELETON}):
        _assign_points(entry, tree, point_is_object=len(single_points) == 1)
    used = {label for entry in entries for label in entry.labels}
    metadata.classes = [name for name in metadata.classes if name in used or name not in single_points]
    names = _order_keypoint_names(entries, tree, single_points, model_keypoints)
    for entry in entries:
        objects = (shape.keypoints or {} for shape in entry.shapes)
        entry.keypoints = [
            [value for name in names for value in points.get(name, UNLABELLED_POINT)] for points in objects
        ]
    # Points that the data only numbers take the model's names.
    metadata.keypoint_names = list(model_keypoints) if names == numbered_names(len(model_keypoints)) else names
    renamed = dict(zip(names, metadata.keypoint_names, strict=True))
    flips = metadata.keypoint_flip_map.items()
    metadata.keypoint_flip_map = {renamed[a]: renamed[b] for a, b in flips if {a, b} <= renamed.keys()}
    return entries


def _order_keypoint_names(
    entries: list[ImageEntry], tree: FileTree, single_points: set[str], model_keypoints: Sequence[str]
) -> list[str]:
    skeletons = dict(tree.metadata.keypoint_lists)  # each list of names, and a file that has it
    for entry in entries:
        for shape in entry.shapes:
            if shape.keypoints and single_points.isdisjoint(shape.keypoints):
                skeletons.setdefault(tuple(shape.keypoints), entry.label_file)
    if not skeletons:  # some of the model's single points need not occur in this data
        fits_model = single_points and single_points <= set(model_keypoints)
        return list(model_keypoints) if fits_model else sorted(single_points, key=_natural_sort_key)
    (first, first_file), *others = skeletons.items()
    for names, file in skeletons.items():
        if len(set(names)) < len(names):
            tree.report(file, f"two of its keypoints have one name: {', '.join(names)}")
    for names, file in others:
        if set(names) != set(first):
            message = f"here are {len(names)} keypoints, {', '.join(names)}, but {first_file} has {len(first)}"
            tree.report(file, f"{message}: {', '.join(first)}. A model has one list")
    if strays := sorted(single_points - set(first)):
        tree.report(first_file, f"the single points {', '.join(strays)} are not among {', '.join(first)}")
    return list(model_keypoints if set(model_keypoints) == set(first) else first)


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
            tree.report(entry.label_file, message)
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
        tree.report(entry.label_file, message)
    owner.keypoints = old | new


def _natural_sort_key(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
