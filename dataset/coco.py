"""COCO's format: a JSON file for each split, with tables of images, categories and annotations."""

import json
import re
from collections import defaultdict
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
                yield from self._entries(tree, file, splits[file])

    def _entries(self, tree: Tree, file: str, splits: tuple[str, ...]) -> Iterator[Entry]:
        try:
            tables = json.loads(tree.read(file, MAX_BYTES), object_hook=_without_masks)
            categories = {row["id"]: str(row["name"]) for row in sorted(tables["categories"], key=lambda r: r["id"])}
            images = {row["id"]: (row["file_name"].replace("\\", "/"), _size(row)) for row in tables["images"]}
            if len(images) < len(tables["images"]):
                raise BadLineError("two images have the same id")
            annotations = list(tables.get("annotations") or [])
        except json.JSONDecodeError as error:
            return tree.report(file, error.lineno, f"broken JSON: {error.msg}")
        except RecursionError:
            return tree.report(file, None, "broken JSON: nested too deeply")
        except MALFORMED as error:
            return tree.report(file, None, _cause(error, "not a COCO file with images and categories"))
        self.declared += [name for name in dict.fromkeys(categories.values()) if name not in self.declared]
        self.category_ids |= {name: number for number, name in categories.items()}
        rows = defaultdict(list)
        for number, row in enumerate(annotations):
            try:
                if row["image_id"] not in images or row["category_id"] not in categories:
                    raise BadLineError(
                        f"no image {row['image_id']!r}, or no category {row['category_id']!r}, in the tables"
                    )
                if not isinstance(row["bbox"], list) or len(row["bbox"]) != 4:
                    raise BadLineError("bbox must be [x, y, width, height]")
                x, y, width, height, crowd, area = numbers(
                    [*row["bbox"], row.get("iscrowd") or 0, row.get("area") or 0]
                )
                rows[row["image_id"]].append(
                    (categories[row["category_id"]], (x, y, x + width, y + height), crowd, area)
                )
            except MALFORMED as error:
                tree.report(file, None, f"annotations[{number}]: {_cause(error, 'not an annotation')}")
        del tables, annotations
        orphans, place = [], "/".join([*splits, file])
        for image_id, (name, size) in images.items():
            image = tree.image_for(place, name)
            if image is None and self.depth != "labels":
                orphans.append(name)
                continue
            labels, boxes, crowd, area = (
                map(list, zip(*rows.pop(image_id), strict=True)) if image_id in rows else [[]] * 4
            )
            details = {"crowd": crowd, "area": area}
            yield Entry(
                image or name, file, splits, labels, boxes, [0] * len(boxes), False, size, details, image_id, not image
            )
        if orphans:
            tree.report(
                file, None, f"{len(orphans)} of its {len(images)} images are missing, such as {orphans[0]}", False
            )
        return None


def _without_masks(row: dict[str, Any]) -> dict[str, Any]:
    row.pop("segmentation", None)  # most of a real file's memory
    return row


def _size(row: dict[str, Any]) -> tuple[int, int] | None:
    height, width = numbers([row.get("height") or 0, row.get("width") or 0])
    return (int(height), int(width)) if 0 < height < 1e7 and 0 < width < 1e7 else None


def _cause(error: Exception, otherwise: str) -> str:
    if isinstance(error, KeyError):
        return f"{otherwise}: {error} is missing"
    return str(error) if isinstance(error, BadLineError) else f"{otherwise} ({error})"
