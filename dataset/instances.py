"""Objects with masks, from polygons, run lengths or pictures of instance numbers.

A target's row goes on with points in and around its object: x, y, and 1 inside, 0 outside or -1 out of sight.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline import Truth
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.shapes import BOX
from pipeline.data.samples.detection import IGNORED
from pipeline.data.samples.objects import OutlinedDataset
from pipeline.data.samples.outlines import as_runs
from pipeline.data.samples.patches import Patches
from pipeline.geometry import Tile, Warp

__all__ = ["InstanceDataset"]

POINTS = 192  # spread over each box, and as many again along its outline
MARGIN = 0.05  # of the box, around it, since the model's own box is never quite the true one
NEAR_OUTLINE = 2.0  # the deviation of those points, in the input's pixels
LEAST_SEEN = 0.2  # of its outline; an object that is cut to less is neither object nor background


class InstanceDataset(OutlinedDataset):
    TASK = "instances"
    task = "instances"

    def read(self, tree: Tree) -> Iterable[Entry]:
        tree.needs_images = True  # for their sizes
        return _counting_boxes(super().read(tree), tree)

    def complete_index(self) -> None:
        self.index.details["row"] = np.arange(len(self.index.labels))
        self.patches = Patches(self.index)

    def truth(self, index: int) -> Truth:
        """Outside training, its details have `masks`: COCO's `counts` for each object."""
        truth, image = super().truth(index), self.images[index]
        if self.train:
            return truth
        masks = [as_runs(outline, self.index.units[image], truth.size) for outline in self.index.outlines_of(image)]
        return replace(truth, details=truth.details | {"masks": np.array(masks, str)})

    def extra_columns(self, truth: Truth, scale: np.ndarray) -> list[np.ndarray]:
        return [truth.details["row"]]

    def moved(self, targets: np.ndarray, warp: Warp, tile: Tile) -> np.ndarray:
        rows = np.full((len(targets), 5 + 6 * POINTS), -1.0)
        rows[:, :5] = super().moved(targets[:, :5], warp, tile)
        rows[:, 0] = self.mirrored_labels(rows[:, 0], warp)
        for number in np.flatnonzero((rows[:, 3:5] > rows[:, 1:3]).all(1) & (targets[:, 0] >= 0)):
            self._place(rows[number], targets[number], warp, tile)
        return rows

    def _place(self, row: np.ndarray, target: np.ndarray, warp: Warp, tile: Tile) -> None:
        """Fits the row's box to what is still seen of its object, and draws its points."""
        patch, start, sides = self.patches[int(target[5])], target[1:3], target[3:5] - target[1:3]
        outline, window = warp.points(start + patch.outline * sides), np.array(warp.size[::-1])
        is_seen = ((outline >= 0) & (outline <= window)).all(1)
        if warp.turn and is_seen.any():
            row[1:5] = tile.points(np.array([outline[is_seen].min(0), outline[is_seen].max(0)])).ravel()
        box = row[1:5].reshape(2, 2) - [tile.x1, tile.y1]
        spread = box[0] + np.random.uniform(-MARGIN, 1 + MARGIN, (POINTS, 2)) * (box[1] - box[0])
        near = outline[np.random.randint(len(outline), size=POINTS)] + np.random.normal(0, NEAR_OUTLINE, (POINTS, 2))
        points = np.concatenate([spread, near])
        inside = patch.holds((warp.points_back(points) - start) / sides).astype(float)
        inside[((points < 0) | (points > window)).any(1)] = -1
        if is_seen.mean() < LEAST_SEEN and (inside[:POINTS] > 0).mean() < LEAST_SEEN:
            row[0] = IGNORED
        row[5:] = np.column_stack([tile.points(points), inside]).ravel()

    def shown_columns(self, columns: np.ndarray) -> dict[str, Any]:
        return {"inside": [points[points[:, 2] > 0, :2] for points in columns.reshape(-1, 2 * POINTS, 3)]}


def _counting_boxes(entries: Iterable[Entry], tree: Tree) -> Iterator[Entry]:
    boxes = []
    for entry in entries:
        boxes += [entry.label_file for shape in entry.shapes if shape.kind == BOX and shape.group is None]
        yield entry
    tree.count(boxes, "boxes have no outline, and are filled in as rectangles")
