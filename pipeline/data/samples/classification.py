"""Classification samples: a cropped image and its class id."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from typing_extensions import Self

from pipeline.data.samples.augment import mixup_or_cutmix
from pipeline.data.samples.canvas import Canvas
from pipeline.data.samples.image_dataset import Batch, FinishBatch, ImageDataset, Sample
from pipeline.geometry import random_crop
from pipeline.types import Truth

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
            is_kept = np.isin(self.index.class_names, classes)[self.index.labels[self.image_indices]]
            self.image_indices = self.image_indices[is_kept]

    @property
    def targets(self) -> np.ndarray:
        return self.class_ids[self.index.labels[self.image_indices]]

    @property
    def mixes_batches(self) -> bool:
        return bool(self.augment_settings.MIXUP or self.augment_settings.CUTMIX)

    def eval_sample(self, index: int) -> tuple[np.ndarray, int, Truth]:
        return self.load_resized(index), self.class_ids_in(index).item(), self.truth(index)

    def train_sample(self, index: int, canvas: Canvas) -> int:
        is_cropped = self.preprocess.resize == "crop"
        image = self.load_for_canvas(index) if is_cropped else self.preprocess.place(self.load_resized(index))
        canvas.paste(self.whole_input, image, random_crop(image.shape, self.preprocess.size, self.augment_settings))
        return self.class_ids_in(index).item()

    def target_to_answer(self, target: np.ndarray) -> dict[str, object]:
        return {"labels": [self.classes[int(target)]]}

    def collate_fn(self, samples: Sequence[Sample]) -> Batch:
        """Return a batch. After mixup or cutmix, its targets are each class's share instead of an id."""
        from torch.nn.functional import one_hot

        images, targets, *truths = super().collate_fn(samples)
        if self.train and self.mixes_batches and not self.is_calm_finish:
            kept_share = mixup_or_cutmix(images, self.augment_settings)
            targets = one_hot(targets, len(self.classes)).float()
            targets = kept_share * targets + (1 - kept_share) * targets.roll(1, 0)
        return images, targets, *truths

    def upload_obstacle(self) -> str:
        if self.mixes_batches:
            return "batches are mixed"
        return super().upload_obstacle() if self.preprocess.resize == "crop" else "DATA.RESIZE is not crop"

    def on_device(self, device: torch.device, room: float) -> tuple[Self, FinishBatch]:
        dataset, finish_batch = super().on_device(device, room)
        dataset.normalises = self.mixes_batches  # 8-bit pixels can't be mixed
        return dataset, finish_batch
