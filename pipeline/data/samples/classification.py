"""Classification samples: a cropped image and its class's number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.data.samples import augment
from pipeline.data.samples.images import ImageDataset, stack
from pipeline.geometry import Tile, random_crop


class ClassificationDataset(ImageDataset):
    RESIZE, INPUT_SIZE, STRATIFIED = "crop", (224, 224), True
    task = "classes"
    augment_keys = (*ImageDataset.augment_keys, "MIN_AREA", "MIXUP", "CUTMIX")

    def select(self, split: str, train: bool) -> None:
        super().select(split, train)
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
        canvas, (height, width) = self.canvas(), preprocess.size
        canvas.paint(Tile(0, 0, width, height), image, random_crop(image.shape, preprocess.size, settings))
        return canvas.finish(settings), label

    def on_device(self, device: Any, room: float) -> tuple[Any, Any]:
        mixes = bool(self.cfg.PIPELINE.AUGMENT.MIXUP or self.cfg.PIPELINE.AUGMENT.CUTMIX)
        why_not = ""
        if mixes:
            why_not = "batches are mixed"
        elif self.preprocess.resize != "crop":
            why_not = "DATA.RESIZE is not crop"
        view, finish = self.finished_on(device, room, why_not)
        view.normalises = mixes
        return view, finish

    def shown(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        image, label, *_ = self[index]
        return self.preprocess.denormalize(image), {"labels": [self.classes[label]]}

    def collate_fn(self, samples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        """After mixup or cutmix, the targets are each class's share instead of a number."""
        import torch
        from torch.nn.functional import one_hot

        images, labels, *truths = zip(*samples, strict=True)
        batch, targets, settings = stack(images), torch.tensor(labels), self.cfg.PIPELINE.AUGMENT
        if self.train and self.mixes_samples and (settings.MIXUP or settings.CUTMIX):
            own, shares = augment.mix(batch, settings), one_hot(targets, len(self.classes)).float()
            targets = own * shares + (1 - own) * shares.roll(1, 0)
        return batch, targets, *map(list, truths)
