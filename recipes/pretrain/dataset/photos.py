"""Mosaics of the packed photos."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from pipeline import Preprocess, read_image
from pipeline.dataset.boxes import BoxDataset
from pipeline.geometry import Tile, mosaic_tiles, random_view

IN_VOC = {"person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "boat", "bird", "cat", "dog", "horse",
          "sheep", "cow", "bottle", "chair", "couch", "potted plant", "dining table", "tv"}  # fmt: skip
PADDING, IGNORED, LEAST_VISIBLE = -1, -2, 0.3


def load(root: str, train: bool, cfg: Any, split: str) -> Any:
    labelled = BoxDataset(root, False, cfg, split)
    return Photos(labelled, cfg) if train else labelled


class Photos:
    """A sample's meta says which classes its photos were labelled for."""

    def __init__(self, labelled: BoxDataset, cfg: Any) -> None:
        self.labelled, self.classes, self.settings = labelled, labelled.classes, cfg.PIPELINE.AUGMENT
        self.preprocess, self.photo_side = Preprocess.from_config(cfg), cfg.MODEL.PHOTO_SIDE
        self.from_voc = np.array([Path(labelled.truth(n).file).name.startswith("voc_") for n in range(len(labelled))])
        self.alike = {kind: np.flatnonzero(self.from_voc == kind) for kind in (False, True)}
        self.known = {False: torch.ones(len(self.classes), dtype=torch.bool)}
        self.known[True] = torch.tensor([name in IN_VOC for name in self.classes])
        self.held: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        self.progress = 0.0
        cv2.setNumThreads(0)

    def __len__(self) -> int:
        return len(self.labelled)

    def set_progress(self, progress: float) -> None:
        self.progress = progress

    def photo(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pixels, class numbers and boxes. Each is read once."""
        if index not in self.held:
            image, truth = read_image(self.labelled.source(index)), self.labelled.truth(index)
            scale = self.photo_side / max(truth.size)
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            labels = np.array([self.classes.index(name) for name in truth.labels], int)
            self.held[index] = image, labels, truth.boxes * scale
        return self.held[index]

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        (height, width), settings, kind = self.preprocess.size, self.settings, bool(self.from_voc[index])
        joined = self.progress < 1 - settings.CALM_FINISH and np.random.random() < settings.MOSAIC
        canvas, targets = np.empty((height, width, 3), np.uint8), []
        for number, tile in enumerate(mosaic_tiles((height, width)) if joined else [Tile(0, 0, width, height)]):
            # A mosaic's photos are all labelled for the same classes.
            image, labels, boxes = self.photo(int(np.random.choice(self.alike[kind])) if number else index)
            warp = random_view(image.shape, tile.size, settings)
            canvas[tile.pixels] = warp.image(image, self.preprocess.pad)
            boxes, visible = warp.boxes(boxes)
            rows = np.column_stack([np.where(visible >= LEAST_VISIBLE, labels, IGNORED), tile.points(boxes)])
            targets.append(rows[(boxes[:, 2:] - boxes[:, :2] >= 2).all(1)])
        image = self.preprocess.normalize(recolour(canvas, settings.COLOR))
        return image, torch.from_numpy(np.concatenate(targets)).float(), self.known[kind]

    @staticmethod
    def collate_fn(samples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        images, targets, known = zip(*samples, strict=True)
        batch = torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
        return batch, pad_sequence(list(targets), True, PADDING), torch.stack(known)


def recolour(image: np.ndarray, strength: float) -> np.ndarray:
    brightness, contrast, saturation = 1 + np.random.uniform(-strength, strength, 3)
    tint = np.diag(1 + np.random.uniform(-strength, strength, 3) / 5)
    matrix = brightness * contrast * tint @ (saturation * np.eye(3) + (1 - saturation) / 3)
    return cv2.transform(image, np.hstack([matrix, np.full((3, 1), 128 * brightness * (1 - contrast))]))
