"""What a person decides on as one: a shape, with the other pieces and the loose points of its group."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.data.formats import rle
from pipeline.data.formats.review_file import ReviewedPhoto, Verdict
from pipeline.data.formats.shapes import AREA_KINDS, BOX, OTHER, TAG, Shape, bounding_box
from pipeline.imaging.figures import mask_paths, polygon_path
from pipeline.types import Paths


class LabelledObject(NamedTuple):
    rows: Sequence[int]  # among its photo's annotations. The first gives its label, and stands for it
    shapes: Sequence[Shape]
    verdict: Verdict

    @property
    def label(self) -> str:
        return self.shapes[0].label

    @property
    def score(self) -> float | None:
        return self.shapes[0].score

    @property
    def is_plain_box(self) -> bool:
        return len(self.shapes) == 1 and self.shapes[0].kind == BOX and not self.shapes[0].keypoints

    @property
    def box(self) -> list[float] | None:
        """The box around it, which a tag doesn't have."""
        coords = [value for shape in self.shapes for value in _extent(shape)]
        return bounding_box(coords * 2) if coords else None


def find_objects(photo: ReviewedPhoto) -> dict[int, LabelledObject]:
    """Return a photo's objects and tags, each under its first row."""
    shapes = [annotation.shape for annotation in photo.annotations]
    members: dict[Hashable, list[int]] = {}
    owners: dict[Hashable, Hashable] = {}  # for each group, the key of its first shape with an area
    for row, shape in sorted(enumerate(shapes), key=lambda pair: pair[1].kind not in AREA_KINDS):
        key: Hashable = row
        if shape.group is not None and shape.kind in AREA_KINDS:
            if shape.kind != BOX:  # which is never a piece
                key = shape.group, shape.label, photo.annotations[row].verdict
            owners.setdefault(shape.group, key)
        elif shape.keypoints:
            key = owners.get(shape.group, row)
        members.setdefault(key, []).append(row)
    return {
        rows[0]: LabelledObject(rows, [shapes[row] for row in rows], photo.annotations[rows[0]].verdict)
        for rows in members.values()
    }


def outline_paths(shape: Shape) -> Paths:
    """Return the lines to draw. A path of one point is a dot."""
    paths: Paths = []
    if isinstance(shape.outline, dict):
        paths = mask_paths(rle.decode(shape.outline))
    elif shape.kind == OTHER:
        paths = [list(line) for line in shape.outline or ()]
    elif shape.kind in AREA_KINDS:
        paths = [path for polygon in shape.outline or [shape.box] for path in polygon_path(polygon)]
    return [np.round(path, 1).tolist() for path in [*paths, *_points(shape)]]


def _points(shape: Shape) -> list[list[float]]:
    return [[x, y] for x, y, visibility in (shape.keypoints or {}).values() if visibility]


def _extent(shape: Shape) -> Sequence[float]:
    if shape.kind == TAG or (shape.kind in AREA_KINDS and (any(shape.box) or not shape.keypoints)):
        return shape.box
    lines = shape.outline if shape.kind == OTHER and isinstance(shape.outline, list) else []
    return [value for path in [*lines, *_points(shape)] for value in path]
