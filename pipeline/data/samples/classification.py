"""Classification samples: a cropped image and its class id."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from typing_extensions import Self

from pipeline.data.samples.augment import mixup_or_cutmix
from pipeline.data.samples.image_dataset import Batch, FinishBatch, ImageDataset, Preview, Sample
from pipeline.geometry import random_crop

if TYPE_CHECKING:
    import torch


class ClassificationDataset(ImageDataset):
    RESIZE = "crop"
    INPUT_SIZE = (224, 224)
    IS_SINGLE_LABEL = True
    task = "classes"
    augment_keys = (*ImageDataset.augment_keys, "MIN_AREA", "MIXUP", "CUTMIX")

    def select_split(self, split: str, train: bool) -> None:
        super().select_split(split, train)
        if classes := self.cfg.PIPELINE.DATA.CLASSES:
            is_kept = np.isin(self.index.names, classes)[self.index.labels[self.image_indices]]
            self.image_indices = self.image_indices[is_kept]

    @property
    def targets(self) -> np.ndarray:
        return self.class_ids[self.index.labels[self.image_indices]]

    @property
    def mixes_batches(self) -> bool:
        return bool(self.augment_settings.MIXUP or self.augment_settings.CUTMIX)

    def __getitem__(self, index: int) -> Sample[int]:
        label = int(self.class_ids[self.index.labels[self.image_indices[index]]])
        if not self.train:
            return self.to_input(self.load_resized(index)), label, self.truth(index)
        if self.preprocess.resize == "crop":
            image = self.load_for_canvas(index)
        else:
            image = self.preprocess.place(self.load_resized(index))
        canvas = self.new_canvas()
        canvas.paste(self.whole_input, image, random_crop(image.shape, self.preprocess.size, self.augment_settings))
        return canvas.to_tensor(self.augment_settings), label

    def collate_fn(self, samples: Sequence[Sample[torch.Tensor | int]]) -> Batch:
        """Return a batch. After mixup or cutmix, its targets are each class's share instead of an id."""
        from torch.nn.functional import one_hot

        images, targets, *truths = super().collate_fn(samples)
        if self.train and self.mixes_batches and not self.is_calm_finish:
            kept_share = mixup_or_cutmix(images, self.augment_settings)
            targets = one_hot(targets, len(self.classes)).float()
            targets = kept_share * targets + (1 - kept_share) * targets.roll(1, 0)
        return images, targets, *truths

    def on_device(self, device: torch.device, room: float) -> tuple[Self, FinishBatch]:
        obstacle = ""
        if self.mixes_batches:
            obstacle = "batches are mixed"
        elif self.preprocess.resize != "crop":
            obstacle = "DATA.RESIZE is not crop"
        dataset, finish_batch = self.augment_on_device(device, room, obstacle)
        dataset.normalises = self.mixes_batches
        return dataset, finish_batch

    def shown(self, index: int) -> Preview:
        image, label = self[index][:2]
        return self.preprocess.denormalize(image), {"labels": [self.classes[label]]}
