"""PASCAL VOC's format: an XML file for each image."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import degrees
from xml.etree import ElementTree

from ._folder.index import Entry
from ._folder.tree import BadLineError, Tree, numbers
from ._formats.parsing import parse_xml, reporting, turned
from ._samples.detection import DetectionDataset, paired

__all__ = ["VocDataset"]

MAX_BYTES = 10_000_000
FLAGS = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}


class VocDataset(DetectionDataset):
    FORMAT = "voc"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        for entry in paired(tree, tree.ending(".xml"), "VOC"):
            entry.details = {"difficult": []}
            with reporting(tree, entry.label_file, "not a VOC file"):
                _fill(entry, tree)
            yield entry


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
            entry.add(name, _box(found, name), line)
            entry.details["difficult"].append(FLAGS[difficult.lower()])


def _box(found: ElementTree.Element, name: str) -> Sequence[float]:
    def values(box: ElementTree.Element, *tags: str) -> list[float]:
        return numbers([box.findtext(tag, f"<no {tag}>") for tag in tags])

    if name and (box := found.find("robndbox")) is not None:  # roLabelImg's
        x, y, width, height, angle = values(box, "cx", "cy", "w", "h", "angle")
        return turned([x - width / 2, y - height / 2, x + width / 2, y + height / 2], degrees(angle))
    if not name or (box := found.find("bndbox")) is None:
        raise BadLineError("an <object> needs a <name> and a <bndbox>")
    rotation = found.findtext("attributes/attribute[name='rotation']/value") or 0  # CVAT's
    return turned(values(box, "xmin", "ymin", "xmax", "ymax"), *numbers([rotation]))  # type: ignore[arg-type]
