"""Photos with any number of tags: from a CSV file, a labelling tool's tags, the classes of shapes, or class folders."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pipeline import Truth
from pipeline.data.folder.stores import Store
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.shapes import AREAS, BACKGROUND_LABEL, IGNORED_LABEL, TAG
from pipeline.data.formats.tag_lists import read_tag_list, tag_lists
from pipeline.data.layout import label_formats, read_for
from pipeline.data.samples.images import ImageDataset, stack
from pipeline.data.samples.targets import Unused
from pipeline.geometry import Tile, random_view

from .image_folder import ImageFolderDataset

__all__ = ["TagDataset"]

NOT_TAGS = (IGNORED_LABEL, BACKGROUND_LABEL, "DontCare")


class TagDataset(ImageDataset):
    """A target is 0 or 1 for each tag."""

    RESIZE, INPUT_SIZE, STRATIFIED = "stretch", (224, 224), False
    task = "tags"
    augment_keys = (*ImageDataset.augment_keys, "SCALE")

    def read(self, tree: Tree) -> Iterable[Entry]:
        if self.root.suffix.lower() == ".csv" and self.root.is_file():
            tree.move_to(self.root.parent)
            self.store = Store(tree.root)
            return read_tag_list(tree, self.root.name)
        if self.root.is_dir() and label_formats(tree):
            return _as_tags(read_for(tree, "tags"), tree)
        if self.root.is_dir() and (lists := tag_lists(tree)):
            return (entry for file in lists for entry in read_tag_list(tree, file))
        classes = ImageFolderDataset.__new__(ImageFolderDataset)
        classes.root, classes.store = self.root, self.store
        entries = classes.read(tree)
        self.store = classes.store
        return entries

    def truth(self, index: int) -> Truth:
        truth = super().truth(index)
        return Truth(truth.file, list(dict.fromkeys(truth.labels)), size=truth.size)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        import torch

        preprocess, settings, image = self.preprocess, self.cfg.PIPELINE.AUGMENT, self.scaled_image(index)
        numbers = self.class_numbers[self.index.labels[self.index.rows(self.images[index])]]
        targets = torch.from_numpy(np.isin(np.arange(len(self.classes)), numbers)).float()
        if not self.train:
            return preprocess.normalize(preprocess.place(image)), targets, self.truth(index)
        canvas, (height, width) = self.canvas(), preprocess.size
        canvas.paint(Tile(0, 0, width, height), image, random_view(image.shape, preprocess.size, settings))
        return canvas.finish(settings), targets

    def on_device(self, device: Any, room: float) -> tuple[Any, Any]:
        return self.finished_on(device, room)

    def shown(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        image, targets, *_ = self[index]
        return self.preprocess.denormalize(image), {"labels": [self.classes[n] for n in np.flatnonzero(targets)]}

    @staticmethod
    def collate_fn(samples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        import torch

        images, targets, *truths = zip(*samples, strict=True)
        return stack(images), torch.stack(targets), *map(list, truths)


def _as_tags(entries: Iterable[Entry], tree: Tree) -> Iterator[Entry]:
    """A photo's own tags, and the class of each shape on it."""
    unused = Unused()
    for entry in entries:
        unused.keep_only(entry, {TAG, *AREAS})
        entry.labels = [label for label in dict.fromkeys(entry.labels) if label not in NOT_TAGS]
        entry.shapes, entry.details = [], {}
        yield entry
    tree.legend.classes = [name for name in tree.legend.classes if name not in NOT_TAGS]
    unused.report(tree)
