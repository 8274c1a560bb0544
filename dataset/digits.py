"""The demo's data: scenes composed from scikit-learn's handwritten digits. No digit is in two splits."""

from collections.abc import Iterable

import cv2
import numpy as np
from easydict import EasyDict

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.stores import ArrayStore
from pipeline.data.formats.shapes import BOX, ImageEntry, Shape
from pipeline.data.samples.detection import DetectionDataset
from pipeline.data.samples.targets import to_boxes

# Where each split's share of the 1,797 digits starts and ends, and its number of scenes.
SPLITS = {"train": (0, 0.7, 800), "val": (0.7, 0.85, 60), "test": (0.85, 1, 100)}
CELL = 48  # pixels; a scene has two rows of cells, each with a digit or none


class DigitScenes(DetectionDataset):
    INPUT_SIZE = (2 * CELL, 160)

    def scan(self, root: str, cfg: EasyDict, depth: str) -> None:
        super().scan(__file__, cfg, depth)  # there is no folder to read

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        from sklearn.datasets import load_digits

        digits, rng = load_digits(), np.random.default_rng(0)
        order = rng.permutation(len(digits.target))
        entries, scenes = [], {}
        for split, (start, end, count) in SPLITS.items():
            rows = order[round(start * len(order)) : round(end * len(order))]
            images, labels = digits.images[rows], digits.target[rows]
            entries += [ImageEntry(f"{split}/{number}", "", [split]) for number in range(count)]
            scenes[split] = np.stack([self._compose(entry, images, labels, rng) for entry in entries[-count:]])
        self.store = ArrayStore(self.root, scenes)
        return to_boxes(entries, tree)

    def _compose(
        self, entry: ImageEntry, images: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a scene of some of those digits, and add their boxes to the entry."""
        height, width = self.INPUT_SIZE
        paper = rng.uniform(150, 255, (3, 4, 3)).astype(np.float32)
        scene = cv2.resize(paper, (width, height), interpolation=cv2.INTER_CUBIC)
        columns = width // CELL
        for cell in rng.permutation(2 * columns)[: rng.integers(2, 2 * columns + 1)]:
            digit, side = rng.choice(len(images)), int(rng.integers(22, CELL - 2))
            ink = cv2.resize(images[digit] / 16, (side, side), interpolation=cv2.INTER_CUBIC).clip(0, 1)
            top = cell // columns * CELL + rng.integers(CELL - side + 1)
            left = cell % columns * (width // columns) + rng.integers(width // columns - side + 1)
            patch = scene[top : top + side, left : left + side]
            patch += ink[..., None] * (rng.uniform(0, 110, 3) - patch)
            x, y, w, h = cv2.boundingRect((ink > 0.25).astype(np.uint8))
            entry.shapes.append(Shape(BOX, str(labels[digit]), (left + x, top + y, left + x + w, top + y + h)))
        return scene.clip(0, 255).astype(np.uint8)
