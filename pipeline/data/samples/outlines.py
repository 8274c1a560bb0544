"""Objects with their outlines. An outline is a list of parts, each a polygon or run lengths."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cv2
import hotcoco
import numpy as np

from pipeline.data.folder.tree import Tree
from pipeline.data.formats import rle as runs
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.instance_files import instance_files, read_instances
from pipeline.data.formats.shapes import BOX, Shape, around, corners
from pipeline.data.layout import label_formats, read_for
from pipeline.data.samples.targets import as_boxes

Outline = list[Any]


def read_objects(tree: Tree, task: str, max_megapixels: float) -> Iterator[Entry]:
    """Every shape with an area, from label files or else from pictures of instances."""
    tree.needs_outlines = True
    has_pictures = not label_formats(tree) and (tree.masks or instance_files(tree))
    entries = read_instances(tree, max_megapixels) if has_pictures else read_for(tree, task)
    return _with_outlines(as_boxes(entries, tree))


def _with_outlines(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Shapes of one class and one group are the pieces of one object."""
    for entry in entries:
        objects: dict[Any, list[int]] = {}
        for row, shape in enumerate(entry.shapes):
            objects.setdefault(row if shape.group is None else (shape.label, shape.group), []).append(row)
        pieces = [[entry.shapes[row] for row in rows] for rows in objects.values()]
        entry.keep([rows[0] for rows in objects.values()])
        entry.outlines = list(map(_parts, pieces))
        for shape, own in zip(entry.shapes, pieces, strict=True):
            shape.box = around([value for piece in own for value in piece.box]) if len(own) > 1 else shape.box
        yield entry


def _parts(pieces: Sequence[Shape]) -> Outline:
    """A box beside a real outline is only drawn around it."""
    outlines = [piece.outline for piece in pieces if piece.kind != BOX] or [[corners(each.box)] for each in pieces]
    return [part for outline in outlines for part in ([outline] if isinstance(outline, dict) else outline)]


def polygon_of(part: Sequence[float], units: np.ndarray) -> np.ndarray:
    return (np.reshape(part, (-1, 2)) * units).clip(-1e5, 1e5)


def as_runs(outline: Outline, units: np.ndarray, size: Sequence[int]) -> str:
    """COCO's `counts` for it, in an image of that size."""
    parts: list[Any] = [
        runs.encode(runs.in_image(part, size))
        if isinstance(part, dict)
        else hotcoco.mask.frPoly(polygon_of(part, units).ravel().tolist(), *size)
        for part in outline
    ]
    counts: Any = hotcoco.mask.merge(parts)["counts"]
    return counts.decode() if isinstance(counts, bytes) else counts


def least_rectangle(outline: Outline, units: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """The four corners of the smallest rectangle around it. A rectangle stays exactly as it is."""
    points = np.concatenate([_points(part, units, size) for part in outline])
    if len(points) == 4 and _is_rectangle(points):
        return points
    centre = points.mean(0)  # OpenCV works in float32
    return cv2.boxPoints(cv2.minAreaRect((points - centre).astype(np.float32))) + centre


def _points(part: Any, units: np.ndarray, size: Sequence[int]) -> np.ndarray:
    if not isinstance(part, dict):
        return polygon_of(part, units)
    pixels = cv2.findNonZero(runs.in_image(part, size).astype(np.uint8))
    hull = np.zeros((1, 1, 2)) if pixels is None else cv2.convexHull(pixels).reshape(-1, 1, 2)
    return (hull + [[0, 0], [1, 0], [1, 1], [0, 1]]).reshape(-1, 2).astype(float)


def _is_rectangle(points: np.ndarray) -> bool:
    """Its diagonals are equally long, and halve each other."""
    first, second = np.linalg.norm(points[2:] - points[:2], axis=1)
    return bool(abs(first - second) + np.abs(points[0] + points[2] - points[1] - points[3]).sum() <= 1e-4 * first)
