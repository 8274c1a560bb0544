"""Photos of good parts: a plain folder, or MVTec's layout. Faulty parts and their masks serve only for testing."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np

from pipeline import Truth, UsageError
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.named_splits import tidy_splits
from pipeline.data.folder.names import DEFECT_FOLDER, GOOD_FOLDER, folder_of, is_in_folder, stem
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.samples.image_dataset import ImageDataset, Sample
from pipeline.imaging.images import read_image_size

CLASSES = GOOD_CLASS, DEFECT_CLASS = "good", "defect"
MIN_TRAIN_PHOTOS = 4


class PartDataset(ImageDataset):
    """A target is 0 for a good part and 1 for a faulty one. Nothing is augmented, since any change may be a defect."""

    RESIZE = "stretch"
    INPUT_SIZE = (256, 256)
    TRAINS_ON_ALL_CLASSES = False
    task = "classes"  # a sample is drawn with its label, since it has no heat map
    augment_keys = ()

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        self.require_folder()
        tree.metadata.add_classes(CLASSES)
        photos = tree.photos()
        _require_one_category(tree, photos)
        has_good_folder = any(is_in_folder(file, GOOD_FOLDER) for file in photos)
        entries = [_make_entry(tree, file, has_good_folder) for file in photos]
        _attach_masks(tree, entries, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS)
        return entries

    def make_split(self, tree: FileTree) -> dict[str, list[str]] | None:
        """Hold out some good photos for the test, if the data has them all in training."""
        index = self.index
        train = index.splits.get("train", np.zeros(0, int))
        if len(train) < 2 or len(train) < index.count_labels(np.arange(len(index.files))).get(GOOD_CLASS, 0):
            tidy_splits(index, tree, self.cfg)
            return None
        keys = [
            hashlib.sha256(ascii((self.cfg.PIPELINE.SEED, file)).encode()).hexdigest()
            for file in index.files.take(train)
        ]
        one_stratum = np.zeros(len(train), int)
        made_split = self.splitter.hold_out(
            "train", "test", np.argsort(np.argsort(keys)), one_stratum, np.ones(len(train), bool)
        )
        tidy_splits(index, tree, self.cfg)
        return made_split

    def select_split(self, split: str, train: bool) -> None:
        if train and len(self.index.splits.get("train", ())) < MIN_TRAIN_PHOTOS:
            message = f"needs {MIN_TRAIN_PHOTOS} photos of good parts to train on, and one more to test on"
            raise UsageError(f"{self.root} {message}")
        super().select_split(split, train)

    def needs_labels(self, name: str) -> bool:
        return name == GOOD_CLASS

    def truth(self, index: int) -> Truth:
        """Return the label, the `kind` of defect (its folder's name) and any mask, which is 1 on the defect."""
        truth = super().truth(index)
        truth.details = {"kind": np.array([folder_of(truth.file).rpartition("/")[2]])}
        if mask_file := self.index.masks[self.image_indices[index]]:
            levels = self.store.read(mask_file).max(2)
            threshold = levels.max() // 2 if levels.max() > 127 else 0
            is_defect = (levels > threshold).astype(np.uint8)
            truth.mask = cv2.resize(is_defect, truth.size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return truth

    def __getitem__(self, index: int) -> Sample:
        truth, preprocess = self.truth(index), self.preprocess
        return preprocess.normalize(preprocess.place(self.load_resized(index))), CLASSES.index(truth.labels[0]), truth

    def target_to_answer(self, target: np.ndarray) -> dict[str, object]:
        return {"labels": [CLASSES[int(target)]]}


def _require_one_category(tree: FileTree, photos: list[str]) -> None:
    categories = sorted({file.partition("/train/")[0] for file in photos if "/train/" in file})
    if len(categories) > 1:
        raise UsageError(f"{tree.root} holds several kinds of part; give --data one of {', '.join(categories[:20])}")
    if not photos:
        raise UsageError(f"{tree.root} holds no photos")


def _make_entry(tree: FileTree, file: str, has_good_folder: bool) -> ImageEntry:
    splits = tree.split_from_folder(file) or ("train",)
    # Where some folder is named for good parts, the others hold defects, but for photos right in the root or train/.
    is_loose = not folder_of(file) or tree.split_from_folder(f"{folder_of(file).rpartition('/')[2]}/") == ("train",)
    looks_faulty = is_in_folder(file, DEFECT_FOLDER) or (has_good_folder and not is_loose)
    if looks_faulty and not is_in_folder(file, GOOD_FOLDER):
        return ImageEntry(file, file, ("test",) if splits == ("train",) else splits, [DEFECT_CLASS])
    return ImageEntry(file, file, splits, [GOOD_CLASS])


def _attach_masks(tree: FileTree, entries: list[ImageEntry], max_megapixels: float) -> None:
    """Give each mask to the faulty photo of its stem and, where several have that, of its folder's name."""
    faulty_by_stem = defaultdict(list)
    for entry in entries:
        if entry.labels[0] == DEFECT_CLASS:
            faulty_by_stem[stem(entry.image)].append(entry)
    for mask, photo_stem in tree.masks.items():
        owners = [] if is_in_folder(mask, GOOD_FOLDER) else faulty_by_stem[photo_stem]
        if len(owners) > 1:
            owners = [entry for entry in owners if entry.image.split("/")[-2] in mask.split("/")]
        if owners:
            try:
                owners[0].size, owners[0].mask = read_image_size(tree.path(mask), max_megapixels), mask
            except ValueError as error:
                tree.report(mask, str(error))
