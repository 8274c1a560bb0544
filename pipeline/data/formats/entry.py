"""One image and its labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pipeline.data.formats.shapes import Shape


@dataclass(slots=True)
class Entry:
    image: str  # its name in the store
    label_file: str
    splits: Sequence[str] = ()
    labels: Sequence[str] = ()  # the class of each target: of the image itself, of each object, or in its mask file

    # What a format's reader fills in.
    shapes: list[Shape] = field(default_factory=list)
    details: dict[str, list[float]] = field(default_factory=dict)  # such as `difficult`, with a value for each shape
    relative: bool = False  # the shapes are in shares of the image's size
    size: tuple[int, int] | None = None  # as the labels state it
    mask: str = ""  # the file of its pixels' classes
    image_id: int | str | None = None
    absent: bool = False  # there is no image file, which only scoring allows

    # What a task makes of the shapes, beside `labels`.
    points: Sequence[Sequence[float]] = ()  # for each object: x, y and visibility of each keypoint
    outlines: Sequence[Any] = ()  # for each object: its polygons, or its run lengths

    def keep(self, rows: Sequence[int]) -> None:
        """Leaves only the shapes at those places, and makes them its objects."""
        if len(rows) < len(self.shapes):
            self.shapes = [self.shapes[row] for row in rows]
            self.details = {name: [values[row] for row in rows] for name, values in self.details.items()}
        self.labels = [shape.label for shape in self.shapes]
