"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the image's size."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from ._folder.index import Entry
from ._folder.tree import BadLineError, Tree, is_image, numbers, stem
from ._formats.parsing import around, corners, ellipse, from_listings, label_text, read_json, stated_size
from ._samples.detection import DetectionDataset

__all__ = ["LabelStudioDataset"]

LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
UPLOADED = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # what it puts before the name of an uploaded file


class LabelStudioDataset(DetectionDataset):
    FORMAT = "label_studio"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        return from_listings(tree, self.FORMAT, _read_file)


def _read_file(tree: Tree, file: str) -> Iterator[Entry]:
    entries, undone, twice = dict[str, Entry](), [], []
    # Uploading also turns a name's spaces into underscores, and drops its brackets.
    respelt = {re.sub(r"[^-\w.]", "", name.replace(" ", "_")): files[0] for name, files in tree.images.items()}
    for task in read_json(tree, file, without="predictions"):
        entry = Entry(_image(task.get("data", task), tree, respelt), file, tree.named_split(file), relative=True)
        if "data" in task:
            done = [
                one for one in task.get("annotations") or task.get("completions") or () if not one.get("was_cancelled")
            ]
            done.sort(key=lambda one: bool(one.get("ground_truth")))
            twice += [file] * (len(done) > 1)
            shapes = [{**result, **result.get("value", {})} for result in done[-1]["result"]] if done else None
        else:  # JSON-MIN
            lists = (value for value in task.values() if isinstance(value, list))
            shapes = [shape for value in lists for shape in value if isinstance(shape, dict)]
            twice += [file] * (entry.image in entries)
        if shapes is None:
            undone.append(file)
            continue
        for shape in shapes:
            if label := next((shape[key] for key in LABEL_KEYS if shape.get(key)), None):
                entry.size = stated_size(shape.get("original_height"), shape.get("original_width"))
                if polygon := _polygon(shape, entry.size):
                    entry.add(label_text(label[0]), around(polygon))
        entries[entry.image] = entry
    tree.count(undone, "tasks were skipped or not yet labelled, and are not used")
    tree.count(twice, "images were labelled more than once; the ground truth or the last is used")
    return iter(entries.values())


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


def _polygon(shape: dict[str, Any], size: tuple[int, int] | None) -> Sequence[float]:
    """In shares of the image's size. Turning is done in pixels, where both axes have one scale."""
    if "points" in shape:
        return [value / 100 for value in numbers([value for x, y in shape["points"] for value in (x, y)])]
    (rotation,) = numbers([shape.get("rotation") or 0])
    if rotation and not size:
        raise BadLineError("a turned shape needs original_width and original_height")
    scale = [side / 100 for side in (size or (1, 1))[::-1]]
    sides = ("radiusX", "radiusY") if "radiusX" in shape else ("width", "height")
    if not {"x", "y", *sides} <= shape.keys():
        return []  # a keypoint, or a brush's strokes
    x, y, across, down = (
        value * scale[n % 2] for n, value in enumerate(numbers([shape[k] for k in ("x", "y", *sides)]))
    )
    turned = (
        ellipse(x, y, across, down, rotation)
        if "radiusX" in shape
        else corners([x, y, x + across, y + down], rotation, [x, y])
    )
    return [value / scale[n % 2] / 100 for n, value in enumerate(turned)]
