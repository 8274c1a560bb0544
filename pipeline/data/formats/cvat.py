"""CVAT's XML, for images or for video: one file with every frame's shapes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from pipeline.data.folder.names import split_name
from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats import rle as runs
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Format, kinds_matching
from pipeline.data.formats.pairing import from_listings
from pipeline.data.formats.parsing import label_text, parse_xml, reporting, stated_size
from pipeline.data.formats.shapes import (
    BOX,
    OTHER,
    POINT,
    POLYGON,
    ROTATED,
    RUNS,
    SKELETON,
    TAG,
    Shape,
    ellipse,
    numbered,
    polygon,
    rectangle,
)

MAX_BYTES = 500_000_000
CLASS_TYPES = (None, "any", "rectangle", "box", "polygon", "ellipse", "mask")  # of labels that mark an area
ELEMENTS = {TAG: rb"<tag ", BOX: rb"<box ", ROTATED: rb'<box [^>]*rotation="', POLYGON: rb"<(polygon|ellipse) ",
            RUNS: rb"<mask ", POINT: rb"<points ", SKELETON: rb"<skeleton "}  # fmt: skip


class Cvat(Format):
    name = "cvat"
    title = "CVAT"
    suffix = ".xml"
    sign = rb"(?s).*<annotations[\s>]"
    holds = tuple(ELEMENTS)

    def kinds_in(self, tree: Tree, files: list[str]) -> set[str]:
        return kinds_matching(tree, files, ELEMENTS)

    def read(self, tree: Tree, files: list[str]) -> Iterable[Entry]:
        return from_listings(tree, files, self.title, _read_file)


CVAT = Cvat()


def _read_file(tree: Tree, file: str) -> Iterator[Entry]:
    root = parse_xml(tree.read(file, MAX_BYTES))
    skeletons = _declare_labels(root, tree)
    for image, elements in _frames(root, tree):
        split = split_name(image.get("subset", ""))
        splits = (split,) if split in tree.split_names else tree.named_split(file)
        entry = Entry(image.attrib["name"], file, splits, size=stated_size(image.get("height"), image.get("width")))
        if tree.needs_outlines:  # where shapes overlap, the one in front comes last
            elements.sort(key=lambda pair: numbers([pair[1].get("z_order") or 0]))
        for label, element in elements:
            if element.get("outside") != "1":
                with reporting(tree, file, f"not a {element.tag}", f"{entry.image}: "):
                    shape = _shape(label_text(label), element, tree.needs_outlines)
                    shape.group = element.get("group_id") if element.get("group_id") != "0" else None
                    entry.shapes.append(shape)
                    if shape.kind == SKELETON:
                        tree.legend.point_lists.setdefault(
                            tuple(skeletons.get(shape.label) or shape.points or ()), file
                        )
        yield entry


def _declare_labels(root: Element, tree: Tree) -> dict[str, list[str]]:
    """Declares the classes. Returns the names of each skeleton's points."""
    skeletons = defaultdict(list)
    for label in root.iterfind("meta/*/labels/label"):
        if (parent := label.findtext("parent")) is not None:
            skeletons[parent].append(label_text(label.findtext("name")))
        elif label.findtext("type") in CLASS_TYPES:
            tree.legend.declare([label_text(label.findtext("name"))])
    return skeletons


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


def _shape(label: str, element: Element, with_outline: bool) -> Shape:
    def values(*names: str) -> list[float]:
        return numbers([element.attrib[name] for name in names])

    (rotation,) = numbers([element.get("rotation") or 0])
    if element.tag == "box":
        return rectangle(label, values("xtl", "ytl", "xbr", "ybr"), rotation)
    if element.tag == "ellipse":
        x, y, across, down = values("cx", "cy", "rx", "ry")
        return polygon(label, ellipse(x, y, across, down, rotation))
    if element.tag == "polygon":
        return polygon(label, _places(element))
    if element.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        if with_outline:
            return runs.painted(label, _patch(element.attrib["rle"], height, width), (int(left), int(top)))
        return Shape(RUNS, label, (left, top, left + width, top + height))
    if element.tag == "skeleton":
        points = {label_text(part.get("label")): _point(part) for part in element.iterfind("points")}
        return Shape(SKELETON, label, points=points)
    if element.tag == "points":
        return _points(label, element)
    return Shape(TAG if element.tag == "tag" else OTHER, label)


def _places(element: Element) -> list[float]:
    return numbers(re.split("[,;]", element.attrib["points"]))


def _visibility(element: Element) -> int:
    return 1 if element.get("occluded") == "1" else 2


def _point(element: Element) -> Sequence[float]:
    if element.get("outside") == "1":
        return 0, 0, 0
    x, y = _places(element)
    return x, y, _visibility(element)


def _points(label: str, element: Element) -> Shape:
    """One point is named by its label. Several are an object's, and have only their order."""
    places = np.reshape(_places(element), (-1, 2)).tolist()
    if len(places) == 1:
        return Shape(POINT, label, points={label: _point(element)})
    points = [(x, y, _visibility(element)) for x, y in places]
    return Shape(SKELETON, label, points=dict(zip(numbered(len(points)), points, strict=True)))


def _patch(text: str, height: float, width: float) -> np.ndarray:
    """The runs go along its rows, and start with unpainted pixels."""
    size = runs.require_size(height, width)
    counts = numbers(text.split(","))
    if min(counts) < 0 or sum(counts) != size[0] * size[1]:
        raise BadLineError("its run lengths don't add up to its width times its height")
    return np.repeat(np.arange(len(counts)) % 2 == 1, np.array(counts, int)).reshape(size)
