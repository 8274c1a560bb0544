"""CVAT's XML, for images or for video: one file with every frame's shapes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.formats import rle, shapes
from pipeline.data.formats.format import MultiImageFormat
from pipeline.data.formats.parsing import parse_floats, parse_label, parse_size, read_xml, report_faults
from pipeline.data.formats.shapes import OTHER, RLE, SKELETON, TAG, ImageEntry, Shape

MAX_BYTES = 500_000_000
AREA_LABEL_TYPES = (None, "any", "rectangle", "box", "polygon", "ellipse", "mask")
LabelledElements = list[tuple[str | None, Element]]


class Cvat(MultiImageFormat):
    name = "cvat"
    title = "CVAT"
    suffix = ".xml"

    def read_file(self, tree: FileTree, file: str) -> Iterator[ImageEntry]:
        root, _ = read_xml(tree, file, "annotations", MAX_BYTES)
        skeletons = _read_label_list(tree, root)
        for image, elements in _find_frames(tree, root):
            splits = tree.first_split([image.get("subset", "")]) or tree.split_from_name(file)
            entry = ImageEntry(image.attrib["name"], file, splits)
            entry.size = parse_size(image.get("height"), image.get("width"))
            if tree.needs_outlines:  # where shapes overlap, the one in front comes last
                elements.sort(key=lambda pair: parse_floats([pair[1].get("z_order") or 0]))
            for label, element in elements:
                if element.get("outside") == "1":
                    continue
                with report_faults(tree, file, f"not a {element.tag}", prefix=f"{entry.image}: "):
                    shape = _parse_shape(parse_label(label), element, tree.needs_outlines)
                    shape.group = element.get("group_id") if element.get("group_id") != "0" else None
                    entry.shapes.append(shape)
                    if shape.kind == SKELETON:
                        names = tuple(skeletons.get(shape.label) or shape.keypoints or ())
                        tree.metadata.keypoint_lists.setdefault(names, file)
            yield entry


def _read_label_list(tree: FileTree, root: Element) -> dict[str, list[str]]:
    """Add the listed classes to the tree's metadata, and return each skeleton's keypoint names."""
    skeletons = defaultdict(list)
    for label in root.iterfind("meta/*/labels/label"):
        if (parent := label.findtext("parent")) is not None:
            skeletons[parent].append(parse_label(label.findtext("name")))
        elif label.findtext("type") in AREA_LABEL_TYPES:
            tree.metadata.add_classes([parse_label(label.findtext("name"))])
    return skeletons


def _find_frames(tree: FileTree, root: Element) -> Iterator[tuple[Element, LabelledElements]]:
    """Yield each image with its shapes. A video's export has tracks instead, whose frames are named by number."""
    for image in root.iterfind("image"):
        yield image, [(element.get("label"), element) for element in image]
    if root.find("track") is None:
        return
    names = [name for name in tree.photos_by_stem if re.fullmatch(r"frame_\d{6}", name)]
    frames: dict[str, LabelledElements] = {name: [] for name in names}
    for track in root.iterfind("track"):
        for element in track:
            frames.setdefault(f"frame_{int(element.attrib['frame']):06}", []).append((track.get("label"), element))
    for name, elements in frames.items():
        yield Element("image", name=f"{name}.png"), elements


def _parse_shape(label: str, element: Element, with_outline: bool) -> Shape:
    def values(*names: str) -> list[float]:
        return parse_floats([element.attrib[name] for name in names])

    (degrees,) = parse_floats([element.get("rotation") or 0])
    if element.tag == "box":
        return Shape.from_box(label, values("xtl", "ytl", "xbr", "ybr"), degrees)
    if element.tag == "ellipse":
        x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
        return Shape.from_polygon(label, shapes.ellipse_polygon(x, y, radius_x, radius_y, degrees))
    if element.tag == "polygon":
        return Shape.from_polygon(label, _parse_coords(element))
    if element.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        if with_outline:
            return rle.mask_to_shape(label, _decode_mask(element.attrib["rle"], height, width), (int(left), int(top)))
        return Shape(RLE, label, (left, top, left + width, top + height))
    if element.tag == "skeleton":
        parts = element.iterfind("points")
        return Shape(SKELETON, label, keypoints={parse_label(part.get("label")): _parse_point(part) for part in parts})
    if element.tag == "points":
        pairs = np.reshape(_parse_coords(element), (-1, 2)).tolist()
        if len(pairs) == 1:  # its label names it, while several have only their order
            return Shape.from_keypoint(label, _parse_point(element))
        return Shape(SKELETON, label, keypoints={str(n): (*xy, _visibility(element)) for n, xy in enumerate(pairs)})
    if element.tag == "polyline":
        return Shape(OTHER, label, outline=[_parse_coords(element)])
    return Shape(TAG if element.tag == "tag" else OTHER, label)


def _parse_coords(element: Element) -> list[float]:
    return parse_floats(re.split("[,;]", element.attrib["points"]))


def _visibility(element: Element) -> int:
    return 1 if element.get("occluded") == "1" else 2


def _parse_point(element: Element) -> Sequence[float]:
    if element.get("outside") == "1":
        return 0, 0, 0
    x, y = _parse_coords(element)
    return x, y, _visibility(element)


def _decode_mask(text: str, height: float, width: float) -> np.ndarray:
    """Decode CVAT's RLE, which goes along the rows and starts with unpainted pixels."""
    size = rle.check_size(height, width)
    counts = parse_floats(text.split(","))
    if min(counts) < 0 or sum(counts) != size[0] * size[1]:
        raise LabelError("its run lengths don't add up to its width times its height")
    return np.repeat(np.arange(len(counts)) % 2 == 1, np.array(counts, int)).reshape(size)
