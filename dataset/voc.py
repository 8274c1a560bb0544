"""PASCAL VOC's format: an XML file for each image."""

import re
from collections.abc import Iterable
from itertools import accumulate
from xml.etree import ElementTree

from ._detection import DetectionDataset
from ._index import Entry
from ._tree import BadLineError, Tree, numbers

__all__ = ["VocDataset"]

MAX_BYTES = 10_000_000
FLAGS = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}


class VocDataset(DetectionDataset):
    FORMAT = "voc"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        return self.with_images(tree, tree.ending(".xml"), lambda entry: _fill(entry, tree))


def _fill(entry: Entry, tree: Tree) -> None:
    entry.details = {"difficult": []}
    try:
        data = tree.read(entry.label_file, MAX_BYTES)
        if b"<!ENTITY" in data:
            raise BadLineError("XML entities are not allowed")
        root = ElementTree.fromstring(data)
        if root.tag != "annotation":
            raise BadLineError(f"expected <annotation>, as VOC has it, not <{root.tag}>")
    except ElementTree.ParseError as error:
        return tree.report(entry.label_file, error.position[0], f"broken XML: {str(error).partition(':')[0]}")
    except (ValueError, LookupError) as error:
        return tree.report(entry.label_file, None, str(error))
    stated = [root.findtext(f"size/{side}", "").strip().partition(".")[0] for side in ("height", "width")]
    if all(side.isdecimal() and len(side) < 8 for side in stated):
        entry.size = int(stated[0]), int(stated[1])
    objects = root.findall("object")  # not iter(), and not .//bndbox below: a <part> is no object
    lines = list(accumulate((part.count(b"\n") for part in re.split(rb"<object\b", data)[:-1]), initial=1))[1:]
    for found, line in zip(objects, lines if len(lines) == len(objects) else [0] * len(objects), strict=True):
        name, difficult = (found.findtext(tag, "").strip() for tag in ("name", "difficult"))
        box = found.find("bndbox")
        try:
            if not name or box is None:
                raise BadLineError("an <object> needs a <name> and a <bndbox>")
            if difficult.lower() not in FLAGS:
                raise BadLineError(f"<difficult> must be 0 or 1, not {difficult[:40]!r}")
            entry.boxes.append(numbers([box.findtext(tag, f"<no {tag}>") for tag in ("xmin", "ymin", "xmax", "ymax")]))
        except BadLineError as error:
            tree.report(entry.label_file, line or None, str(error))
            continue
        entry.labels.append(name)
        entry.lines.append(line)
        entry.details["difficult"].append(FLAGS[difficult.lower()])
    return None
