"""Objects with masks, from polygons, RLEs or images of instance ids.

A target's row goes on with points in and around its object: x, y, and 1 inside, 0 outside or -1 out of sight.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pipeline import Truth
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.shapes import BOX, ImageEntry
from pipeline.data.samples.detection import IGNORED_ID
from pipeline.data.samples.outlined import OutlinedDataset
from pipeline.data.samples.outlines import MaskCrops, outline_to_rle
from pipeline.geometry import Tile, Warp

POINTS = 192  # sampled over each box, and as many again along its contour
BOX_MARGIN = 0.05  # of the box, around it, since the model's own box is never quite the true one
CONTOUR_STD = 2.0  # of the points along the contour, in the input's pixels
MIN_VISIBLE = 0.2  # of its contour; an object that is cut to less is neither object nor background


class InstanceDataset(OutlinedDataset):
    task = "instances"

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        tree.needs_images = True  # for their sizes
        return _report_plain_boxes(super().read(tree), tree)

    def extend_index(self) -> None:
        self.index.details["row"] = np.arange(len(self.index.labels))
        self.mask_crops = MaskCrops(self.index)

    def truth(self, index: int) -> Truth:
        """Return the labels. Outside training, their details have `masks`: COCO's `counts` for each object."""
        truth, image_index = super().truth(index), self.image_indices[index]
        if self.train:
            return truth
        units = self.index.pixels_per_unit[image_index]
        masks = [outline_to_rle(outline, units, truth.size) for outline in self.index.outlines_of(image_index)]
        return replace(truth, details=truth.details | {"masks": np.array(masks, str)})

    def extra_columns(self, truth: Truth, scale: np.ndarray) -> list[np.ndarray]:
        return [truth.details["row"]]

    def warp_targets(self, targets: np.ndarray, warp: Warp, tile: Tile) -> np.ndarray:
        warped = np.full((len(targets), 5 + 6 * POINTS), -1.0)
        warped[:, :5] = super().warp_targets(targets[:, :5], warp, tile)
        warped[:, 0] = self.warp_labels(warped[:, 0], warp)
        for row in np.flatnonzero((warped[:, 3:5] > warped[:, 1:3]).all(1) & (targets[:, 0] >= 0)):
            self._sample_points(warped[row], targets[row], warp, tile)
        return warped

    def _sample_points(self, warped: np.ndarray, target: np.ndarray, warp: Warp, tile: Tile) -> None:
        """Fill in the warped row's points, and fit its box to what is still visible of the object."""
        mask = self.mask_crops[int(target[5])]
        origin, sides = target[1:3], target[3:5] - target[1:3]
        contour, window = warp.points(origin + mask.contour * sides), np.array(warp.size[::-1])
        is_visible = ((contour >= 0) & (contour <= window)).all(1)
        if warp.turn and is_visible.any():
            warped[1:5] = tile.points(np.array([contour[is_visible].min(0), contour[is_visible].max(0)])).ravel()
        box = warped[1:5].reshape(2, 2) - [tile.x1, tile.y1]
        in_box = box[0] + np.random.uniform(-BOX_MARGIN, 1 + BOX_MARGIN, (POINTS, 2)) * (box[1] - box[0])
        on_contour = contour[np.random.randint(len(contour), size=POINTS)]
        points = np.concatenate([in_box, on_contour + np.random.normal(0, CONTOUR_STD, (POINTS, 2))])
        inside = mask.contains((warp.points_back(points) - origin) / sides).astype(float)
        inside[((points < 0) | (points > window)).any(1)] = -1
        if is_visible.mean() < MIN_VISIBLE and (inside[:POINTS] > 0).mean() < MIN_VISIBLE:
            warped[0] = IGNORED_ID
        warped[5:] = np.column_stack([tile.points(points), inside]).ravel()

    def extra_fields(self, columns: np.ndarray) -> dict[str, object]:
        return {"inside": [points[points[:, 2] > 0, :2] for points in columns.reshape(-1, 2 * POINTS, 3)]}


def _report_plain_boxes(entries: Iterable[ImageEntry], tree: FileTree) -> Iterator[ImageEntry]:
    boxes = []
    for entry in entries:
        boxes += [entry.label_file for shape in entry.shapes if shape.kind == BOX and shape.group is None]
        yield entry
    tree.warn_files(boxes, "boxes have no outline, and are filled in as rectangles")
