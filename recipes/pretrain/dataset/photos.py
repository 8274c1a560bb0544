"""Mosaics of the packed photos."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from easydict import EasyDict
from torch.nn.utils.rnn import pad_sequence

from pipeline import Preprocess, read_image
from pipeline.data.samples.detection import IGNORED_ID, MIN_VISIBLE
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.geometry import Tile, mosaic_tiles, random_view

VOC_CLASSES = {"person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "boat", "bird", "cat", "dog",
               "horse", "sheep", "cow", "bottle", "chair", "couch", "potted plant", "dining table", "tv"}  # fmt: skip
Sample = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def load(root: str, train: bool, cfg: EasyDict, split: str) -> "Photos | BoxDataset":
    labelled = BoxDataset(root, False, cfg, split)
    return Photos(labelled, cfg) if train else labelled


class Photos:
    """A sample's meta says which classes its photos were labelled for."""

    augment_keys = ("FLIP", "FLIP_VERTICAL", "COLOR", "SHIFT", "SCALE", "MOSAIC", "CALM_FINISH")

    def __init__(self, labelled: BoxDataset, cfg: EasyDict) -> None:
        self.labelled, self.classes, self.settings = labelled, labelled.classes, cfg.PIPELINE.AUGMENT
        self.preprocess, self.photo_side = Preprocess.from_config(cfg), cfg.MODEL.PHOTO_SIDE
        self.from_voc = np.array([Path(labelled.truth(n).file).name.startswith("voc_") for n in range(len(labelled))])
        self.voc_indices, self.coco_indices = np.flatnonzero(self.from_voc), np.flatnonzero(~self.from_voc)
        self.is_voc_class = torch.tensor([name in VOC_CLASSES for name in self.classes])
        self.cache: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        self.progress = 0.0
        cv2.setNumThreads(0)

    def __len__(self) -> int:
        return len(self.labelled)

    def set_progress(self, progress: float) -> None:
        self.progress = progress

    def load_photo(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a photo's pixels, class ids and boxes. Each photo is read once."""
        if index not in self.cache:
            image, truth = read_image(self.labelled.source(index)), self.labelled.truth(index)
            scale = self.photo_side / max(truth.size)
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            labels = np.array([self.classes.index(name) for name in truth.labels], int)
            self.cache[index] = image, labels, truth.boxes * scale
        return self.cache[index]

    def __getitem__(self, index: int) -> Sample:
        (height, width), settings = self.preprocess.size, self.settings
        # A mosaic's photos are all labelled for the same classes.
        partners = self.voc_indices if self.from_voc[index] else self.coco_indices
        is_labelled = self.is_voc_class if self.from_voc[index] else torch.ones_like(self.is_voc_class)
        is_mosaic = self.progress < 1 - settings.CALM_FINISH and np.random.random() < settings.MOSAIC
        canvas, targets = np.empty((height, width, 3), np.uint8), []
        for number, tile in enumerate(mosaic_tiles((height, width)) if is_mosaic else [Tile(0, 0, width, height)]):
            image, labels, boxes = self.load_photo(int(np.random.choice(partners)) if number else index)
            warp = random_view(image.shape, tile.size, settings)
            canvas[tile.pixels] = warp.image(image, self.preprocess.pad)
            boxes, visible = warp.boxes(boxes)
            rows = np.column_stack([np.where(visible >= MIN_VISIBLE, labels, IGNORED_ID), tile.points(boxes)])
            targets.append(rows[(boxes[:, 2:] - boxes[:, :2] >= 2).all(1)])
        image = self.preprocess.normalize(jitter_colours(canvas, settings.COLOR))
        return image, torch.from_numpy(np.concatenate(targets)).float(), is_labelled

    @staticmethod
    def collate_fn(samples: Sequence[Sample]) -> Sample:
        images, targets, is_labelled = zip(*samples, strict=True)
        batch = torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
        padded = pad_sequence(list(targets), batch_first=True, padding_value=BoxDataset.PADDING_ID)
        return batch, padded, torch.stack(is_labelled)


def jitter_colours(image: np.ndarray, strength: float) -> np.ndarray:
    brightness, contrast, saturation = 1 + np.random.uniform(-strength, strength, 3)
    tint = np.diag(1 + np.random.uniform(-strength, strength, 3) / 5)
    matrix = brightness * contrast * tint @ (saturation * np.eye(3) + (1 - saturation) / 3)
    return cv2.transform(image, np.hstack([matrix, np.full((3, 1), 128 * brightness * (1 - contrast))]))
