"""Drawn discs, so that the project runs at once. For your own files, use pipeline.read_image under `root`."""

from typing import Any

import cv2
import numpy as np
import torch

from pipeline import Preprocess

SPLITS = {"train": range(1000), "val": range(1000, 1100), "test": range(1100, 1200)}


class Discs:
    def __init__(self, root: str, train: bool, cfg: Any, split: str) -> None:
        self.seeds, self.preprocess = SPLITS[split], Preprocess.from_config(cfg)

    def __len__(self) -> int:
        return len(self.seeds)

    def photo(self, index: int) -> tuple[np.ndarray, int, int, int]:
        random = np.random.default_rng(self.seeds[index])
        image = random.integers(0, 80, (96, 128, 3), np.uint8)
        x, y, filled = int(random.integers(16, 112)), int(random.integers(16, 80)), int(random.integers(2))
        cv2.circle(image, (x, y), 14, random.integers(150, 256, 3).tolist(), -1 if filled else 3)
        return image, x, y, filled

    def source(self, index: int) -> np.ndarray:
        """The original, as RGB pixels or a file's path. The proof checks that the bundle makes our input from it."""
        return self.photo(index)[0]

    def __getitem__(self, index: int) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        image, x, y, filled = self.photo(index)
        # The centre follows the image through resizing, and is learnt as a share of the input's width and height.
        centre = self.preprocess.to_input(np.array([x, y]), image.shape[:2]) / self.preprocess.size[::-1]
        targets = {"centre": torch.tensor(centre).float(), "filled": torch.tensor([float(filled)])}
        return self.preprocess(image), targets
