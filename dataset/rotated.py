"""Rotated boxes, from any format that has them or has outlines. A target's row goes on with the four corners."""

from typing import Any

import numpy as np

from pipeline import Truth
from pipeline.data.samples.detection import IGNORED
from pipeline.data.samples.objects import OutlinedDataset
from pipeline.data.samples.outlines import least_rectangle
from pipeline.geometry import Tile, Warp

__all__ = ["RotatedDataset"]


class RotatedDataset(OutlinedDataset):
    TASK = "rotated"
    task = "rotated"

    def complete_index(self) -> None:
        index = self.index
        corners = [
            least_rectangle(outline, index.units[image], index.sizes[image].tolist())
            for image in range(len(index.files))
            for outline in index.outlines_of(image)
        ]
        index.details["corners"] = np.reshape(corners, (-1, 4, 2))

    def extra_columns(self, truth: Truth, scale: np.ndarray) -> list[np.ndarray]:
        return [(truth.details["corners"] * scale).reshape(-1, 8)]

    def moved(self, targets: np.ndarray, warp: Warp, tile: Tile) -> np.ndarray:
        """An object keeps its whole shape where it is cut, for as long as its centre is in sight."""
        corners = warp.points(targets[:, 5:].reshape(-1, 4, 2))
        boxes, centres = np.hstack([corners.min(1), corners.max(1)]), corners.mean(1)
        is_seen = ((centres >= 0) & (centres <= warp.size[::-1])).all(1)
        labels = np.where(is_seen, self.mirrored_labels(targets[:, 0], warp), IGNORED)
        boxes = np.where(labels[:, None] >= 0, boxes, boxes.clip(0, np.tile(warp.size[::-1], 2)))
        return np.column_stack([labels, tile.points(boxes), tile.points(corners).reshape(-1, 8)])

    def shown_columns(self, columns: np.ndarray) -> dict[str, Any]:
        return {"corners": columns.reshape(-1, 4, 2)}
