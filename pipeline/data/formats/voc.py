"""PASCAL VOC's format: an XML file for each image."""

import math
import re
from collections.abc import Iterator
from itertools import accumulate
from xml.etree import ElementTree

from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Format, kinds_matching
from pipeline.data.formats.pairing import paired
from pipeline.data.formats.parsing import parse_xml, reporting
from pipeline.data.formats.shapes import BOX, ROTATED, Shape, rectangle

MAX_BYTES = 10_000_000
FLAGS = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}


class Voc(Format):
    name = "voc"
    title = "VOC"
    suffix = ".xml"
    sign = rb"(?s).*<annotation[\s>/]"
    shares_suffix = False
    holds = (BOX, ROTATED)

    def kinds_in(self, tree: Tree, files: list[str]) -> set[str]:
        return kinds_matching(tree, files, {BOX: rb"<bndbox", ROTATED: rb"<robndbox"}, MAX_BYTES)

    def read(self, tree: Tree, files: list[str]) -> Iterator[Entry]:
        for entry in paired(tree, files, self.title):
            entry.details = {"difficult": []}
            with reporting(tree, entry.label_file, "not a VOC file"):
                _fill(entry, tree)
            yield entry


VOC = Voc()


def _fill(entry: Entry, tree: Tree) -> None:
    data = tree.read(entry.label_file, MAX_BYTES)
    root = parse_xml(data)
    if root.tag != "annotation":
        raise BadLineError(f"expected <annotation>, as VOC has it, not <{root.tag}>")
    stated = [root.findtext(f"size/{side}", "").strip().partition(".")[0] for side in ("height", "width")]
    if all(side.isdecimal() and len(side) < 8 for side in stated):
        entry.size = int(stated[0]), int(stated[1])
    objects = root.findall("object")  # not iter(), and not .//bndbox below: a <part> is no object
    lines = list(accumulate((part.count(b"\n") for part in re.split(rb"<object\b", data)[:-1]), initial=1))[1:]
    for found, line in zip(objects, lines if len(lines) == len(objects) else [0] * len(objects), strict=True):
        name, difficult = (found.findtext(tag, "").strip() for tag in ("name", "difficult"))
        with reporting(tree, entry.label_file, "not an object", line=line or None):
            if difficult.lower() not in FLAGS:
                raise BadLineError(f"<difficult> must be 0 or 1, not {difficult[:40]!r}")
            entry.shapes.append(_shape(found, name, line))
            entry.details["difficult"].append(FLAGS[difficult.lower()])


def _shape(found: ElementTree.Element, name: str, line: int) -> Shape:
    def values(box: ElementTree.Element, *tags: str) -> list[float]:
        return numbers([box.findtext(tag, f"<no {tag}>") for tag in tags])

    if name and (box := found.find("robndbox")) is not None:  # roLabelImg's
        x, y, width, height, angle = values(box, "cx", "cy", "w", "h", "angle")
        upright = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return rectangle(name, upright, math.degrees(angle), line)
    if not name or (box := found.find("bndbox")) is None:
        raise BadLineError("an <object> needs a <name> and a <bndbox>")
    rotation = found.findtext("attributes/attribute[name='rotation']/value") or 0  # CVAT's
    return rectangle(name, values(box, "xmin", "ymin", "xmax", "ymax"), numbers([rotation])[0], line)
