"""COCO's format: a JSON file for each split, with tables of images, categories and annotations."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, TypeVar

import cv2
import numpy as np

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import canonical_split, stem
from pipeline.data.formats import parsing, rle, shapes
from pipeline.data.formats.format import Draft, DraftWriter, LabelFormat, may_hold_labels, pair_by_name
from pipeline.data.formats.shapes import (
    BOX,
    KEYPOINT,
    POLYGON,
    RLE,
    ROTATED,
    SKELETON,
    ImageEntry,
    Keypoints,
    MaskRle,
    Shape,
)
from pipeline.errors import UsageError

MAX_CROWD_SHARE = 1 / 3  # of a file's objects. In COCO's own files, about one in a hundred is a crowd
ANGLE_KEYS = ("angle", "rotation", "theta", "rbbox", "rbox", "obb")
JSON_LIST = re.compile(rb"\s*\[\s*[{\]]")  # as a file of results starts
T = TypeVar("T")


@dataclass
class CocoWriter(DraftWriter):
    images: dict[str, list[object]] = field(default_factory=lambda: defaultdict(list))  # by split
    annotations: dict[str, list[object]] = field(default_factory=lambda: defaultdict(list))

    def add(self, draft: Draft) -> None:
        images, annotations = self.images[draft.split], self.annotations[draft.split]
        name = draft.stem + draft.suffix
        self.save(PurePosixPath("images", draft.split, name).as_posix(), draft.content)
        images.append({"id": len(images) + 1, "file_name": name, "height": draft.size[0], "width": draft.size[1]})
        for shape in draft.shapes:
            category_id = self.classes.index(shape.label) + 1
            ids = {"id": len(annotations) + 1, "image_id": len(images), "category_id": category_id}
            annotations.append(ids | shape_to_annotation(shape))

    def finish(self) -> None:
        keypoints = {"keypoints": self.keypoint_names, "skeleton": []} if self.keypoint_names else {}
        categories = [{"id": number, "name": name, **keypoints} for number, name in enumerate(self.classes, 1)]
        header = {"info": {"description": "Model-labelled drafts"}, "licenses": []}
        prefix = "person_keypoints" if keypoints else "instances"  # importers tell by it whether to read keypoints
        for split in list(self.images) or [""]:
            tables = {"images": self.images[split], "annotations": self.annotations[split], "categories": categories}
            self.save(f"annotations/{prefix}_{split or 'default'}.json", json.dumps(header | tables))


class Coco(LabelFormat):
    name = "coco"
    title = "COCO"
    suffix = ".json"
    writer = CocoWriter
    writable_kinds = (BOX, RLE, KEYPOINT, ROTATED, POLYGON)

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        if SKELETON not in kinds:
            return ["boxes"]
        has_both = all(any(stem(file).startswith(prefix) for file in files) for prefix in ("instances_", "person_key"))
        return ["keypoints", "boxes"] if has_both else ["keypoints"]

    def read_file(self, tree: FileTree, file: str) -> list[ImageEntry]:
        return _read_file(tree, file, ())

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        for file, splits in _assign_splits(tree, _find_standard_files(tree) or self._find_own(tree, files)).items():
            entries = []
            with parsing.report_faults(tree, file, "not a COCO file"):
                entries = _read_file(tree, file, splits)
            yield from pair_by_name(tree, file, entries)

    def _find_own(self, tree: FileTree, files: list[str]) -> list[str]:
        """Return the files that are COCO's, or are broken and may be."""
        if len(files) == 1:
            return files
        own = []
        for file in files:
            try:
                _read_tables(tree, file, skip_key="segmentation")
            except parsing.OtherFormatError:
                continue
            except parsing.UnreadableError:
                if not may_hold_labels(tree, file):
                    continue
            own.append(file)
        return own


def _assign_splits(tree: FileTree, files: list[str]) -> dict[str, tuple[str, ...]]:
    if not files:
        raise UsageError(f"{tree.root} holds no annotations/instances_<split>.json or <split>/_annotations.coco.json")
    names = {file: canonical_split(re.sub(r"^(instances|person_keypoints)_", "", stem(file))) for file in files}
    exact = {file: (name,) for file, name in names.items() if name in tree.split_names}
    splits = {file: exact.get(file) or tree.split_from_name(file) for file in files}
    if len(files) == 1:
        return splits
    if not any(splits.values()):
        raise UsageError(
            f"{tree.root} holds several COCO files, and none is named for a split; "
            f"add --opts DATA.TRAIN_SPLIT=NAME (and DATA.VAL_SPLIT=NAME), with one of {', '.join(names.values())}"
        )
    # val.json goes before val_small.json.
    return {file: split for file, split in splits.items() if file in exact or (split and split not in exact.values())}


def _find_standard_files(tree: FileTree) -> list[str]:
    """Return the files that are named as COCO and Roboflow name theirs, but for results, which are JSON lists."""
    patterns = [r"(^|/)instances_[^/]*$|\.coco\.json$"]
    if tree.needs_keypoints:
        patterns.insert(0, r"(^|/)person_keypoints_[^/]*$")
    for pattern in patterns:
        named = [file for file in tree.files_ending(".json") if re.search(pattern, file)]
        if files := [file for file in named if not JSON_LIST.match(tree.head(file))]:
            return files
    return []


def _read_tables(tree: FileTree, file: str, skip_key: str) -> dict[str, Any]:
    tables = None if JSON_LIST.match(tree.head(file)) else parsing.read_json(tree, file, skip_key)
    if not (isinstance(tables, dict) and any(isinstance(tables.get(key), list) for key in ("images", "annotations"))):
        raise parsing.OtherFormatError("a COCO file is a JSON object with `images`, `annotations` and `categories`")
    return tables


def _read_file(tree: FileTree, file: str, splits: tuple[str, ...]) -> list[ImageEntry]:
    tables = _read_tables(tree, file, skip_key="" if tree.needs_outlines else "segmentation")
    categories = {row["id"]: row for row in sorted(tables["categories"], key=lambda row: row["id"])}
    entries = {row["id"]: _parse_image(row, file, splits) for row in tables["images"]}
    if len(entries) < len(tables["images"]):
        raise LabelError("two images have the same id")
    annotations = list(tables.get("annotations") or [])
    keypoint_names = _read_keypoint_names(tree, file, categories) if tree.needs_keypoints else {}
    used_ids = set()
    crowds = []  # each RLE with `iscrowd`: its entry, its row there, and whether it has CVAT's `attributes`
    for number, row in enumerate(annotations):
        try:
            entry = _look_up(entries, row, "image_id")
            label = str(_look_up(categories, row, "category_id")["name"])
            shape = _add_annotation(entry, row, label, tree.needs_outlines)
            if tree.needs_keypoints and row.get("keypoints"):
                shape.keypoints = _parse_keypoints(row["keypoints"], keypoint_names[row["category_id"]])
            if shape.kind == RLE and entry.details["crowd"][-1]:
                crowds.append((entry, len(entry.shapes) - 1, "attributes" in row))
            used_ids.add(row["category_id"])
        except parsing.MALFORMED_ERRORS as error:
            tree.report(file, f"annotations[{number}]: {parsing.describe_fault(error, 'not an annotation')}")
    if crowds:
        _resolve_crowds(tree, file, crowds, len(annotations))
    _add_categories(tree, categories, used_ids)
    return list(entries.values())


def _add_categories(tree: FileTree, categories: dict[int, Any], used_ids: set[int]) -> None:
    """Add the classes to the tree's metadata, but for an unused parent of others, such as Roboflow adds."""
    parents = {(row.get("supercategory"), category_id) for category_id, row in categories.items()}
    names = {}
    for category_id, row in categories.items():
        is_parent = any(parent == row["name"] and child_id != category_id for parent, child_id in parents)
        if category_id in used_ids or not is_parent:
            names[category_id] = str(row["name"])
    tree.metadata.add_classes(names.values())
    tree.metadata.category_ids |= {name: category_id for category_id, name in names.items()}


def _read_keypoint_names(tree: FileTree, file: str, categories: dict[int, Any]) -> dict[int, list[str]]:
    """Return each category's keypoint names. One that lists none gets another category's."""
    listed = {category_id: list(map(str, row.get("keypoints") or ())) for category_id, row in categories.items()}
    for names in filter(None, listed.values()):
        tree.metadata.keypoint_lists.setdefault(tuple(names), file)
    return {category_id: names or max(listed.values()) for category_id, names in listed.items()}


def _resolve_crowds(
    tree: FileTree, file: str, crowds: list[tuple[ImageEntry, int, bool]], num_annotations: int
) -> None:
    """Decide whether RLEs with `iscrowd` are crowds, as in COCO's own files, or any masks, as CVAT writes them."""
    if len(crowds) <= MAX_CROWD_SHARE * num_annotations and not any(is_cvat for *_, is_cvat in crowds):
        meaning = "crowds, as in COCO's own files"
    else:
        meaning = "single objects, as CVAT writes brush masks"
        for entry, row, _ in crowds:
            entry.details["crowd"][row] = 0
    finding = f"{len(crowds)} of its {num_annotations} annotations are run lengths with iscrowd 1"
    tree.warn(file, f"{finding}. They are taken for {meaning}")


def _parse_image(row: dict[str, Any], file: str, splits: tuple[str, ...]) -> ImageEntry:
    size = parsing.parse_size(row.get("height"), row.get("width"))
    name = row["file_name"].replace("\\", "/")
    return ImageEntry(name, file, splits, size=size, details={"crowd": [], "area": []}, image_id=row["id"])


def _look_up(table: Mapping[object, T], row: dict[str, object], key: str) -> T:
    if row[key] not in table:
        raise LabelError(f"{key} {row[key]!r} is not in its table")
    return table[row[key]]


def _add_annotation(entry: ImageEntry, row: dict[str, Any], label: str, with_outline: bool) -> Shape:
    bbox = (row.get("bbox") or [0, 0, 0, 0]) if row.get("keypoints") else row["bbox"]  # keypoints can do without one
    if isinstance(bbox, list) and len(bbox) == 5:
        raise LabelError(
            "its bbox has five numbers, as a rotated box would, and tools differ on the angle's unit and pivot; "
            "give the four corners as its segmentation, and [x, y, width, height] as its bbox"
        )
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise LabelError("bbox must be [x, y, width, height]")
    attributes = row.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else 0  # CVAT's
    values = [*bbox, row.get("iscrowd") or 0, row.get("area") or 0, rotation or 0]
    x, y, width, height, crowd, area, degrees = parsing.parse_floats(values)
    shape = Shape.from_box(label, (x, y, x + width, y + height), degrees)
    if not row.get("segmentation") and (key := next(filter(row.get, ANGLE_KEYS), None)):
        raise LabelError(f"its `{key}` has no known unit or pivot; give the box's four corners as its segmentation")
    if segmentation := row.get("segmentation"):
        if not with_outline:  # read_json has kept only its type
            shape.kind = RLE if segmentation is dict else POLYGON
        elif isinstance(segmentation, dict):
            shape.kind, shape.outline = RLE, _parse_rle(segmentation, entry)
        elif polygons := _parse_polygons(segmentation):
            shape.kind, shape.outline = POLYGON, polygons
    shape.score = parsing.parse_score(row.get("score"))
    entry.shapes.append(shape)
    entry.details["crowd"].append(crowd)
    entry.details["area"].append(area)
    return shape


def _parse_keypoints(raw_values: list[object], names: list[str]) -> Keypoints:
    values = parsing.parse_floats(raw_values)
    names = names or shapes.numbered_names(len(values) // 3)
    if len(values) != 3 * len(names):
        raise LabelError(f"keypoints must be x, y and visibility for each of {len(names)} points")
    return shapes.name_keypoints(names, values)


def _parse_polygons(segmentation: list[Any]) -> list[list[float]]:
    if not isinstance(segmentation[0], list):  # some programs write a lone polygon without the list around it
        segmentation = [segmentation]
    polygons = list(map(parsing.parse_floats, segmentation))
    if any(len(polygon) % 2 for polygon in polygons):
        raise LabelError("a polygon must be pairs of x and y")
    return [polygon for polygon in polygons if len(polygon) >= 6]


def _parse_rle(segmentation: dict[str, Any], entry: ImageEntry) -> MaskRle:
    size, counts = parsing.parse_size(*segmentation["size"]), segmentation["counts"]
    if size is None or size != (entry.size or size):
        raise LabelError("the size of its run lengths is not the image's")
    rle.check_size(*size)
    if not isinstance(counts, str) and (min(parsing.parse_floats(counts)) < 0 or sum(counts) != size[0] * size[1]):
        raise LabelError("its run lengths don't add up to the image's size")
    return {"size": size, "counts": counts}


def shape_to_annotation(shape: Shape) -> dict[str, object]:
    """Return an annotation's fields, but for its ids."""
    x1, y1, x2, y2 = shape.box
    row = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0, "segmentation": []}
    if isinstance(shape.outline, dict):
        row |= {"segmentation": shape.outline, "area": rle.area(shape.outline)}
    elif shape.outline is not None:
        area = sum(cv2.contourArea(np.reshape(polygon, (-1, 2)).astype("f4")) for polygon in shape.outline)
        row |= {"segmentation": shape.outline, "area": area}
    if shape.keypoints is not None:
        row["keypoints"] = [value for keypoint in shape.keypoints.values() for value in keypoint]
        row["num_keypoints"] = sum(visibility > 0 for *_, visibility in shape.keypoints.values())
    return row if shape.score is None else row | {"score": shape.score}
