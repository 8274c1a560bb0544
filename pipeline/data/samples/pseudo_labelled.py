"""Unlabelled photos, and a training set made of what a teacher says of them."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.folder.index import Index
from pipeline.data.folder.names import is_image
from pipeline.data.folder.stores import Store
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.shapes import TAG
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.tasks.registry import TASKS
from pipeline.types import PseudoLabel

Sample = tuple[Any, Any]
STRONGER, STRONGEST = {"COLOR": 2.0, "SCALE": 1.5}, 0.9  # factors for keys under AUGMENT, and their limit
BLEND_WEIGHTS = 0.4, 0.6


class Unlabelled:
    """The photos under a folder. Any that can't be read are counted and left out."""

    def __init__(self, root: Path, max_megapixels: float) -> None:
        if not root.is_dir():
            raise UsageError(f"DATA.UNLABELLED: {root} is not a folder")
        self.tree, self.store = Tree(root), Store(root)
        self.sizes: dict[str, tuple[int, int]] = {}
        unreadable = []
        for file in filter(is_image, self.tree.photos()):
            try:
                self.sizes[file] = self.store.size(file, max_megapixels, decode=True)
            except ValueError as error:
                unreadable.append(f"{root / file}: {error}")
        if unreadable:
            log.warning(f"{len(unreadable)} unlabelled photos can't be read and are left out, such as {unreadable[0]}")
        if not self.sizes:
            raise UsageError(f"DATA.UNLABELLED: {root} holds no photos")

    @property
    def files(self) -> list[str]:
        return list(self.sizes)

    def source(self, file: str) -> str:
        return self.store.source(file)

    def harder(self, labelled: Any) -> Any:
        """The model must find a photo harder than its teacher did, to learn from it. What is off stays off."""
        other = copy.copy(labelled)
        other.cfg = copy.deepcopy(labelled.cfg)
        vars(other).pop("augment_settings", None)
        augment = other.cfg.PIPELINE.AUGMENT
        for key, factor in STRONGER.items():
            augment[key] = max(augment[key], min(augment[key] * factor, STRONGEST))
        augment.MIN_AREA = augment.MIN_AREA**2
        return other

    def blended(self, sample: Sample, draw: Callable[[], Sample]) -> Sample:
        return sample  # a photo can't be of two classes

    def taught(self, lessons: Mapping[str, PseudoLabel], like: Any) -> Any:
        entries = (self._entry(file, lesson, like) for file, lesson in lessons.items())
        index = Index(entries, self.tree, self.store, like.cfg.PIPELINE.DATA, decode=False)
        return like.with_index(index)

    def _entry(self, file: str, lesson: PseudoLabel, like: Any) -> Entry:
        to_shapes = TASKS[like.task].to_shapes
        assert to_shapes
        sure, unsure = (
            to_shapes.convert(lesson[part], self.sizes[file], like.classes, like.legend.points)
            if part in lesson
            else []
            for part in ("sure", "unsure")
        )
        entry = Entry(file, "", labels=[shape.label for shape in sure + unsure])
        entry.shapes = [shape for shape in sure + unsure if shape.kind != TAG]
        entry.details = {"difficult": [0.0] * len(sure) + [1.0] * len(unsure)}  # which training passes over
        outlines = (shape.outline for shape in entry.shapes if shape.outline)
        entry.outlines = [[outline] if isinstance(outline, dict) else outline for outline in outlines]
        points = (shape.points.values() for shape in entry.shapes if shape.points)
        entry.points = [[value for point in own for value in point] for own in points]
        return entry


class UnlabelledScenes(Unlabelled):
    """For datasets whose targets have a row for each object."""

    def blended(self, sample: Sample, draw: Callable[[], Sample]) -> Sample:
        """Two samples, one seen through the other. That keeps a model from learning its teacher's mistakes by heart."""
        import torch

        (image, targets), (other_image, other_targets) = sample, draw()
        blend = image.float().lerp(other_image.float(), np.random.uniform(*BLEND_WEIGHTS))
        return blend.to(image.dtype), torch.cat([targets, other_targets])
