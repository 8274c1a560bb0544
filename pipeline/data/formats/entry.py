"""One image and its labels, as a reader yields them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.data.formats.shapes import Shape
from pipeline.types import Size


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

    # What a task makes of the shapes, beside `labels`.
    keypoints: Sequence[Sequence[float]] = ()  # for each object: x, y and visibility of each keypoint
    outlines: Sequence[object] = ()  # for each object: its polygons or RLE, which the index keeps as JSON

    def keep_shapes(self, rows: Sequence[int]) -> None:
        """Keep only the shapes at those positions, and make their classes the entry's labels."""
        if len(rows) < len(self.shapes):
            self.shapes = [self.shapes[row] for row in rows]
            self.details = {name: [values[row] for row in rows] for name, values in self.details.items()}
        self.labels = [shape.label for shape in self.shapes]
