"""Create ML's format: a JSON list of images, each with boxes by their centre and size in pixels."""

from collections.abc import Iterable
from typing import Any

from pipeline.data.folder.names import stem
from pipeline.data.folder.tree import Tree, numbers
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Format
from pipeline.data.formats.pairing import from_listings
from pipeline.data.formats.parsing import label_text, read_json
from pipeline.data.formats.shapes import BOX, Shape


class CreateMl(Format):
    name = "createml"
    title = "CreateML"
    suffix = ".json"
    sign = (
        rb'(?s)\s*\[\s*\{.*"coordinates"\s*:'
        rb'|\s*\[\s*\{\s*"image\w*"\s*:\s*"[^"]*",\s*("verified"\s*:\s*\w+,\s*)?"annotations?"\s*:\s*\['
    )
    holds = (BOX,)

    def read(self, tree: Tree, files: list[str]) -> Iterable[Entry]:
        return from_listings(tree, files, self.title, _read_file)


CREATEML = CreateMl()


def _read_file(tree: Tree, file: str) -> Iterable[Entry]:
    return (_entry(item, file, tree) for item in read_json(tree, file))


def _entry(item: dict[str, Any], file: str, tree: Tree) -> Entry:
    """Apple's own keys are imagefilename and annotation; labelImg and Roboflow write image and annotations."""
    image = item["imagefilename"] if "imagefilename" in item else item["image"]
    entry = Entry(image.strip(), file, tree.split_of(file) if stem(file) in tree.images else tree.named_split(file))
    for found in item["annotation"] if "annotation" in item else item["annotations"]:
        x, y, width, height = numbers([found["coordinates"][key] for key in ("x", "y", "width", "height")])
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        entry.shapes.append(Shape(BOX, label_text(found["label"]), box))
    return entry
