"""Classification: samples of a cropped image and its class id, and reading a class for each image."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from typing_extensions import Self

from pipeline.data.dead_ends import describe_file, describe_unknown_layout
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.looks import has_mask_colours
from pipeline.data.folder.names import PHOTO_FOLDER, is_image
from pipeline.data.folder.stores import ImageStore, TFRecordStore
from pipeline.data.formats.class_folders import are_doubtful_classes, find_class_folders, open_archive
from pipeline.data.formats.class_lists import find_lists, read_list
from pipeline.data.formats.reviewed import with_reviews
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.formats.tfrecord import SHARD_NAME, read_shards
from pipeline.data.layout import (
    CLASS_LABELS,
    find_label_candidates,
    may_label_images,
    read_task_labels,
    refuse_another_layout,
    refuse_task,
)
from pipeline.data.samples.augment import Canvas, mixup_or_cutmix
from pipeline.data.samples.image_dataset import Batch, FinishBatch, ImageDataset, Sample
from pipeline.data.samples.targets import to_classes, to_tags
from pipeline.errors import UsageError
from pipeline.geometry import random_crop
from pipeline.types import Truth

if TYPE_CHECKING:
    import torch


class ClassificationDataset(ImageDataset):
    RESIZE = "crop"
    INPUT_SIZE = (224, 224)
    IS_SINGLE_LABEL = True
    task = "classes"
    augment_keys = (*ImageDataset.augment_keys, "MIN_AREA", "MIXUP", "CUTMIX")

    def select_split(self, split: str, train: bool) -> None:
        super().select_split(split, train)
        if classes := self.cfg.PIPELINE.DATA.CLASSES:
            is_kept = np.isin(self.index.class_names, classes)[self.index.labels[self.image_indices]]
            self.image_indices = self.image_indices[is_kept]

    @property
    def targets(self) -> np.ndarray:
        return self.class_ids[self.index.labels[self.image_indices]]

    @property
    def mixes_batches(self) -> bool:
        return bool(self.augment_settings.MIXUP or self.augment_settings.CUTMIX)

    def eval_sample(self, index: int) -> tuple[np.ndarray, int, Truth]:
        return self.load_resized(index), self.class_ids_in(index).item(), self.truth(index)

    def train_sample(self, index: int, canvas: Canvas) -> int:
        is_cropped = self.preprocess.resize == "crop"
        image = self.load_for_canvas(index) if is_cropped else self.preprocess.place(self.load_resized(index))
        canvas.paste(self.whole_input, image, random_crop(image.shape, self.preprocess.size, self.augment_settings))
        return self.class_ids_in(index).item()

    def target_to_answer(self, target: np.ndarray) -> dict[str, object]:
        return {"labels": [self.classes[int(target)]]}

    def collate_fn(self, samples: Sequence[Sample]) -> Batch:
        """Return a batch. After mixup or cutmix, its targets are each class's share instead of an id."""
        from torch.nn.functional import one_hot

        images, targets, *truths = super().collate_fn(samples)
        if self.train and self.mixes_batches and not self.is_calm_finish:
            kept_share = mixup_or_cutmix(images, self.augment_settings)
            targets = one_hot(targets, len(self.classes)).float()
            targets = kept_share * targets + (1 - kept_share) * targets.roll(1, 0)
        return images, targets, *truths

    def upload_obstacle(self) -> str:
        if self.mixes_batches:
            return "batches are mixed"
        return super().upload_obstacle() if self.preprocess.resize == "crop" else "DATA.RESIZE is not crop"

    def on_device(self, device: torch.device, room: float) -> tuple[Self, FinishBatch]:
        dataset, finish_batch = super().on_device(device, room)
        dataset.normalises = self.mixes_batches  # 8-bit pixels can't be mixed
        return dataset, finish_batch


def read_class_labels(tree: FileTree, task: str = "classes") -> tuple[ImageStore, Iterable[ImageEntry]]:
    """Return the store that holds the images of a folder or a file, and an entry with the class or tags of each."""
    root = tree.root
    if root.name.lower().endswith(".zip") and root.is_file():
        if (archive := open_archive(tree)) is None:
            raise UsageError(describe_file(root))
        return archive, _check_class_folders(tree, *find_class_folders(tree))
    is_file = root.is_file()
    if is_file and not may_label_images(root):
        raise UsageError(describe_file(root))
    if is_file:
        tree.narrow_to(root.parent)
    if shards := list(filter(SHARD_NAME.search, [root.name] if is_file else tree.files)):
        records = TFRecordStore(tree.root)
        return records, read_shards(tree, shards, records)
    if is_file:
        return ImageStore(tree.root), _read_lists(tree, [root.name], task)
    convert = to_classes if task == "classes" else to_tags
    return ImageStore(root), with_reviews(tree, _read_folder(tree, task), lambda added: convert(added, tree))


def _read_folder(tree: FileTree, task: str) -> Iterable[ImageEntry]:
    """Read a labelling tool's tags, lists or class folders, whichever the folder has the best evidence for."""
    entries, loose_images = find_class_folders(tree)
    # A folder of masks is no class, but photos of face masks may lie in one of that name.
    are_masks_real = any(has_mask_colours(tree.path(mask)) for mask in islice(tree.masks, 1))
    classes = {entry.labels[0] for entry in entries if not (are_masks_real and entry.image in tree.masks)}
    are_folders_doubtful = are_doubtful_classes(classes)
    tasks = {candidate.task for candidate in find_label_candidates(tree)}
    if "classes" in tasks:
        return to_classes(read_task_labels(tree, "classes"), tree)
    findings = find_lists(tree)
    lists = [file for file, finding in findings.items() if not finding.objection]
    tables = [file for file in lists if file.lower().endswith(".csv")]
    if are_folders_doubtful and tasks and not (task == "tags" and tables):
        refuse_task(tree, task)
    if not (entries or loose_images):
        refuse_another_layout(tree, CLASS_LABELS)
    split_lists = [file for file in lists if file.endswith(".txt") and tree.split_from_name(file.rpartition("/")[2])]
    if task == "tags" and tables:  # a folder can give a photo only one tag
        used = tables
    elif split_lists or are_folders_doubtful or all(map(PHOTO_FOLDER.fullmatch, classes)):
        used = split_lists or tables or lists or list(findings)
        if not used and len(classes) < 2:  # the reader says what such a table lacks
            used = tree.files_ending(".csv")[:1]
    else:
        used = []
    if not used:
        tree.warn_files(
            list(findings), "lists are not used, since there are class folders; to use one, give it as the data"
        )
        return _check_class_folders(tree, entries, loose_images)
    for file, finding in findings.items():
        if finding.objection and file not in used:
            tree.warn(file, f"this is not used, since it {finding.objection}")
    return _read_lists(tree, used, task)


def _check_class_folders(tree: FileTree, entries: list[ImageEntry], loose_images: list[str]) -> list[ImageEntry]:
    if tree.root.is_dir() and not entries and not tree.faults:
        raise UsageError(describe_unknown_layout(tree, ""))
    if not (entries or loose_images):
        raise UsageError(f"{tree.root} holds no images")
    if len({entry.labels[0] for entry in entries}) < 2:
        raise UsageError(f"{tree.root} needs a folder of images for each of at least two classes")
    tree.warn_files(loose_images, "images are in no class folder and are not used")
    depths = {entry.label_file.count("/") for entry in entries}
    filled = {"/".join(image.split("/")[: depth + 1]) for image in filter(is_image, tree.files) for depth in depths}
    for folder in tree.folders:
        if folder.count("/") in depths and folder not in filled and folder != ".":
            tree.warn(folder, "this class folder is empty")
    return entries


def _read_lists(tree: FileTree, files: list[str], task: str) -> Iterator[ImageEntry]:
    for file in files:
        yield from read_list(tree, file, is_single_label=task == "classes")
