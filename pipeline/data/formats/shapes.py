"""An image and what was drawn on it, in the form that every format reads into and writes from."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
from typing_extensions import NotRequired, Self

from pipeline.data.folder.file_tree import LabelError
from pipeline.types import Size

# The kinds of shape, each in the words that messages use.
TAG = "tags"
BOX = "boxes"
ROTATED = "rotated boxes"
POLYGON = "polygons"
RLE = "painted masks"
KEYPOINT = "single points"  # its label is the keypoint's name
SKELETON = "skeletons"  # the keypoints of one object, with nothing drawn around them
OTHER = "lines and other shapes"
TRACED = "traced polygons"  # no shape has this kind, but a folder with such polygons does
AREA_KINDS = frozenset({BOX, ROTATED, POLYGON, RLE})

IGNORED_LABEL, BACKGROUND_LABEL = "__ignore__", "_background_"  # LabelMe's, which other tools' users have taken up
IGNORE_INDEX = 255  # in a mask
Keypoints = dict[str, Sequence[float]]  # x, y and visibility, by name. A visibility of 0 is no label


class MaskRle(TypedDict):
    """A painted mask as COCO's RLE, compressed or not."""

    size: Sequence[int]
    counts: str | list[int]
    origin: NotRequired[list[int]]  # if it covers only a patch of its image: the x and y of that patch's top left pixel


@dataclass(slots=True)
class Shape:
    """One annotation. Flat coordinates are x, y, x, y and so on."""

    kind: str
    label: str
    box: Sequence[float] = ()  # x1, y1, x2, y2: the upright box that the file states, or the one around the shape
    line: int = 0  # in the label file, if that is known
    outline: Sequence[Sequence[float]] | MaskRle | None = None  # polygons, of which a rotated box has one, or a mask
    keypoints: Keypoints | None = None
    group: Hashable = None  # shapes of one group are one object
    is_traced: bool = False  # a polygon that the file calls one, and so follows an edge, as a circle need not
    score: float | None = None  # of the model that drew it

    @classmethod
    def from_polygon(cls, label: str, coords: Sequence[float], line: int = 0) -> Self:
        return cls(POLYGON, label, bounding_box(coords), line, [coords])

    @classmethod
    def from_corners(cls, label: str, coords: Sequence[float], line: int = 0) -> Self:
        return cls(ROTATED, label, bounding_box(coords), line, [coords])

    @classmethod
    def from_box(cls, label: str, box: Sequence[float], degrees: float = 0.0, line: int = 0) -> Self:
        """Return an upright box or, with an angle, one that is rotated clockwise about its centre."""
        return cls.from_corners(label, box_corners(box, degrees), line) if degrees else cls(BOX, label, box, line)

    @classmethod
    def from_keypoint(cls, name: str, keypoint: Sequence[float]) -> Self:
        return cls(KEYPOINT, name, keypoints={name: keypoint})


def name_keypoints(names: Sequence[str], values: Sequence[float]) -> Keypoints:
    """Give each name its x, y and visibility from a flat list of those."""
    return {name: values[3 * number : 3 * number + 3] for number, name in enumerate(names)}


def numbered_names(count: int) -> list[str]:
    """Return '0', '1' and so on, for keypoints that have no names."""
    return list(map(str, range(count)))


def bounding_box(coords: Sequence[float]) -> list[float]:
    if len(coords) < 4 or len(coords) % 2:
        raise LabelError("a shape needs two points at least, each an x and a y")
    return [min(coords[::2]), min(coords[1::2]), max(coords[::2]), max(coords[1::2])]


def cxcywh_to_xyxy(x: float, y: float, width: float, height: float) -> tuple[float, float, float, float]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def box_corners(box: Sequence[float], degrees: float = 0.0, pivot: Sequence[float] = ()) -> list[float]:
    """Return a box's four corners, rotated clockwise about the pivot or else about its centre."""
    x1, y1, x2, y2 = box
    centre = np.array(pivot or [(x1 + x2) / 2, (y1 + y2) / 2])
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (([[x1, y1], [x2, y1], [x2, y2], [x1, y2]] - centre) @ [[cos, sin], [-sin, cos]] + centre).ravel().tolist()


def ellipse_polygon(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0.0) -> list[float]:
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    vertices = (radius_x * np.cos(angles) + 1j * radius_y * np.sin(angles)) * np.exp(1j * np.radians(degrees))
    return np.column_stack([vertices.real + x, vertices.imag + y]).ravel().tolist()


@dataclass(slots=True)
class ImageEntry:
    """An image with its splits and its labels, on the way from a label file to the index."""

    image: str  # its name in the store
    label_file: str
    splits: Sequence[str] = ()
    labels: Sequence[str] = ()  # the class of each target: of the image itself, of each object, or in its mask file

    # What a format's reader fills in.
    shapes: list[Shape] = field(default_factory=list)
    details: dict[str, list[float]] = field(default_factory=dict)  # such as `difficult`, with a value for each shape
    normalised: bool = False  # the shapes are in shares of the image's size, not in pixels
    size: Size | None = None  # as the labels state it
    mask: str = ""  # the file of its pixels' classes
    image_id: int | str | None = None
    image_missing: bool = False  # which only scoring allows
    is_model_labelled: bool = False  # where the label file itself says so

    # What a task makes of the shapes, beside `labels`.
    keypoints: Sequence[Sequence[float]] = ()  # for each object: x, y and visibility of each keypoint
    outlines: Sequence[object] = ()  # for each object: its polygons or RLE, which the index keeps as JSON

    def keep_shapes(self, rows: Sequence[int]) -> None:
        """Keep only the shapes at those positions, and make their classes the entry's labels."""
        if len(rows) < len(self.shapes):
            self.shapes = [self.shapes[row] for row in rows]
            self.details = {name: [values[row] for row in rows] for name, values in self.details.items()}
        self.labels = [shape.label for shape in self.shapes]
