"""Rotated boxes, from any format that has them or has outlines. A target's row goes on with the four corners."""

from collections.abc import Iterable, Iterator

import numpy as np

from pipeline import Truth
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.shapes import BOX, ImageEntry
from pipeline.data.samples.detection import IGNORED_ID
from pipeline.data.samples.outlined import OutlinedDataset
from pipeline.data.samples.outlines import min_area_rectangle
from pipeline.geometry import Tile, Warp


class RotatedDataset(OutlinedDataset):
    task = "rotated"
    stand_ins = (BOX,)

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        return _note_if_all_upright(super().read(tree), tree)

    def extend_index(self) -> None:
        index = self.index
        corners = [
            min_area_rectangle(outline, index.pixels_per_unit[image_index], index.sizes[image_index].tolist())
            for image_index in range(len(index.files))
            for outline in index.outlines_of(image_index)
        ]
        index.details["corners"] = np.reshape(corners, (-1, 4, 2))

    def extra_columns(self, truth: Truth, scale: np.ndarray) -> list[np.ndarray]:
        return [(truth.details["corners"] * scale).reshape(-1, 8)]

    def warp_targets(self, targets: np.ndarray, warp: Warp, tile: Tile) -> np.ndarray:
        """Return the warped targets. An object that is cut keeps its whole shape, while its centre is in sight."""
        corners = warp.points(targets[:, 5:].reshape(-1, 4, 2))
        boxes, centres = np.hstack([corners.min(1), corners.max(1)]), corners.mean(1)
        is_visible = ((centres >= 0) & (centres <= warp.size[::-1])).all(1)
        labels = np.where(is_visible, self.warp_labels(targets[:, 0], warp), IGNORED_ID)
        boxes = np.where(labels[:, None] >= 0, boxes, boxes.clip(0, np.tile(warp.size[::-1], 2)))
        return np.column_stack([labels, tile.points(boxes), tile.points(corners).reshape(-1, 8)])

    def extra_fields(self, columns: np.ndarray) -> dict[str, object]:
        return {"corners": columns.reshape(-1, 4, 2)}


def _note_if_all_upright(entries: Iterable[ImageEntry], tree: FileTree) -> Iterator[ImageEntry]:
    kinds = set()
    for entry in entries:
        kinds |= {shape.kind for shape in entry.shapes}
        yield entry
    if kinds == {BOX}:
        tree.warn("", "every box is upright, so the labels teach no angle; --task boxes suits them")
