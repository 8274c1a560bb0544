"""Photos of good parts: a plain folder, or MVTec's layout. Faulty parts and their masks serve only for testing."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np

from pipeline import Truth, UsageError
from pipeline.data.folder.good_parts import FAULTY, GOOD, in_folder_named
from pipeline.data.folder.names import folder_of, stem
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.samples.images import ImageDataset, stack
from pipeline.imaging.images import image_size

__all__ = ["PartDataset"]

CLASSES = ("good", "defect")
FEWEST = 4  # good photos to train on


class PartDataset(ImageDataset):
    """A target is 0 for a good part and 1 for a faulty one. Nothing is augmented, since any change may be a defect."""

    RESIZE, INPUT_SIZE, STRATIFIED = "stretch", (256, 256), False
    task = "classes"
    augment_keys = ()

    def read(self, tree: Tree) -> Iterable[Entry]:
        self.require_folder()
        tree.legend.declare(CLASSES)
        photos = tree.photos()
        _require_one_kind_of_part(tree, photos)
        names_good = any(in_folder_named(file, GOOD) for file in photos)
        entries = [_entry(tree, file, names_good) for file in photos]
        _add_masks(tree, entries, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS)
        good = [entry for entry in entries if entry.labels[0] == CLASSES[0]]
        if all(entry.splits == ("train",) for entry in good):
            good.sort(key=lambda entry: hashlib.sha256(ascii((self.cfg.PIPELINE.SEED, entry.image)).encode()).digest())
            for entry in good[: max(round(self.cfg.PIPELINE.DATA.VAL_FRACTION * len(good)), 1)]:
                entry.splits = ("test",)
        return entries

    def select(self, split: str, train: bool) -> None:
        if train and len(self.index.splits.get("train", ())) < FEWEST:
            raise UsageError(f"{self.root} needs {FEWEST} photos of good parts to train on, and one more to test on")
        super().select(split, train)

    def needs_labels(self, name: str) -> bool:
        return name == CLASSES[0]

    def _check_classes(self, tree: Tree, found: list[str], counts: dict[str, dict[str, int]]) -> None:
        """Training is meant to lack defects."""

    def truth(self, index: int) -> Truth:
        """Its details have the `kind` of defect, which is its folder's name. A mask is 1 on the defect."""
        truth, file = super().truth(index), self.index.masks[self.images[index]]
        truth.details = {"kind": np.array([folder_of(truth.file).rpartition("/")[2]])}
        if file:
            levels = self.store.read(file).max(2)
            is_defect = (levels > levels.max() // 2 if levels.max() > 127 else levels > 0).astype(np.uint8)
            truth.mask = cv2.resize(is_defect, truth.size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return truth

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        truth, preprocess = self.truth(index), self.preprocess
        return preprocess.normalize(preprocess.place(self.scaled_image(index))), CLASSES.index(truth.labels[0]), truth

    def shown(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        image, _, truth = self[index]
        return self.preprocess.denormalize(image), {"labels": truth.labels}

    @staticmethod
    def collate_fn(samples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        import torch

        images, labels, truths = zip(*samples, strict=True)
        return stack(images), torch.tensor(labels), list(truths)


def _require_one_kind_of_part(tree: Tree, photos: list[str]) -> None:
    parts = sorted({file.partition("/train/")[0] for file in photos if "/train/" in file})
    if len(parts) > 1:
        raise UsageError(f"{tree.root} holds several kinds of part; give --data one of {', '.join(parts[:20])}")
    if not photos:
        raise UsageError(f"{tree.root} holds no photos")


def _entry(tree: Tree, file: str, names_good: bool) -> Entry:
    """Where some folder is named for good parts, the others hold defects, but for photos right in train/."""
    splits = tree.split_of(file) or ("train",)
    is_loose = not folder_of(file) or tree.split_of(f"{folder_of(file).rpartition('/')[2]}/") == ("train",)
    is_other = in_folder_named(file, FAULTY) or (names_good and not is_loose)
    is_faulty = is_other and not in_folder_named(file, GOOD)
    return Entry(file, file, ("test",) if is_faulty and splits == ("train",) else splits, [CLASSES[is_faulty]])


def _add_masks(tree: Tree, entries: list[Entry], max_megapixels: float) -> None:
    """By the photo's stem and, where several have that, by the name of its folder."""
    faulty: dict[str, list[Entry]] = {}
    for entry in (entry for entry in entries if entry.labels[0] == CLASSES[1]):
        faulty.setdefault(stem(entry.image), []).append(entry)
    for mask, name in tree.masks.items():
        owners = [] if in_folder_named(mask, GOOD) else faulty.get(name, [])
        if len(owners) > 1:
            owners = [entry for entry in owners if entry.image.split("/")[-2] in mask.split("/")]
        try:
            for entry in owners[:1]:
                entry.size, entry.mask = image_size(tree.path(mask), max_megapixels), mask
        except ValueError as error:
            tree.report(mask, None, str(error))
