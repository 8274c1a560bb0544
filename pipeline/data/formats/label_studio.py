"""Label Studio's JSON and JSON-MIN: a list of tasks, one for each image, with regions in percent of its size."""

import io
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import is_image, stem
from pipeline.data.formats import rle, shapes
from pipeline.data.formats.format import MultiImageFormat
from pipeline.data.formats.parsing import OtherFormatError, parse_floats, parse_label, parse_size, read_json_items
from pipeline.data.formats.shapes import AREA_KINDS, BOX, KEYPOINT, OTHER, RLE, TAG, ImageEntry, Shape
from pipeline.types import Size

LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "keypointlabels", "vectorlabels",
              "bitmasklabels", "labels")  # fmt: skip
UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
TASK_KEYS = {"annotation_id", "file_upload", "completions"}


class LabelStudio(MultiImageFormat):
    name = "label_studio"
    title = "Label Studio"
    suffix = ".json"

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        return ["masks"] if AREA_KINDS.intersection(kinds) == {RLE} else super().default_tasks(kinds, files)

    def read_file(self, tree: FileTree, file: str) -> Iterable[ImageEntry]:
        tasks = read_json_items(tree, file, skip_key="predictions")
        if not any(map(_is_task, tasks)):
            raise OtherFormatError("expected a list of tasks, each with its `data` or its `annotation_id`")
        entries: dict[str, ImageEntry] = {}
        unlabelled, relabelled = [], []
        # Uploading turns a name's spaces into underscores, and drops its brackets.
        uploads = {re.sub(r"[^-\w.]", "", s.replace(" ", "_")): photos[0] for s, photos in tree.photos_by_stem.items()}
        for task in tasks:
            image = _find_image_name(tree, task.get("data", task), uploads)
            annotations = _read_annotations(task)
            if not annotations:
                unlabelled.append(file)
                continue
            if len(annotations) > 1 or ("data" not in task and image in entries):
                relabelled.append(file)
            entries[image] = ImageEntry(image, file, tree.split_from_name(file), normalised=True)
            _fill_entry(entries[image], annotations[-1])
        tree.warn_files(unlabelled, "tasks were skipped or not yet labelled, and are not used")
        tree.warn_files(relabelled, "images were labelled more than once; the ground truth or the last is used")
        return entries.values()


def _is_task(item: object) -> bool:
    """Return whether a list's item is a task of a full export, or of a JSON-MIN one, which has its regions in lists."""
    if not isinstance(item, dict):
        return False
    regions = (value[0] for value in item.values() if isinstance(value, list) and value)
    has_regions = any(isinstance(region, dict) and {"original_width", "rle"} & region.keys() for region in regions)
    return isinstance(item.get("data"), dict) or bool(TASK_KEYS & item.keys()) or has_regions


def _find_image_name(tree: FileTree, data: dict[str, object], uploads: dict[str, str]) -> str:
    """Return the name that a task's image had before its upload. `uploads` has each photo by its uploaded stem."""
    urls = (unquote(value) for value in data.values() if isinstance(value, str))
    path = next(filter(is_image, (url.replace("?d=", "/").partition("?")[0] for url in urls)), None)
    if path is None:
        raise LabelError("a task names no image file")
    if tree.has_photo(path):
        return path
    unprefixed = UPLOAD_PREFIX.sub("", f"/{path}")
    return unprefixed if tree.has_photo(unprefixed) else uploads.get(stem(unprefixed), unprefixed)


def _read_annotations(task: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """Return the regions of each time that a task was labelled, with the ground truth last."""
    if "data" not in task:  # JSON-MIN
        lists = (value for value in task.values() if isinstance(value, list))
        regions = [item for items in lists for item in items if isinstance(item, dict)]
        if choice := task.get("choice"):
            regions.append(choice if isinstance(choice, dict) else {"choices": [choice]})
        return [regions]
    annotations = task.get("annotations") or task.get("completions") or ()
    finished = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    finished.sort(key=lambda annotation: bool(annotation.get("ground_truth")))
    return [[{**result, **result.get("value", {})} for result in annotation["result"]] for annotation in finished]


def _fill_entry(entry: ImageEntry, regions: list[dict[str, Any]]) -> None:
    """Add the regions' shapes. A keypoint joins the group of its parent, or of a region that it has a relation with."""
    relations = [(region["from_id"], region["to_id"]) for region in regions if region.get("type") == "relation"]
    related = dict(relations) | {end: start for start, end in relations}
    for region in regions:
        if labels := next((region[key] for key in LABEL_KEYS if region.get(key)), None):
            entry.size = parse_size(region.get("original_height"), region.get("original_width")) or entry.size
            shape = _parse_shape(parse_label(labels[0]), region, entry.size)
            shape.group = region.get("id")
            if shape.kind == KEYPOINT:
                shape.group = region.get("parentID") or related.get(shape.group)
            hash(shape.group)  # a list must fail here, where the fault is reported with its file
            entry.shapes.append(shape)
        elif not {"x", "points", "rle"} & region.keys():  # a region's own choices are no tags of the image
            entry.shapes += [Shape(TAG, parse_label(name)) for name in region.get("choices") or ()]
    area_groups = {shape.group for shape in entry.shapes if shape.kind in AREA_KINDS}
    for shape in entry.shapes:
        if shape.kind == KEYPOINT and shape.group not in area_groups:  # related to another keypoint
            shape.group = None


def _parse_shape(label: str, region: dict[str, Any], size: Size | None) -> Shape:
    """Return a region's shape, normalised to the image's size."""
    if "rle" in region:
        return _parse_brush(label, region["rle"], size)
    if "points" in region:
        percents = parse_floats([value for x, y in region["points"] for value in (x, y)])
        return Shape.from_polygon(label, [percent / 100 for percent in percents])
    if not {"x", "y"} <= region.keys():
        return Shape(OTHER, label)
    if "radiusX" in region or "height" in region:
        return _parse_rectangle_or_ellipse(label, region, size)
    x, y = parse_floats([region["x"], region["y"]])
    return Shape.from_keypoint(label, (x / 100, y / 100, 2))


def _parse_rectangle_or_ellipse(label: str, region: dict[str, object], size: Size | None) -> Shape:
    """Rotate the shape in pixels, where x and y have one scale. A rectangle's pivot is its first corner."""
    (degrees,) = parse_floats([region.get("rotation") or 0])
    if degrees and not size:
        raise LabelError("a turned shape needs original_width and original_height")
    pixels_per_percent = [side / 100 for side in (size or (1, 1))[::-1]]
    keys = ("x", "y", "radiusX", "radiusY") if "radiusX" in region else ("x", "y", "width", "height")
    percents = parse_floats([region[key] for key in keys])
    x, y, extent_x, extent_y = (percent * pixels_per_percent[n % 2] for n, percent in enumerate(percents))

    def normalise(coords: Sequence[float]) -> list[float]:
        return [value / pixels_per_percent[n % 2] / 100 for n, value in enumerate(coords)]

    if "radiusX" in region:
        return Shape.from_polygon(label, normalise(shapes.ellipse_polygon(x, y, extent_x, extent_y, degrees)))
    coords = normalise(shapes.box_corners([x, y, x + extent_x, y + extent_y], degrees, pivot=[x, y]))
    return Shape.from_corners(label, coords) if degrees else Shape(BOX, label, shapes.bounding_box(coords))


def _parse_brush(label: str, packed: list[int], size: Size | None) -> Shape:
    if not size:
        raise LabelError("a brush mask needs original_width and original_height")
    height, width = rle.check_size(*size)
    alpha = _decode_brush_rle(bytes(packed), 4 * height * width).reshape(height, width, 4)[..., 3]
    return rle.mask_to_shape(label, alpha > alpha.max() // 2, normalised=True)  # strokes have soft edges


def _decode_brush_rle(packed: bytes, count: int) -> np.ndarray:
    """Return a brush mask's RGBA values, from a stream of bits.

    It starts with the count of values, their width in bits, and four widths that a length may have. Each run then
    says whether it repeats one value, which of those widths its length has, the length, and its value or values.
    """
    stream = io.StringIO(f"{int.from_bytes(packed, 'big'):0{8 * len(packed)}b}")

    def take(bits: int) -> int:
        return int(stream.read(bits), 2)

    if take(32) != count:
        raise LabelError("a brush mask is not of its original_width and original_height")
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
