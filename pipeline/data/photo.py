"""One photo with its labels, as `read_dataset` gives it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pipeline.data.formats.rle import trace_polygons
from pipeline.data.formats.shapes import box_corners
from pipeline.data.samples.outlines import Outline, min_area_rectangle, outline_to_mask, outline_to_rle
from pipeline.imaging.images import load_pixels
from pipeline.types import ImageSource, Size

PIXELS = np.ones(2)  # the unit of a Photo's outlines


@dataclass(frozen=True, eq=False)
class Photo:
    """A photo and its labels. All coordinates are x, y in the pixels of the upright photo.

    Where objects were drawn, `labels` and the arrays have a row for each. Elsewhere `labels` holds the photo's class,
    its tags or the classes in its `mask`, and the objects' arrays are empty.

    Attributes:
        file: Its path inside the dataset.
        size: Its height and width.
        labels: The class names.
        class_ids: Their positions in the dataset's `classes`.
        boxes: An array of (objects, 4): x1, y1, x2, y2 of each box, or of the box around another shape.
        keypoints: An array of (objects, points, 3): x, y, and a visibility that is 0 for an unlabelled point.
        ignored: Whether each object is marked as difficult or as a crowd.
        ignored_regions: The boxes that are neither object nor background, such as KITTI's DontCare.
        mask: Each pixel's class id, or 255 to ignore it, if the labels are masks. For parts, 1 on the defects.
        source: The file's path or, for a photo inside an archive or an array, its bytes or pixels.
    """

    file: str
    size: Size
    labels: list[str]
    class_ids: np.ndarray
    boxes: np.ndarray
    keypoints: np.ndarray = field(repr=False)
    ignored: np.ndarray = field(repr=False)
    ignored_regions: np.ndarray = field(repr=False)
    mask: np.ndarray | None = field(repr=False)
    source: ImageSource = field(repr=False)
    _outlines: list[Outline] = field(repr=False)  # empty for a plain box

    def read(self) -> np.ndarray:
        """Return the 8-bit RGB pixels, of shape (height, width, 3)."""
        return load_pixels(self.source)

    @cached_property
    def polygons(self) -> list[list[np.ndarray]]:
        """Each object's polygons, as (vertices, 2): a rotated box's corners, a brush mask's edges, none for a box."""
        return [[polygon for part in outline for polygon in self._trace([part])] for outline in self._outlines]

    @cached_property
    def corners(self) -> np.ndarray:
        """An array of (objects, 4, 2): each rotated box, or the smallest rectangle around another shape."""
        corners = [min_area_rectangle(outline, PIXELS, self.size) for outline in self._outlines_or_boxes()]
        return np.reshape(corners, (-1, 4, 2))

    @cached_property
    def object_masks(self) -> np.ndarray:
        """An array of (objects, height, width) that is True inside each shape."""
        masks = [outline_to_mask(outline, PIXELS, self.size) for outline in self._outlines_or_boxes()]
        return np.array(masks, bool).reshape(-1, *self.size)

    def _outlines_or_boxes(self) -> list[Outline]:
        return [outline or [box_corners(box)] for outline, box in zip(self._outlines, self.boxes.tolist(), strict=True)]

    def _trace(self, piece: Outline) -> list[np.ndarray]:
        if not isinstance(piece[0], dict):
            return [np.array(piece[0], float).reshape(-1, 2)]
        polygons = trace_polygons({"size": self.size, "counts": outline_to_rle(piece, PIXELS, self.size)})
        return [polygon.astype(float) for polygon in polygons]
