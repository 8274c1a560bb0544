"""Detection samples: a letterboxed image, and rows of label, x1, y1, x2, y2 in its pixels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from pipeline import UsageError
from pipeline.geometry import random_view

from . import _augment as augment
from ._images import ImageDataset, stack
from ._index import Entry
from ._tree import Tree, is_image

PADDING = -1  # the label of the rows that fill a batch's targets to one length
IGNORED = -2  # of a region that is neither object nor background
LEAST_VISIBLE = 0.3  # a box cut to less of itself is no longer an object to learn
LEAST_SIDE = 4  # in pixels of the input; the finest stride is 8


class DetectionDataset(ImageDataset):
    FORMAT: ClassVar[str] = ""
    RESIZE, INPUT_SIZE, STRATIFIED = "letterbox", (320, 320), False

    def parse(self, tree: Tree) -> Iterable[Entry]:
        raise NotImplementedError

    def read(self, tree: Tree) -> Iterable[Entry]:
        if not self.root.is_dir():
            raise UsageError(f"{self.root} is a file; give the dataset's folder, and unpack an archive first")
        if self.FORMAT not in tree.label_formats():
            if other := next(tree.label_formats(), None):
                raise UsageError(
                    f"{self.root} holds {other.upper()} labels, not {self.FORMAT.upper()}; use --cfg {other}.yml"
                )
            folders = {file.rpartition("/")[0].rpartition("/")[2] for file in tree.files if is_image(file)}
            if len(folders) > 1 and not tree.ending(".txt", ".xml", ".json"):
                raise UsageError(f"{self.root} has no label files; for folders of classes, use --cfg imagefolder.yml")
        return self.parse(tree)

    def with_images(self, tree: Tree, labels: Sequence[str], parse: Callable[[Entry], None]) -> Iterator[Entry]:
        """For formats with a label file for each image: pair them by stem, and have `parse` fill each entry."""
        if not labels:
            raise UsageError(f"{self.root} holds no {self.FORMAT.upper()} label files")
        orphans, used = [], set()
        for label in labels:
            image = tree.image_for(label)
            if image is None and self.depth != "labels":
                orphans.append(label)
                continue
            used.add(image)
            entry = Entry(image or label, label, self.splits_of(tree, label), absent=image is None)
            parse(entry)
            yield entry
        if len(orphans) == len(labels):
            raise UsageError(f"{self.root} has {len(labels)} label files, such as {labels[0]}, but no image for any")
        tree.count(orphans, "label files have no image and are not used")
        folders = {image.rpartition("/")[0] for image in used if image}
        bare = [f for f in tree.files if is_image(f) and f not in used and f.rpartition("/")[0] in folders]
        tree.count(bare, "images have no label file and are not used")

    def splits_of(self, tree: Tree, label: str) -> Sequence[str]:
        return tree.listed_splits(label)

    def _check_deeply(self, tree: Tree, splits: dict[str, np.ndarray]) -> None:
        super()._check_deeply(tree, splits)
        index = self.index
        scales = (np.array(self.preprocess.size) / index.sizes).min(1)[index.owners]
        objects = ~np.isin(index.labels, [n for n, name in enumerate(index.names) if name in self.NOT_CLASSES])
        small = objects & ((index.boxes[:, 2:] - index.boxes[:, :2]).min(1) * scales < LEAST_SIDE)
        what = f"boxes are too small to learn: under {LEAST_SIDE} pixels at INPUT_SIZE {list(self.preprocess.size)}"
        tree.count([index.files[image] for image in index.owners[small]], what)

    @property
    def targets(self) -> np.ndarray:
        """Each image's rarest class, or -1, for k-fold to stratify by."""
        counts = np.bincount(self.index.labels)
        labels = (self.index.labels[self.index.rows(image)] for image in self.images.tolist())
        return np.array([own[counts[own].argmin()] if len(own) else -1 for own in labels])

    def scene(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The resized image, and its targets."""
        image, truth = self.scaled_image(index), self.truth(index)
        labels = self.class_numbers[self.index.labels[self.index.rows(self.images[index])]]
        regions = np.array([name in self.NOT_CLASSES for name in truth.labels], bool) | (truth.ignored & (labels >= 0))
        boxes = truth.boxes * np.tile([image.shape[1] / truth.size[1], image.shape[0] / truth.size[0]], 2)
        return image, np.column_stack([np.where(regions, IGNORED, labels), boxes])[regions | (labels >= 0)]

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        import torch

        preprocess, settings = self.preprocess, self.cfg.PIPELINE.AUGMENT
        if not self.train:
            image, targets = self.scene(index)
            targets[:, 1:] += np.tile(np.subtract(preprocess.size, image.shape[:2])[::-1] // 2, 2)
            return preprocess.normalize(preprocess.place(image)), torch.from_numpy(targets).float(), self.truth(index)
        canvas, found = np.empty((*preprocess.size, 3), np.uint8), []
        for tile, other in self.tiles(index):
            image, targets = self.scene(other)
            warp = random_view(image.shape, tile.size, settings)
            canvas[tile.pixels] = warp.image(image, preprocess.pad)
            boxes, visible = warp.boxes(targets[:, 1:])
            moved = np.column_stack([np.where(visible >= LEAST_VISIBLE, targets[:, 0], IGNORED), tile.points(boxes)])
            found.append(moved[(boxes[:, 2:] - boxes[:, :2] >= 1).all(1)])
        return preprocess.normalize(augment.distort(canvas, settings)), torch.from_numpy(np.concatenate(found)).float()

    def shown(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        image, targets, *_ = self[index]
        objects = targets[targets[:, 0] >= 0].numpy()
        labels = [self.classes[int(label)] for label in objects[:, 0]]
        return self.preprocess.denormalize(image), {"labels": labels, "boxes": objects[:, 1:]}

    @staticmethod
    def collate_fn(samples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        from torch.nn.utils.rnn import pad_sequence

        images, targets, *truths = zip(*samples, strict=True)
        padded = pad_sequence(list(targets), batch_first=True, padding_value=PADDING)
        return stack(images), padded, *map(list, truths)
