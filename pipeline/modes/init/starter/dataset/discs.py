"""Drawn discs, so that the project runs at once.

For your own labelled folder, `read_dataset(root, split, cfg=cfg)` gives each photo with its shapes, in any format.
"""

import cv2
import numpy as np
import torch
from easydict import EasyDict

from edgepipe import Preprocess

SPLITS = {"train": range(1000), "val": range(1000, 1100), "test": range(1100, 1200)}


class Discs:
    def __init__(self, root: str, train: bool, cfg: EasyDict, split: str) -> None:
        self.seeds = SPLITS[split]
        self.preprocess = Preprocess.from_config(cfg)

    def __len__(self) -> int:
        return len(self.seeds)

    def draw_disc(self, index: int) -> tuple[np.ndarray, int, int, int]:
        """Return an image, its disc's x and y, and whether the disc is filled."""
        random = np.random.default_rng(self.seeds[index])
        image = random.integers(0, 80, (96, 128, 3), np.uint8)
        x, y, filled = int(random.integers(16, 112)), int(random.integers(16, 80)), int(random.integers(2))
        cv2.circle(image, (x, y), 14, random.integers(150, 256, 3).tolist(), -1 if filled else 3)
        return image, x, y, filled

    def source(self, index: int) -> np.ndarray:
        """Return the original, as RGB pixels or a file's path. The proof has the bundle make our input from it."""
        return self.draw_disc(index)[0]

    def __getitem__(self, index: int) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        image, x, y, filled = self.draw_disc(index)
        # The centre follows the image through resizing, and is learnt as a share of the input's width and height.
        centre = self.preprocess.to_input(np.array([x, y]), image.shape[:2]) / self.preprocess.size[::-1]
        targets = {"centre": torch.tensor(centre).float(), "filled": torch.tensor([float(filled)])}
        return self.preprocess(image), targets
