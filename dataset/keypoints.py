"""Boxes with keypoints, from any format that has points. A target's row goes on with x, y and visibility."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from easydict import EasyDict

from pipeline import Truth, UsageError
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.layout import read_for, refuse_another_layout
from pipeline.data.samples.detection import DetectionDataset
from pipeline.data.samples.keypoint_targets import as_keypoints
from pipeline.data.samples.mirror import mirrored
from pipeline.geometry import Tile, Warp

__all__ = ["KeypointDataset"]

OUTSIDE = -1  # the visibility of a labelled point that augmentation has moved out of its picture


class KeypointDataset(DetectionDataset):
    task = "keypoints"

    def read(self, tree: Tree) -> Iterable[Entry]:
        self.require_folder()
        tree.needs_points = True
        entries = as_keypoints(read_for(tree, "keypoints"), tree, self.cfg.get("MODEL", {}).get("POINTS", ()))
        names, mirror = tree.legend.points, tree.legend.mirror
        if not names and not any(problem.fatal for problem in tree.problems):
            refuse_another_layout(tree, "keypoints")
            raise UsageError(f"{self.root} holds no keypoints")
        self.flip = [names.index(mirror[name]) for name in names] if mirror.keys() == set(names) else mirrored(names)
        if not self.flip and (self.cfg.PIPELINE.AUGMENT.FLIP or self.cfg.PIPELINE.AUGMENT.FLIP_VERTICAL):
            message = "images are not flipped, since neither flip_idx nor names with left and right say how points swap"
            tree.report("", None, message, fatal=False)
        return entries

    def learnable(self, images: np.ndarray) -> dict[str, Collection[str]]:
        points = self.index.details.get("keypoints", np.zeros((len(self.index.labels), 0, 3)))
        with_points = self.index.count_labels(images, (points[..., 2] > 0).any(1))
        return super().learnable(images) | {"no labelled point": with_points}

    @property
    def is_symmetric(self) -> bool:
        return super().is_symmetric and bool(self.flip)

    @cached_property
    def augment_settings(self) -> Any:
        settings = self.cfg.PIPELINE.AUGMENT
        return settings if self.flip else EasyDict({**settings, "FLIP": 0.0, "FLIP_VERTICAL": 0.0})

    def extra_columns(self, truth: Truth, scale: np.ndarray) -> list[np.ndarray]:
        points = truth.details["keypoints"]
        return [(points * [*scale, 1]).reshape(len(points), 3 * points.shape[1])]

    def moved(self, targets: np.ndarray, warp: Warp, tile: Tile) -> np.ndarray:
        moved, count = super().moved(targets, warp, tile), len(self.legend.points)
        points = targets[:, 5:].reshape(-1, count, 3)[:, self.flip if warp.scale.prod() < 0 else slice(None)]
        places = warp.points(points[..., :2])
        inside = ((places >= 0) & (places <= warp.size[::-1])).all(2)
        visibility = np.where(points[..., 2] > 0, np.where(inside, points[..., 2], OUTSIDE), 0)
        moved[:, 5:] = np.dstack([tile.points(places), visibility]).reshape(-1, 3 * count)
        return moved
