"""CVAT's XML, for images or for video: one file with every frame's shapes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from ._folder.index import Entry
from ._folder.tree import Tree, numbers, split_name
from ._formats.parsing import around, ellipse, from_listings, label_text, parse_xml, reporting, stated_size, turned
from ._samples.detection import DetectionDataset

__all__ = ["CvatDataset"]

MAX_BYTES = 500_000_000
AREAS = ("box", "polygon", "ellipse", "mask")


class CvatDataset(DetectionDataset):
    FORMAT = "cvat"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        return from_listings(tree, self.FORMAT, _read_file)


def _read_file(tree: Tree, file: str) -> Iterator[Entry]:
    root, unused = parse_xml(tree.read(file, MAX_BYTES)), []
    labels = (
        label
        for label in root.iterfind("meta/*/labels/label")
        if label.findtext("type") in (None, "any", "rectangle", *AREAS)
    )
    tree.legend.declare(label_text(label.findtext("name")) for label in labels if label.find("parent") is None)
    for image, shapes in _frames(root, tree):
        split = split_name(image.get("subset", ""))
        splits = (split,) if split in tree.split_names else tree.named_split(file)
        entry = Entry(image.attrib["name"], file, splits, size=stated_size(image.get("height"), image.get("width")))
        for label, shape in shapes:
            if shape.tag not in AREAS:
                unused += [file] * (shape.tag != "tag")
            elif shape.get("outside") != "1":
                with reporting(tree, file, f"not a {shape.tag}", f"{entry.image}: "):
                    entry.add(label_text(label), _box(shape))
        yield entry
    tree.count(unused, "points, lines and skeletons are not used")


def _frames(root: Element, tree: Tree) -> Iterator[tuple[Element, list[tuple[str | None, Element]]]]:
    """Each image with its shapes. A video's export has tracks instead, whose frames are named by their number."""
    yield from ((image, [(shape.get("label"), shape) for shape in image]) for image in root.iterfind("image"))
    if root.find("track") is not None:
        frames = {
            name: list[tuple[str | None, Element]]() for name in tree.images if re.fullmatch(r"frame_\d{6}", name)
        }
        for track in root.iterfind("track"):
            for shape in track:
                frames.setdefault(f"frame_{int(shape.attrib['frame']):06}", []).append((track.get("label"), shape))
        yield from ((Element("image", name=f"{name}.png"), shapes) for name, shapes in frames.items())


def _box(shape: Element) -> Sequence[float]:
    def values(*names: str) -> list[float]:
        return numbers([shape.attrib[name] for name in names])

    (rotation,) = numbers([shape.get("rotation") or 0])
    if shape.tag == "box":
        return turned(values("xtl", "ytl", "xbr", "ybr"), rotation)
    if shape.tag == "ellipse":
        return around(ellipse(*values("cx", "cy", "rx", "ry"), degrees=rotation))  # type: ignore[misc]
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return left, top, left + width, top + height
    return around(numbers(re.split("[,;]", shape.attrib["points"])))
