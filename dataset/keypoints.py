"""Boxes with keypoints, from YOLO pose, COCO or LabelMe files. A target's row goes on with x, y and visibility."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from easydict import EasyDict

from pipeline import Truth, UsageError
from pipeline.geometry import Tile, Warp

from . import coco, labelme, yolo
from ._folder.index import Entry
from ._folder.layout import one_format, refuse_another_layout
from ._folder.tree import Tree
from ._samples.detection import DetectionDataset

__all__ = ["KeypointDataset"]

READERS = {"yolo": yolo.read, "coco": coco.read, "labelme": labelme.read}
OUTSIDE = -1  # the visibility of a labelled point that augmentation has moved out of its picture
SIDES = re.compile(r"(?i)left|right|(?<![a-z])[lr](?![a-z])|(?-i:^[LR](?=[A-Z]))")
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class KeypointDataset(DetectionDataset):
    WANTED = "points"
    answer_kind = "points"

    def read(self, tree: Tree) -> Iterable[Entry]:
        self.require_folder()
        entries = list(READERS[one_format(tree, READERS, "keypoints")](tree))
        legend = tree.legend
        if not legend.points:  # YOLO rows with no kpt_shape
            legend.points = list(map(str, range(max((len(row) for e in entries for row in e.points), default=0) // 3)))
        if not legend.points and not any(problem.fatal for problem in tree.problems):
            refuse_another_layout(tree, "keypoints")
            raise UsageError(f"{self.root} holds no keypoints")
        for entry in entries:
            if any(0 < len(row) != 3 * len(legend.points) for row in entry.points):
                tree.report(entry.label_file, None, f"some rows have {len(legend.points)} keypoints, but not all here")
                entry.points = [[] for _ in entry.points]
            entry.points = [row or [0, 0, 0] * len(legend.points) for row in entry.points]
        legend.flip = legend.flip or mirrored(legend.points)
        if not legend.flip and (self.cfg.PIPELINE.AUGMENT.FLIP or self.cfg.PIPELINE.AUGMENT.FLIP_VERTICAL):
            message = "images are not flipped, since neither flip_idx nor names with left and right say how points swap"
            tree.report("", None, message, fatal=False)
        return entries

    @cached_property
    def augment_settings(self) -> Any:
        settings = self.cfg.PIPELINE.AUGMENT
        return settings if self.legend.flip else EasyDict({**settings, "FLIP": 0.0, "FLIP_VERTICAL": 0.0})

    def further(self, truth: Truth, scale: np.ndarray) -> list[np.ndarray]:
        points = truth.details["keypoints"]
        return [(points * [*scale, 1]).reshape(len(points), 3 * points.shape[1])]

    def moved(self, targets: np.ndarray, warp: Warp, tile: Tile) -> np.ndarray:
        moved, count = super().moved(targets, warp, tile), len(self.legend.points)
        points = targets[:, 5:].reshape(-1, count, 3)[:, self.legend.flip if warp.scale.prod() < 0 else slice(None)]
        places = warp.points(points[..., :2])
        inside = ((places >= 0) & (places <= warp.size[::-1])).all(2)
        visibility = np.where(points[..., 2] > 0, np.where(inside, points[..., 2], OUTSIDE), 0)
        moved[:, 5:] = np.dstack([tile.points(places), visibility]).reshape(-1, 3 * count)
        return moved


def mirrored(names: Sequence[str]) -> list[int]:
    """The point that each becomes in a mirror, by left and right in their names; empty if those don't tell."""
    plain = [name.lower() for name in names]
    others = [SIDES.sub(lambda side: OTHER_SIDE[side[0].lower()], name).lower() for name in names]
    return [plain.index(other) for other in others] if others != plain and sorted(others) == sorted(plain) else []
