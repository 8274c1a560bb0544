"""Classification samples: a cropped image and its class's number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _augment as augment
from ._images import ImageDataset, stack


class ClassificationDataset(ImageDataset):
    RESIZE, INPUT_SIZE, STRATIFIED = "crop", (224, 224), True

    def _select(self, split: str, train: bool) -> None:
        super()._select(split, train)
        if wanted := self.cfg.PIPELINE.DATA.CLASSES:
            self.images = self.images[np.isin(self.index.names, wanted)[self.index.labels[self.images]]]

    @property
    def targets(self) -> np.ndarray:
        return self.class_numbers[self.index.labels[self.images]]

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        preprocess, settings = self.preprocess, self.cfg.PIPELINE.AUGMENT
        image, label = self.scaled_image(index), int(self.class_numbers[self.index.labels[self.images[index]]])
        if not self.train:
            return preprocess.normalize(preprocess.place(image)), label, self.truth(index)
        image = image if preprocess.resize == "crop" else preprocess.place(image)
        return preprocess.normalize(augment.distort(augment.random_crop(image, preprocess, settings), settings)), label

    def collate_fn(self, samples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        """After mixup or cutmix, the targets are each class's share instead of a number."""
        import torch
        from torch.nn.functional import one_hot

        images, labels, *truths = zip(*samples, strict=True)
        batch, targets, settings = stack(images), torch.tensor(labels), self.cfg.PIPELINE.AUGMENT
        if self.train and not self.calm and (settings.MIXUP or settings.CUTMIX):
            own, shares = augment.mix(batch, settings), one_hot(targets, len(self.classes)).float()
            targets = own * shares + (1 - own) * shares.roll(1, 0)
        return batch, targets, *map(list, truths)
