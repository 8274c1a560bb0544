"""COCO's format: a JSON file for each split, with tables of images, categories and annotations."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pipeline import UsageError

from ._folder.index import Entry
from ._folder.layout import form_of
from ._folder.tree import BadLineError, Tree, numbers, split_name, stem
from ._formats.parsing import MALFORMED, cause, corners, read_json, reporting, stated_size, turned, with_found_images
from ._samples.detection import DetectionDataset

__all__ = ["CocoDataset"]


class CocoDataset(DetectionDataset):
    FORMAT = "coco"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        return read(tree)


def read(tree: Tree) -> Iterator[Entry]:
    files = _files(tree)
    names = {file: split_name(re.sub(r"^(instances|person_keypoints)_", "", stem(file))) for file in files}
    splits = {file: (name,) if name in tree.split_names else tree.named_split(file) for file, name in names.items()}
    if len(files) > 1 and not any(splits.values()):
        raise UsageError(
            f"{tree.root} holds several COCO files, and none is named for a split; "
            f"set PIPELINE.DATA.TRAIN_SPLIT (and VAL_SPLIT) to one of {', '.join(names.values())}"
        )
    exact = {splits[file] for file in files if names[file] in tree.split_names}  # these go before val_small.json
    for file in files:
        if len(files) == 1 or names[file] in tree.split_names or (splits[file] and splits[file] not in exact):
            entries: list[Entry] = []
            with reporting(tree, file, "not a COCO file"):
                entries = _read_file(tree, file, splits[file])
            yield from with_found_images(tree, file, entries)


def _files(tree: Tree) -> list[str]:
    """A file of results, which is a list, is never among them."""
    jsons = [file for file in tree.ending(".json") if not re.match(rb"\s*\[\s*[{\]]", tree.head(file))]
    usual = [r"(^|/)person_keypoints_[^/]*$"] * (tree.wanted == "points") + [r"(^|/)instances_[^/]*$|\.coco\.json$"]
    named = ([file for file in jsons if re.search(pattern, file)] for pattern in usual)
    files = next(filter(None, named), None) or [file for file in jsons if form_of(tree, file) == "coco"]
    if not files:
        raise UsageError(f"{tree.root} holds no annotations/instances_<split>.json or <split>/_annotations.coco.json")
    return files


def _read_file(tree: Tree, file: str, splits: tuple[str, ...]) -> list[Entry]:
    tables = read_json(tree, file, without="" if tree.wanted == "outline" else "segmentation")
    categories = {row["id"]: row for row in sorted(tables["categories"], key=lambda row: row["id"])}
    entries = {row["id"]: _entry(row, file, splits) for row in tables["images"]}
    if len(entries) < len(tables["images"]):
        raise BadLineError("two images have the same id")
    annotations, used = list(tables.get("annotations") or []), set()
    if tree.wanted == "points":
        _name_points(tree, categories.values(), annotations)
    for number, row in enumerate(annotations):
        try:
            _add(row, entries, categories, tree)
            used.add(row["category_id"])
        except MALFORMED as error:
            tree.report(file, None, f"annotations[{number}]: {cause(error, 'not an annotation')}")
    # Roboflow adds a parent of all the classes.
    parents = {(row.get("supercategory"), number) for number, row in categories.items()}
    is_parent = {n: any(name == row["name"] and child != n for name, child in parents) for n, row in categories.items()}
    names = {number: str(row["name"]) for number, row in categories.items() if number in used or not is_parent[number]}
    tree.legend.declare(names.values())
    tree.legend.category_ids |= {name: number for number, name in names.items()}
    return list(entries.values())


def _name_points(tree: Tree, categories: Iterable[dict[str, Any]], annotations: list[Any]) -> None:
    lists = {tuple(map(str, row["keypoints"])) for row in categories if row.get("keypoints")}
    count = max((len(row.get("keypoints") or ()) // 3 for row in annotations), default=0)
    lists = (lists or {tuple(map(str, range(count)))}) | {tuple(tree.legend.points)}
    if len({len(names) for names in lists if names}) > 1:
        raise BadLineError("its classes, or its splits, differ in their number of keypoints; a model has one")
    tree.legend.points = tree.legend.points or list(max(lists))


def _entry(row: dict[str, Any], file: str, splits: tuple[str, ...]) -> Entry:
    size, name = stated_size(row.get("height"), row.get("width")), row["file_name"].replace("\\", "/")
    return Entry(name, file, splits, size=size, details={"crowd": [], "area": []}, image_id=row["id"])


def _add(row: dict[str, Any], entries: dict[Any, Entry], categories: dict[Any, Any], tree: Tree) -> None:
    for key, table in (("image_id", entries), ("category_id", categories)):
        if row[key] not in table:
            raise BadLineError(f"{key} {row[key]!r} is not in its table")
    if not isinstance(row["bbox"], list) or len(row["bbox"]) != 4:
        raise BadLineError("bbox must be [x, y, width, height]")
    attributes = row.get("attributes")
    rotation = attributes.get("rotation") or 0 if isinstance(attributes, dict) else 0  # CVAT's
    x, y, width, height, crowd, area, angle = numbers(
        [*row["bbox"], row.get("iscrowd") or 0, row.get("area") or 0, rotation]
    )
    entry, box = entries[row["image_id"]], (x, y, x + width, y + height)
    if tree.wanted == "points":
        points = numbers(row.get("keypoints") or [0, 0, 0] * len(tree.legend.points))
        if len(points) != 3 * len(tree.legend.points):
            raise BadLineError(f"keypoints must be x, y and visibility for each of {len(tree.legend.points)} points")
        entry.points.append(points)
    elif tree.wanted == "outline":
        entry.outlines.append(_outline(row.get("segmentation"), entry) or [corners(box, angle)])
    entry.add(str(categories[row["category_id"]]["name"]), turned(box, angle))
    entry.details["crowd"].append(crowd)
    entry.details["area"].append(area)


def _outline(written: Any, entry: Entry) -> Any:
    if not isinstance(written, dict):
        polygons = [numbers(polygon) for polygon in written or ()]
        if any(len(polygon) % 2 for polygon in polygons):
            raise BadLineError("a polygon must be pairs of x and y")
        return [polygon for polygon in polygons if len(polygon) >= 6]
    size, counts = stated_size(*written["size"]), written["counts"]
    if size is None or size != (entry.size or size):
        raise BadLineError("the size of its run lengths is not the image's")
    if not isinstance(counts, str) and (min(numbers(counts)) < 0 or sum(counts) != size[0] * size[1]):
        raise BadLineError("its run lengths don't add up to the image's size")
    return {"size": size, "counts": counts}
