"""The packed photos, of which VOC's were labelled for only 20 of the classes."""

from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline.data.samples.augment import Canvas
from pipeline.dataset.upright_boxes import BoxDataset

FROM_VOC = -3  # the class id of an empty row that marks such a sample


class Photos(BoxDataset):
    @cached_property
    def from_voc(self) -> np.ndarray:
        return np.array([Path(self.index.files[n]).name.startswith("voc_") for n in self.image_indices.tolist()])

    @cached_property
    def partners(self) -> dict[bool, np.ndarray]:
        return {is_voc: np.flatnonzero(self.from_voc == is_voc) for is_voc in (False, True)}

    def random_index(self) -> int:
        """A mosaic's photos are all labelled for the same classes."""
        partners = self.partners[self.is_voc_sample]
        return int(partners[np.random.randint(len(partners))])

    def train_sample(self, index: int, canvas: Canvas) -> np.ndarray:
        self.is_voc_sample = bool(self.from_voc[index])
        targets = super().train_sample(index, canvas)
        return np.vstack([targets, np.float32([FROM_VOC, 0, 0, 0, 0])]) if self.is_voc_sample else targets
