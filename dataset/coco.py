"""COCO's format: a JSON file for each split, with tables of images, categories and annotations."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pipeline import UsageError

from ._detection import DetectionDataset
from ._index import Entry
from ._tree import BadLineError, Tree, numbers, split_name, stem

__all__ = ["CocoDataset"]

MAX_BYTES = 1_000_000_000
MALFORMED = (KeyError, TypeError, ValueError, AttributeError)


class CocoDataset(DetectionDataset):
    FORMAT = "coco"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        jsons = tree.ending(".json")
        files = [f for f in jsons if re.search(r"(^|/)instances_[^/]*$|\.coco\.json$", f)]
        files = files or [
            f for f in jsons if re.match(rb'\s*\{.*"(annotations|categories|images|info)"', tree.head(f), re.S)
        ]
        if not files:
            raise UsageError(
                f"{self.root} holds no annotations/instances_<split>.json or <split>/_annotations.coco.json"
            )
        names = {file: split_name(stem(file).rpartition("instances_")[2]) for file in files}
        splits = {file: (name,) if name in tree.split_names else tree.split_of(file) for file, name in names.items()}
        if len(files) > 1 and not any(splits.values()):
            raise UsageError(
                f"{self.root} holds several COCO files, and none is named for a split; "
                f"set PIPELINE.DATA.TRAIN_SPLIT (and VAL_SPLIT) to one of {', '.join(names.values())}"
            )
        for file in files:
            if splits[file] or len(files) == 1:
                yield from self._with_images(tree, file, splits[file])

    def _with_images(self, tree: Tree, file: str, splits: tuple[str, ...]) -> Iterator[Entry]:
        entries, orphans = self._read_file(tree, file), []
        for entry in entries:
            image = tree.image_for("/".join([*splits, file]), entry.image)
            if image is None and self.depth != "labels":
                orphans.append(entry.image)
            else:
                entry.image, entry.splits, entry.absent = image or entry.image, splits, image is None
                yield entry
        if orphans:
            message = f"{len(orphans)} of its {len(entries)} images are missing, such as {orphans[0]}"
            tree.report(file, None, message, fatal=False)

    def _read_file(self, tree: Tree, file: str) -> list[Entry]:
        try:
            tables = json.loads(tree.read(file, MAX_BYTES), object_hook=_without_masks)
            categories = {row["id"]: str(row["name"]) for row in sorted(tables["categories"], key=lambda r: r["id"])}
            entries = {row["id"]: _entry(row, file) for row in tables["images"]}
            if len(entries) < len(tables["images"]):
                raise BadLineError("two images have the same id")
            annotations = list(tables.get("annotations") or [])
        except (*MALFORMED, RecursionError) as error:
            tree.report(file, getattr(error, "lineno", None), _cause(error, "not a COCO file"))
            return []
        self.declared += [name for name in dict.fromkeys(categories.values()) if name not in self.declared]
        self.category_ids |= {name: number for number, name in categories.items()}
        for number, row in enumerate(annotations):
            try:
                _add(row, entries, categories)
            except MALFORMED as error:
                tree.report(file, None, f"annotations[{number}]: {_cause(error, 'not an annotation')}")
        return list(entries.values())


def _without_masks(row: dict[str, Any]) -> dict[str, Any]:
    row.pop("segmentation", None)  # most of a real file's memory
    return row


def _entry(row: dict[str, Any], file: str) -> Entry:
    height, width = numbers([row.get("height") or 0, row.get("width") or 0])
    size = (int(height), int(width)) if 0 < height < 1e7 and 0 < width < 1e7 else None
    name = row["file_name"].replace("\\", "/")
    return Entry(name, file, size=size, details={"crowd": [], "area": []}, image_id=row["id"])


def _add(row: dict[str, Any], entries: dict[Any, Entry], categories: dict[Any, str]) -> None:
    for key, table in (("image_id", entries), ("category_id", categories)):
        if row[key] not in table:
            raise BadLineError(f"{key} {row[key]!r} is not in its table")
    if not isinstance(row["bbox"], list) or len(row["bbox"]) != 4:
        raise BadLineError("bbox must be [x, y, width, height]")
    x, y, width, height, crowd, area = numbers([*row["bbox"], row.get("iscrowd") or 0, row.get("area") or 0])
    entry = entries[row["image_id"]]
    entry.labels.append(categories[row["category_id"]])
    entry.boxes.append((x, y, x + width, y + height))
    entry.lines.append(0)
    entry.details["crowd"].append(crowd)
    entry.details["area"].append(area)


def _cause(error: BaseException, otherwise: str) -> str:
    if isinstance(error, json.JSONDecodeError | RecursionError):
        return f"broken JSON: {getattr(error, 'msg', 'nested too deeply')}"
    if isinstance(error, KeyError):
        return f"{otherwise}: {error} is missing"
    return str(error) if isinstance(error, BadLineError) else f"{otherwise} ({error})"
