"""Create ML's format: a JSON list of images, each with boxes by their centre and size in pixels."""

from collections.abc import Iterable
from typing import Any

from ._folder.index import Entry
from ._folder.tree import Tree, numbers, stem
from ._formats.parsing import from_listings, label_text, read_json
from ._samples.detection import DetectionDataset

__all__ = ["CreateMlDataset"]


class CreateMlDataset(DetectionDataset):
    FORMAT = "createml"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        return from_listings(tree, self.FORMAT, _read_file)


def _read_file(tree: Tree, file: str) -> Iterable[Entry]:
    return (_entry(item, file, tree) for item in read_json(tree, file))


def _entry(item: dict[str, Any], file: str, tree: Tree) -> Entry:
    """Apple's own keys are imagefilename and annotation; labelImg and Roboflow write image and annotations."""
    image = item["imagefilename"] if "imagefilename" in item else item["image"]
    entry = Entry(image.strip(), file, tree.split_of(file) if stem(file) in tree.images else tree.named_split(file))
    for found in item["annotation"] if "annotation" in item else item["annotations"]:
        x, y, width, height = numbers([found["coordinates"][key] for key in ("x", "y", "width", "height")])
        entry.add(label_text(found["label"]), (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    return entry
