"""Unlabelled photos, and a training set made of a teacher's pseudo-labels for them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.index import DatasetIndex
from pipeline.data.folder.stores import ImageStore
from pipeline.data.formats.shapes import TAG, ImageEntry
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.tasks.registry import TASKS
from pipeline.types import ImageSource, PseudoLabel, Size

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.data.samples.image_dataset import ImageDataset

TrainSample = tuple["Tensor", "Tensor"]
STRONG_AUGMENT_FACTORS = {"COLOR": 2.0, "SCALE": 1.5}
MAX_STRENGTH = 0.9  # that those factors may give
MIXUP_WEIGHTS = 0.4, 0.6


class PhotoPool:
    """The photos under a folder. Any that can't be read are counted and left out."""

    def __init__(self, root: Path, max_megapixels: float, has_objects: bool) -> None:
        if not root.is_dir():
            raise UsageError(f"DATA.UNLABELLED: {root} is not a folder")
        self.tree, self.store = FileTree(root), ImageStore(root)
        self.has_objects = has_objects  # whether the targets have a row for each object
        self.sizes: dict[str, Size] = {}
        unreadable = []
        for file in self.tree.photos():
            try:
                self.sizes[file] = self.store.size(file, max_megapixels, decode=True)
            except ValueError as error:
                unreadable.append(f"{root / file}: {error}")
        if unreadable:
            log.warning(f"{len(unreadable)} unlabelled photos can't be read and are left out, such as {unreadable[0]}")
        if not self.sizes:
            raise UsageError(f"DATA.UNLABELLED: {root} holds no photos")
        self.files = list(self.sizes)

    def source(self, file: str) -> ImageSource:
        return self.store.source(file)

    def with_strong_augmentation(self, labelled: ImageDataset) -> ImageDataset:
        """Return the dataset with strong augmentation, since a student learns only from what it finds harder."""
        dataset = copy.copy(labelled)
        dataset.cfg = copy.deepcopy(labelled.cfg)
        augment = dataset.cfg.PIPELINE.AUGMENT
        for key, factor in STRONG_AUGMENT_FACTORS.items():  # what is off stays off
            augment[key] = max(augment[key], min(augment[key] * factor, MAX_STRENGTH))
        augment.MIN_AREA = augment.MIN_AREA**2
        return dataset

    def mixup(self, sample: TrainSample, draw: Callable[[], TrainSample]) -> TrainSample:
        """Return the mixup of two samples, which keeps a student from learning its teacher's mistakes by heart."""
        import torch

        if not self.has_objects:  # a photo can't be of two classes
            return sample
        (image, targets), (other_image, other_targets) = sample, draw()
        mixed = image.float().lerp(other_image.float(), np.random.uniform(*MIXUP_WEIGHTS))
        return mixed.to(image.dtype), torch.cat([targets, other_targets])

    def make_dataset(self, pseudo_labels: Mapping[str, PseudoLabel], like: ImageDataset) -> ImageDataset:
        entries = (self._make_entry(file, pseudo_label, like) for file, pseudo_label in pseudo_labels.items())
        return like.with_index(DatasetIndex(entries, self.tree, self.store, like.cfg.PIPELINE.DATA, decode=False))

    def _make_entry(self, file: str, pseudo_label: PseudoLabel, like: ImageDataset) -> ImageEntry:
        to_shapes = TASKS[like.task].to_shapes
        assert to_shapes
        context = self.sizes[file], like.classes, like.metadata.keypoint_names
        sure = to_shapes.convert(pseudo_label["sure"], *context)
        unsure = to_shapes.convert(pseudo_label["unsure"], *context) if "unsure" in pseudo_label else []
        entry = ImageEntry(file, "", labels=[shape.label for shape in sure + unsure])
        entry.shapes = [shape for shape in sure + unsure if shape.kind != TAG]
        entry.details = {"difficult": [0.0] * len(sure) + [1.0] * len(unsure)}  # which training ignores
        outlines = (shape.outline for shape in entry.shapes if shape.outline)
        entry.outlines = [[outline] if isinstance(outline, dict) else outline for outline in outlines]
        entry.keypoints = [list(chain(*shape.keypoints.values())) for shape in entry.shapes if shape.keypoints]
        return entry
