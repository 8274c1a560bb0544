"""PASCAL VOC's format: an XML file for each image."""

import math
import re
from collections.abc import Iterator
from itertools import accumulate
from xml.etree.ElementTree import Element

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.formats.format import LabelFormat, pair_by_stem
from pipeline.data.formats.parsing import parse_floats, read_xml, report_faults
from pipeline.data.formats.shapes import POLYGON, ImageEntry, Shape, cxcywh_to_xyxy

MAX_BYTES = 10_000_000
COORDINATE = re.compile(r"[xy]\d*")
DIFFICULT_VALUES = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}


class Voc(LabelFormat):
    name = "voc"
    title = "VOC"
    suffix = ".xml"

    def read_file(self, tree: FileTree, file: str) -> list[ImageEntry]:
        entry = ImageEntry("", file, details={"difficult": []})
        _fill_entry(tree, entry)
        return [entry]

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        for entry in pair_by_stem(tree, files, self.title):
            entry.details = {"difficult": []}
            with report_faults(tree, entry.label_file, "not a VOC file"):
                _fill_entry(tree, entry)
            yield entry


def _fill_entry(tree: FileTree, entry: ImageEntry) -> None:
    root, content = read_xml(tree, entry.label_file, "annotation", MAX_BYTES)
    sides = [root.findtext(f"size/{side}", "").strip().partition(".")[0] for side in ("height", "width")]
    if all(side.isdecimal() and len(side) < 8 for side in sides):
        entry.size = int(sides[0]), int(sides[1])
    objects = root.findall("object")  # not iter(), and not .//bndbox below: a <part> is no object
    for element, line in zip(objects, _find_object_lines(content, len(objects)), strict=True):
        name, difficult = (element.findtext(tag, "").strip() for tag in ("name", "difficult"))
        with report_faults(tree, entry.label_file, "not an object", line=line or None):
            if difficult.lower() not in DIFFICULT_VALUES:
                raise LabelError(f"<difficult> must be 0 or 1, not {difficult[:40]!r}")
            entry.shapes.append(_parse_shape(element, name, line, tree.needs_outlines))
            entry.details["difficult"].append(DIFFICULT_VALUES[difficult.lower()])


def _find_object_lines(content: bytes, num_objects: int) -> list[int]:
    """Return the line of each <object>, which ElementTree doesn't keep, or zeros if the text has other such tags."""
    newlines = (part.count(b"\n") for part in re.split(rb"<object\b", content)[:-1])
    lines = [1 + total for total in accumulate(newlines)]
    return lines if len(lines) == num_objects else [0] * num_objects


def _parse_shape(element: Element, name: str, line: int, with_outline: bool) -> Shape:
    def values(box: Element, *tags: str) -> list[float]:
        return parse_floats([box.findtext(tag, f"<no {tag}>") for tag in tags])

    rotated_box, box = element.find("robndbox"), element.find("bndbox")
    if name and rotated_box is not None:  # roLabelImg's
        *cxcywh, radians = values(rotated_box, "cx", "cy", "w", "h", "angle")
        return Shape.from_box(name, cxcywh_to_xyxy(*cxcywh), math.degrees(radians), line)
    if not name or box is None:
        raise LabelError("an <object> needs a <name> and a <bndbox>")
    if with_outline and (polygon := element.find("polygon")) is not None:  # Roboflow's x1, y1...; or points with x, y
        coords = parse_floats([tag.text or "" for tag in polygon.iter() if COORDINATE.fullmatch(tag.tag)])
        if len(coords) >= 6 and len(coords) % 2 == 0:
            return Shape(POLYGON, name, values(box, "xmin", "ymin", "xmax", "ymax"), line, [coords])
    if any(values(owner, "angle")[0] for owner in (element, box) if owner.findtext("angle", "").strip()):
        raise LabelError(
            "its <angle> has no known unit or pivot; a rotated box is a <robndbox>, as roLabelImg writes it"
        )
    degrees = element.findtext("attributes/attribute[name='rotation']/value") or 0  # CVAT's
    return Shape.from_box(name, values(box, "xmin", "ymin", "xmax", "ymax"), parse_floats([degrees])[0], line)
