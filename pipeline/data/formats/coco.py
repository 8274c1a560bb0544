"""COCO's format: a JSON file for each split, with tables of images, categories and annotations."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import cv2
import numpy as np

from pipeline.data.folder.names import split_name, stem
from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats import rle as runs
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Draft, Format, Save, Writer, kinds_matching
from pipeline.data.formats.pairing import with_found_images
from pipeline.data.formats.parsing import MALFORMED, cause, read_json, reporting, stated_size
from pipeline.data.formats.shapes import (
    BOX,
    POINT,
    POLYGON,
    ROTATED,
    RUNS,
    SKELETON,
    Points,
    Shape,
    named_points,
    numbered,
    rectangle,
)
from pipeline.errors import UsageError

FIELDS = {
    POLYGON: rb'"segmentation"\s*:\s*\[\s*(\[\s*)?-?\d',
    RUNS: rb'"counts"\s*:',
    SKELETON: rb'"keypoints"\s*:\s*\[\s*[\d"-]',
}
MOST_CROWDS = 1 / 3  # of a file's objects. In COCO's own files, about one in a hundred is a crowd


class CocoWriter(Writer):
    def __init__(self, classes: Sequence[str], points: Sequence[str], save: Save) -> None:
        super().__init__(classes, points, save)
        self.splits: dict[str, dict[str, list[Any]]] = defaultdict(lambda: {"images": [], "annotations": []})

    def add(self, draft: Draft) -> None:
        images, annotations = self.splits[draft.split].values()
        name, image = draft.stem + draft.suffix, len(images) + 1
        self.save(PurePosixPath("images", draft.split, name).as_posix(), draft.content)
        images.append({"id": image, "file_name": name, "height": draft.size[0], "width": draft.size[1]})
        for shape in draft.shapes:
            ids = {"id": len(annotations) + 1, "image_id": image}
            annotations.append(ids | {"category_id": self.classes.index(shape.label) + 1} | _annotation(shape))

    def finish(self) -> None:
        points = {"keypoints": self.points, "skeleton": []} if self.points else {}
        categories = [{"id": number, "name": name, **points} for number, name in enumerate(self.classes, 1)]
        about = {"info": {"description": "Model-labelled drafts"}, "licenses": []}
        kind = "person_keypoints" if self.points else "instances"  # importers tell by the name whether to read points
        for split in list(self.splits) or [""]:
            tables = self.splits[split] | {"categories": categories}
            self.save(f"annotations/{kind}_{split or 'default'}.json", json.dumps(about | tables))


class Coco(Format):
    name = "coco"
    title = "COCO"
    suffix = ".json"
    sign = rb'(?s)\s*\{.*"(annotations|images|licenses|categories)"\s*:'
    holds = (BOX, ROTATED, *FIELDS)
    writer = CocoWriter
    writes = (BOX, RUNS, POINT, ROTATED, POLYGON)

    def kinds_in(self, tree: Tree, files: list[str]) -> set[str]:
        named = {SKELETON} if any("person_keypoints" in file for file in files) else set()
        return {BOX, *named, *kinds_matching(tree, files, FIELDS)}

    def usual_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        if SKELETON not in kinds:
            return ["boxes"]
        has_both = all(any(stem(file).startswith(start) for file in files) for start in ("instances_", "person_key"))
        return ["keypoints", "boxes"] if has_both else ["keypoints"]

    def read(self, tree: Tree, files: list[str]) -> Iterator[Entry]:
        for file, splits in _files_to_read(tree, files).items():
            entries: list[Entry] = []
            with reporting(tree, file, "not a COCO file"):
                entries = _read_file(tree, file, splits)
            yield from with_found_images(tree, file, entries)


COCO = Coco()


def _files_to_read(tree: Tree, recognised: list[str]) -> dict[str, tuple[str, ...]]:
    """Each with its split."""
    files = _usually_named(tree) or recognised
    if not files:
        raise UsageError(f"{tree.root} holds no annotations/instances_<split>.json or <split>/_annotations.coco.json")
    names = {file: split_name(re.sub(r"^(instances|person_keypoints)_", "", stem(file))) for file in files}
    splits = {file: (name,) if name in tree.split_names else tree.named_split(file) for file, name in names.items()}
    if len(files) > 1 and not any(splits.values()):
        raise UsageError(
            f"{tree.root} holds several COCO files, and none is named for a split; "
            f"set PIPELINE.DATA.TRAIN_SPLIT (and VAL_SPLIT) to one of {', '.join(names.values())}"
        )
    exact = {splits[file] for file in files if names[file] in tree.split_names}  # these go before val_small.json
    return {
        file: splits[file]
        for file in files
        if len(files) == 1 or names[file] in tree.split_names or (splits[file] and splits[file] not in exact)
    }


def _usually_named(tree: Tree) -> list[str]:
    """A file of results, which is a list, is never among them."""
    patterns = [r"(^|/)instances_[^/]*$|\.coco\.json$"]
    if tree.needs_points:
        patterns.insert(0, r"(^|/)person_keypoints_[^/]*$")
    for pattern in patterns:
        named = [file for file in tree.ending(".json") if re.search(pattern, file)]
        if files := [file for file in named if not re.match(rb"\s*\[\s*[{\]]", tree.head(file))]:
            return files
    return []


def _read_file(tree: Tree, file: str, splits: tuple[str, ...]) -> list[Entry]:
    tables = read_json(tree, file, without="" if tree.needs_outlines else "segmentation")
    categories = {row["id"]: row for row in sorted(tables["categories"], key=lambda row: row["id"])}
    entries = {row["id"]: _entry(row, file, splits) for row in tables["images"]}
    if len(entries) < len(tables["images"]):
        raise BadLineError("two images have the same id")
    annotations = list(tables.get("annotations") or [])
    points = _point_names(tree, file, categories) if tree.needs_points else None
    used, crowds = set(), []
    for number, row in enumerate(annotations):
        try:
            entry = _referred(entries, row, "image_id")
            shape = _add(entry, row, str(_referred(categories, row, "category_id")["name"]), tree.needs_outlines)
            if points is not None and row.get("keypoints"):
                shape.points = _points(row["keypoints"], points[row["category_id"]])
            if shape.kind == RUNS and entry.details["crowd"][-1]:
                crowds.append((entry, len(entry.shapes) - 1, "attributes" in row))
            used.add(row["category_id"])
        except MALFORMED as error:
            tree.report(file, None, f"annotations[{number}]: {cause(error, 'not an annotation')}")
    _settle_crowds(tree, file, crowds, len(annotations))
    # Roboflow adds a parent of all the classes.
    parents = {(row.get("supercategory"), number) for number, row in categories.items()}
    is_parent = {n: any(name == row["name"] and child != n for name, child in parents) for n, row in categories.items()}
    names = {number: str(row["name"]) for number, row in categories.items() if number in used or not is_parent[number]}
    tree.legend.declare(names.values())
    tree.legend.category_ids |= {name: number for number, name in names.items()}
    return list(entries.values())


def _point_names(tree: Tree, file: str, categories: dict[Any, Any]) -> dict[Any, list[str]]:
    """For each category. One that names no points has those of the others, if any."""
    own = {number: list(map(str, row.get("keypoints") or ())) for number, row in categories.items()}
    for names in filter(None, own.values()):
        tree.legend.point_lists.setdefault(tuple(names), file)
    return {number: names or max(own.values()) for number, names in own.items()}


def _points(written: Any, names: list[str]) -> Points:
    values = numbers(written)
    names = names or numbered(len(values) // 3)
    if len(values) != 3 * len(names):
        raise BadLineError(f"keypoints must be x, y and visibility for each of {len(names)} points")
    return named_points(names, values)


def _settle_crowds(tree: Tree, file: str, crowds: list[tuple[Entry, int, bool]], total: int) -> None:
    """Run lengths with `iscrowd` are crowds in COCO's own files. CVAT, which adds `attributes`, writes any mask so."""
    if not crowds:
        return
    what = f"{len(crowds)} of its {total} annotations are run lengths with iscrowd 1"
    if len(crowds) <= MOST_CROWDS * total and not any(is_cvat for *_, is_cvat in crowds):
        tree.report(file, None, f"{what}. They are taken for crowds, as in COCO's own files", fatal=False)
        return
    for entry, row, _ in crowds:
        entry.details["crowd"][row] = 0
    tree.report(file, None, f"{what}. They are taken for single objects, as CVAT writes brush masks", fatal=False)


def _entry(row: dict[str, Any], file: str, splits: tuple[str, ...]) -> Entry:
    size, name = stated_size(row.get("height"), row.get("width")), row["file_name"].replace("\\", "/")
    return Entry(name, file, splits, size=size, details={"crowd": [], "area": []}, image_id=row["id"])


def _referred(table: dict[Any, Any], row: dict[str, Any], key: str) -> Any:
    if row[key] not in table:
        raise BadLineError(f"{key} {row[key]!r} is not in its table")
    return table[row[key]]


def _add(entry: Entry, row: dict[str, Any], label: str, with_outline: bool) -> Shape:
    box = row.get("bbox") or [0, 0, 0, 0] if row.get("keypoints") else row["bbox"]  # points can do without one
    if not isinstance(box, list) or len(box) != 4:
        raise BadLineError("bbox must be [x, y, width, height]")
    attributes = row.get("attributes")
    rotation = attributes.get("rotation") or 0 if isinstance(attributes, dict) else 0  # CVAT's
    x, y, width, height, crowd, area, angle = numbers([*box, row.get("iscrowd") or 0, row.get("area") or 0, rotation])
    shape = rectangle(label, (x, y, x + width, y + height), angle)
    if written := row.get("segmentation"):
        if not with_outline:  # read_json has kept only its type
            shape.kind = RUNS if written is dict else POLYGON
        elif isinstance(written, dict):
            shape.kind, shape.outline = RUNS, _runs(written, entry)
        elif parts := _polygons(written):
            shape.kind, shape.outline = POLYGON, parts
    entry.shapes.append(shape)
    entry.details["crowd"].append(crowd)
    entry.details["area"].append(area)
    return shape


def _polygons(written: list[Any]) -> list[list[float]]:
    """Some programs write an object's one polygon without the list around it."""
    parts = [numbers(part) for part in (written if isinstance(written[0], list) else [written])]
    if any(len(part) % 2 for part in parts):
        raise BadLineError("a polygon must be pairs of x and y")
    return [part for part in parts if len(part) >= 6]


def _runs(written: dict[str, Any], entry: Entry) -> runs.Runs:
    size, counts = stated_size(*written["size"]), written["counts"]
    if size is None or size != (entry.size or size):
        raise BadLineError("the size of its run lengths is not the image's")
    runs.require_size(*size)
    if not isinstance(counts, str) and (min(numbers(counts)) < 0 or sum(counts) != size[0] * size[1]):
        raise BadLineError("its run lengths don't add up to the image's size")
    return {"size": size, "counts": counts}


def _annotation(shape: Shape) -> dict[str, Any]:
    """An object's own fields in a draft."""
    x1, y1, x2, y2 = shape.box
    row = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0, "segmentation": []}
    if shape.kind == RUNS:
        row |= {"segmentation": shape.outline, "area": int(runs.decode(shape.outline).sum())}
    if shape.kind in (ROTATED, POLYGON):
        area = sum(cv2.contourArea(np.reshape(piece, (-1, 2)).astype("f4")) for piece in shape.outline)
        row |= {"segmentation": shape.outline, "area": area}
    if shape.points is not None:
        row["keypoints"] = [value for point in shape.points.values() for value in point]
        row["num_keypoints"] = sum(visibility > 0 for *_, visibility in shape.points.values())
    return row
