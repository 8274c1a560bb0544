"""What the datasets of rotated boxes and of instances share: outlines, turning, and classes that swap in a mirror."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from easydict import EasyDict

from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.samples.detection import DetectionDataset
from pipeline.data.samples.mirror import mirrored_classes
from pipeline.data.samples.outlines import read_objects
from pipeline.geometry import Warp


class OutlinedDataset(DetectionDataset):
    TASK: ClassVar[str]
    NOT_CLASSES = (*DetectionDataset.NOT_CLASSES, "DontCare")
    augment_keys = (*DetectionDataset.augment_keys, "ROTATE")

    def read(self, tree: Tree) -> Iterable[Entry]:
        self.require_folder()
        return read_objects(tree, self.TASK, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS)

    def check(self, tree: Tree, splits: dict[str, np.ndarray]) -> None:
        settings = self.cfg.PIPELINE.AUGMENT
        names = self.cfg.PIPELINE.DATA.CLASSES or self.index.names
        if (settings.FLIP or settings.FLIP_VERTICAL) and mirrored_classes(names) is None:
            message = "images are not flipped, since a class with left or right in its name lacks its other side"
            tree.report("", None, message, fatal=False)
        super().check(tree, splits)

    @cached_property
    def swaps(self) -> list[int] | None:
        return mirrored_classes(self.classes)

    @property
    def is_symmetric(self) -> bool:
        return super().is_symmetric and self.swaps == list(range(len(self.classes)))

    @property
    def augment_settings(self) -> Any:
        settings = self.cfg.PIPELINE.AUGMENT
        return settings if self.swaps else EasyDict({**settings, "FLIP": 0.0, "FLIP_VERTICAL": 0.0})

    def mirrored_labels(self, labels: np.ndarray, warp: Warp) -> np.ndarray:
        if warp.scale.prod() > 0 or not self.swaps:
            return labels
        return np.where(labels >= 0, np.take(self.swaps, labels.astype(int).clip(0)), labels)
