"""Boxes with keypoints, from any format that has points. A target's row goes on with x, y and visibility."""

from collections.abc import Collection, Iterable

import numpy as np

from pipeline import Truth
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.layout import read_task_labels
from pipeline.data.samples.augment import flip_keypoint_indices
from pipeline.data.samples.detection import DetectionDataset
from pipeline.data.samples.targets import to_keypoints
from pipeline.geometry import Tile, Warp

OUTSIDE = -1  # the visibility of a labelled point that augmentation has moved out of its image


class KeypointDataset(DetectionDataset):
    task = "keypoints"

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        self.require_folder()
        tree.needs_keypoints = True
        entries = to_keypoints(read_task_labels(tree, "keypoints"), tree, self.cfg.get("MODEL", {}).get("POINTS", ()))
        names, flip_map = tree.metadata.keypoint_names, tree.metadata.keypoint_flip_map
        if flip_map.keys() == set(names):
            self.flip_indices = [names.index(flip_map[name]) for name in names]
        else:
            self.flip_indices = flip_keypoint_indices(names)
        if names and not self.can_flip and (self.cfg.PIPELINE.AUGMENT.FLIP or self.cfg.PIPELINE.AUGMENT.FLIP_VERTICAL):
            message = "images are not flipped, since neither flip_idx nor names with left and right say how points swap"
            tree.warn("", message)
        return entries

    def learnable_classes(self, image_indices: np.ndarray) -> dict[str, Collection[str]]:
        keypoints = self.index.details.get("keypoints", np.zeros((len(self.index.labels), 0, 3)))
        with_points = self.index.count_labels(image_indices, (keypoints[..., 2] > 0).any(1))
        return super().learnable_classes(image_indices) | {"no labelled point": with_points}

    @property
    def can_flip(self) -> bool:
        return bool(self.flip_indices)

    def extra_columns(self, truth: Truth, scale: np.ndarray) -> list[np.ndarray]:
        keypoints = truth.details["keypoints"]
        return [(keypoints * [*scale, 1]).reshape(len(keypoints), 3 * keypoints.shape[1])]

    def warp_targets(self, targets: np.ndarray, warp: Warp, tile: Tile) -> np.ndarray:
        count = len(self.metadata.keypoint_names)
        keypoints = targets[:, 5:].reshape(-1, count, 3)
        if warp.scale.prod() < 0:
            keypoints = keypoints[:, self.flip_indices]
        points = warp.points(keypoints[..., :2])
        is_inside = ((points >= 0) & (points <= warp.size[::-1])).all(2)
        visibility = np.where(keypoints[..., 2] > 0, np.where(is_inside, keypoints[..., 2], OUTSIDE), 0)
        warped = super().warp_targets(targets, warp, tile)
        warped[:, 5:] = np.dstack([tile.points(points), visibility]).reshape(-1, 3 * count)
        return warped

    def extra_fields(self, columns: np.ndarray) -> dict[str, object]:
        return {"keypoints": columns.reshape(len(columns), -1, 3)} if columns.size else {}
