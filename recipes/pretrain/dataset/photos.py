"""Mosaics of the packed photos, with the teacher's features moved as the pixels are."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from pipeline import Preprocess, read_image
from pipeline.dataset.yolo import YoloDataset
from pipeline.geometry import Tile, Warp, mosaic_tiles, random_view

IN_VOC = {"person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "boat", "bird", "cat", "dog", "horse",
          "sheep", "cow", "bottle", "chair", "couch", "potted plant", "dining table", "tv"}  # fmt: skip
PADDING, IGNORED, LEAST_VISIBLE = -1, -2, 0.3
STRIDE = 16  # of the features that imitate the teacher's


def load(root: str, train: bool, cfg: Any, split: str) -> Any:
    labelled = YoloDataset(root, False, cfg, split)
    return Photos(labelled, Path(root, ".teacher"), cfg) if train else labelled


class Photos:
    """A sample's meta says which classes its photos were labelled for, and what the teacher saw in each cell."""

    def __init__(self, labelled: YoloDataset, teacher: Path, cfg: Any) -> None:
        self.labelled, self.classes, self.settings = labelled, labelled.classes, cfg.PIPELINE.AUGMENT
        self.teacher = teacher if cfg.MODEL.IMITATION else None
        self.preprocess, self.photo_side = Preprocess.from_config(cfg), cfg.MODEL.PHOTO_SIDE
        self.from_voc = np.array([Path(labelled.truth(n).file).name.startswith("voc_") for n in range(len(labelled))])
        self.alike = {kind: np.flatnonzero(self.from_voc == kind) for kind in (False, True)}
        self.known = {False: torch.ones(len(self.classes), dtype=torch.bool)}
        self.known[True] = torch.tensor([name in IN_VOC for name in self.classes])
        self.held: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray, Any]] = {}
        self.progress = 0.0
        cv2.setNumThreads(0)

    def __len__(self) -> int:
        return len(self.labelled)

    def set_progress(self, progress: float) -> None:
        self.progress = progress

    def photo(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
        """Pixels, class numbers, boxes and the teacher's map. Each is read once."""
        if index not in self.held:
            image, truth = read_image(self.labelled.source(index)), self.labelled.truth(index)
            scale = self.photo_side / max(truth.size)
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            labels = np.array([self.classes.index(name) for name in truth.labels], int)
            features = np.load(self.teacher / f"{Path(truth.file).stem}.npy") if self.teacher else None
            self.held[index] = image, labels, truth.boxes * scale, features
        return self.held[index]

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]:
        (height, width), settings, kind = self.preprocess.size, self.settings, bool(self.from_voc[index])
        joined = self.progress < 1 - settings.CALM_FINISH and np.random.random() < settings.MOSAIC
        canvas, targets, taught = np.empty((height, width, 3), np.uint8), [], 0
        for number, tile in enumerate(mosaic_tiles((height, width)) if joined else [Tile(0, 0, width, height)]):
            # A mosaic's photos are all labelled for the same classes.
            image, labels, boxes, features = self.photo(int(np.random.choice(self.alike[kind])) if number else index)
            warp = random_view(image.shape, tile.size, settings)
            canvas[tile.pixels] = warp.image(image, self.preprocess.pad)
            boxes, visible = warp.boxes(boxes)
            rows = np.column_stack([np.where(visible >= LEAST_VISIBLE, labels, IGNORED), tile.points(boxes)])
            targets.append(rows[(boxes[:, 2:] - boxes[:, :2] >= 2).all(1)])
            if features is not None:
                taught = taught + self.moved(features, image.shape, warp, tile)
        meta = {"known": self.known[kind]} | ({"taught": torch.from_numpy(taught)} if self.teacher else {})
        image = self.preprocess.normalize(recolour(canvas, settings.COLOR))
        return image, torch.from_numpy(np.concatenate(targets)).float(), meta

    def moved(self, features: np.ndarray, source: Sequence[int], warp: Warp, tile: Tile) -> np.ndarray:
        """The teacher's features at the centre of each cell of the canvas; zero outside the tile and the photo."""
        mixes = []
        for axis, start, end in ((1, tile.y1, tile.y2), (0, tile.x1, tile.x2)):
            centres = np.arange(STRIDE / 2, self.preprocess.size[1 - axis], STRIDE)
            share = (centres - start - warp.shift[axis]) / warp.scale[axis] / source[1 - axis]
            seen = (centres >= start) & (centres < end) & (share >= 0) & (share <= 1)
            patches = np.arange(features.shape[1 - axis])
            place = (share * len(patches) - 0.5).clip(0, len(patches) - 1)
            mixes.append(((1 - np.abs(place[:, None] - patches)).clip(0) * seen[:, None]).astype(np.float32))
        rows = mixes[0] @ torch.from_numpy(features).float().numpy().reshape(len(features), -1)
        return mixes[1] @ rows.reshape(len(rows), *features.shape[1:])

    @staticmethod
    def collate_fn(samples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        images, targets, meta = zip(*samples, strict=True)
        batch = torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
        return batch, pad_sequence(list(targets), True, PADDING), torch.utils.data.default_collate(meta)


def recolour(image: np.ndarray, strength: float) -> np.ndarray:
    brightness, contrast, saturation = 1 + np.random.uniform(-strength, strength, 3)
    tint = np.diag(1 + np.random.uniform(-strength, strength, 3) / 5)
    matrix = brightness * contrast * tint @ (saturation * np.eye(3) + (1 - saturation) / 3)
    return cv2.transform(image, np.hstack([matrix, np.full((3, 1), 128 * brightness * (1 - contrast))]))
