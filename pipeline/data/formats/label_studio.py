"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the image's size."""

import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np

from pipeline.data.folder.names import is_image, stem
from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats import rle as runs
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Format, kinds_matching
from pipeline.data.formats.pairing import from_listings
from pipeline.data.formats.parsing import label_text, read_json, stated_size
from pipeline.data.formats.shapes import (
    AREAS,
    BOX,
    OTHER,
    POINT,
    POLYGON,
    ROTATED,
    RUNS,
    TAG,
    Shape,
    around,
    corners,
    ellipse,
    polygon,
    rotated,
)

LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "keypointlabels", "vectorlabels",
              "bitmasklabels", "labels")  # fmt: skip
UPLOADED = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # what it puts before the name of an uploaded file
FIELDS = {TAG: rb'"choices?"\s*:', BOX: rb'"height"\s*:', ROTATED: rb'"rotation"\s*:\s*(0\.0*)?[1-9]',
          POLYGON: rb'"(points|radiusX)"\s*:', RUNS: rb'"rle"\s*:', POINT: rb'"keypoint(labels)?"'}  # fmt: skip


class LabelStudio(Format):
    name = "label_studio"
    title = "Label Studio"
    suffix = ".json"
    sign = (
        rb'(?s)\s*\[\s*\{.*"(result|file_upload|original_width|annotation_id|data)"\s*:'
        rb'|\s*\[\s*\{.*"rle"\s*:\s*\['  # one brush mask can fill all that is looked at
    )
    holds = tuple(FIELDS)

    def kinds_in(self, tree: Tree, files: list[str]) -> set[str]:
        return kinds_matching(tree, files, FIELDS)

    def usual_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        return ["masks"] if AREAS.intersection(kinds) == {RUNS} else super().usual_tasks(kinds, files)

    def read(self, tree: Tree, files: list[str]) -> Iterable[Entry]:
        return from_listings(tree, files, self.title, _read_file)


LABEL_STUDIO = LabelStudio()


def _read_file(tree: Tree, file: str) -> Iterator[Entry]:
    entries: dict[str, Entry] = {}
    undone = twice = 0
    # Uploading also turns a name's spaces into underscores, and drops its brackets.
    respelt = {re.sub(r"[^-\w.]", "", name.replace(" ", "_")): files[0] for name, files in tree.images.items()}
    for task in read_json(tree, file, without="predictions"):
        entry = Entry(_image(task.get("data", task), tree, respelt), file, tree.named_split(file), relative=True)
        versions = _versions(task)
        if not versions:
            undone += 1
            continue
        twice += len(versions) > 1 or ("data" not in task and entry.image in entries)
        _fill(entry, versions[-1])
        entries[entry.image] = entry
    tree.count([file] * undone, "tasks were skipped or not yet labelled, and are not used")
    tree.count([file] * twice, "images were labelled more than once; the ground truth or the last is used")
    return iter(entries.values())


def _versions(task: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """The regions of each time that it was labelled, with the ground truth last."""
    if "data" not in task:  # JSON-MIN
        regions = [
            item for value in task.values() if isinstance(value, list) for item in value if isinstance(item, dict)
        ]
        choice = task.get("choice")
        if choice:
            regions.append(choice if isinstance(choice, dict) else {"choices": [choice]})
        return [regions]
    done = [one for one in task.get("annotations") or task.get("completions") or () if not one.get("was_cancelled")]
    done.sort(key=lambda one: bool(one.get("ground_truth")))
    return [[{**result, **result.get("value", {})} for result in one["result"]] for one in done]


def _fill(entry: Entry, regions: list[dict[str, Any]]) -> None:
    """A keypoint belongs to the region that is its parent, or that a relation links it with."""
    links = [(region["from_id"], region["to_id"]) for region in regions if region.get("type") == "relation"]
    linked = dict(links) | {end: start for start, end in links}
    for region in regions:
        if labels := next((region[key] for key in LABEL_KEYS if region.get(key)), None):
            entry.size = stated_size(region.get("original_height"), region.get("original_width")) or entry.size
            shape = _shape(label_text(labels[0]), region, entry.size)
            shape.group = region.get("id")
            if shape.kind == POINT:
                shape.group = region.get("parentID") or linked.get(shape.group)
            hash(shape.group)
            entry.shapes.append(shape)
        elif not {"x", "points", "rle"} & region.keys():  # a region's own choices are no tags of the image
            entry.shapes += [Shape(TAG, label_text(name)) for name in region.get("choices") or ()]
    areas = {shape.group for shape in entry.shapes if shape.kind in AREAS}
    for shape in entry.shapes:
        if shape.kind == POINT and shape.group not in areas:  # linked with another point
            shape.group = None


def _image(data: dict[str, Any], tree: Tree, respelt: dict[str, str]) -> str:
    addresses = (
        unquote(value).replace("?d=", "/").partition("?")[0] for value in data.values() if isinstance(value, str)
    )
    path = next(filter(is_image, addresses), None)
    if path is None:
        raise BadLineError("a task names no image file")
    if stem(path) in tree.images:
        return path
    own = UPLOADED.sub("", f"/{path}")
    return own if stem(own) in tree.images else respelt.get(stem(own), own)


def _shape(label: str, region: dict[str, Any], size: tuple[int, int] | None) -> Shape:
    """In shares of the image's size."""
    if "rle" in region:
        return _brushed(label, region["rle"], size)
    if "points" in region:
        return polygon(label, [value / 100 for value in numbers([v for x, y in region["points"] for v in (x, y)])])
    if not {"x", "y"} <= region.keys():
        return Shape(OTHER, label)
    if "radiusX" in region or "height" in region:
        return _turned(label, region, size)
    x, y = numbers([region["x"], region["y"]])
    return Shape(POINT, label, points={label: (x / 100, y / 100, 2)})


def _turned(label: str, region: dict[str, Any], size: tuple[int, int] | None) -> Shape:
    """An ellipse, or a rectangle that turns about its first corner. That is done in pixels, where x and y are alike."""
    (rotation,) = numbers([region.get("rotation") or 0])
    if rotation and not size:
        raise BadLineError("a turned shape needs original_width and original_height")
    scale = [side / 100 for side in (size or (1, 1))[::-1]]
    keys = ("x", "y", "radiusX", "radiusY") if "radiusX" in region else ("x", "y", "width", "height")
    x, y, across, down = (value * scale[n % 2] for n, value in enumerate(numbers([region[key] for key in keys])))

    def as_shares(places: Sequence[float]) -> list[float]:
        return [value / scale[n % 2] / 100 for n, value in enumerate(places)]

    if "radiusX" in region:
        return polygon(label, as_shares(ellipse(x, y, across, down, rotation)))
    places = as_shares(corners([x, y, x + across, y + down], rotation, [x, y]))
    return rotated(label, places) if rotation else Shape(BOX, label, around(places))


def _brushed(label: str, packed: list[int], size: tuple[int, int] | None) -> Shape:
    if not size:
        raise BadLineError("a brush mask needs original_width and original_height")
    height, width = runs.require_size(*size)
    alpha = _unpack(bytes(packed), 4 * height * width).reshape(height, width, 4)[..., 3]
    shape = runs.painted(label, alpha > alpha.max() // 2)  # strokes have soft edges
    shape.box = np.divide(shape.box, [width, height, width, height]).tolist()
    return shape


def _unpack(packed: bytes, count: int) -> np.ndarray:
    """A brush mask's RGBA values, from a stream of bits.

    It starts with the count of values, their width in bits, and four widths that a length may have. Each stretch then
    says whether it repeats one value, which of those widths its length has, the length, and its value or values.
    """
    stream = io.StringIO(f"{int.from_bytes(packed, 'big'):0{8 * len(packed)}b}")

    def take(bits: int) -> int:
        return int(stream.read(bits), 2)

    if take(32) != count:
        raise BadLineError("a brush mask is not of its original_width and original_height")
    value_bits = take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    values = np.zeros(count, np.uint8)
    start = 0
    while start < count:
        repeats = take(1)
        length = take(length_bits[take(2)]) + 1
        values[start : start + length] = take(value_bits) if repeats else [take(value_bits) for _ in range(length)]
        start += length
    return values
