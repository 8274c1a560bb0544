"""Photos of good parts to train on, and of faulty ones: some as examples for the model, and the others to test on."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from typing_extensions import Self

from pipeline import Truth, UsageError
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.named_splits import tidy_splits
from pipeline.data.folder.names import REVIEW_SUFFIX
from pipeline.data.folder.part_masks import read_mask
from pipeline.data.folder.part_names import DEFECT, GOOD
from pipeline.data.folder.parts import Part, PartSorter
from pipeline.data.formats.reviewed import REVIEWED, with_reviews
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.groups.defect_split import EXAMPLES, split_defects
from pipeline.data.samples.image_dataset import ImageDataset, Sample
from pipeline.data.samples.targets import to_classes
from pipeline.errors import DataError, Problem
from pipeline.imaging.images import read_image_size
from pipeline.types import Size

CLASSES = GOOD, DEFECT
MIN_TRAIN_PHOTOS = 4


class PartDataset(ImageDataset):
    """A target is 0 for a good part and 1 for a faulty one. The task makes its own changes to the photos."""

    RESIZE = "stretch"
    INPUT_SIZE = (256, 256)
    TRAINS_ON_ALL_CLASSES = False
    task = "classes"  # a sample is drawn with its label, since it has no heat map
    augment_keys = ()

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        self.require_folder()
        tree.metadata.add_classes(CLASSES)
        self.parts: dict[str, Part] = {}
        if tree.files_ending(REVIEW_SUFFIX):
            return self._reviewed_parts(REVIEWED.read(tree, []), tree)
        return with_reviews(tree, self._read_folders(tree), lambda added: self._reviewed_parts(added, tree))

    def _reviewed_parts(self, entries: Iterable[ImageEntry], tree: FileTree) -> list[ImageEntry]:
        entries = list(to_classes(entries, tree))
        tree.metadata.add_classes(CLASSES)
        for entry in entries:
            if (verdict := entry.labels[0]) not in CLASSES:
                tree.report(entry.label_file, f"{entry.image} is called {verdict}, and neither {GOOD} nor {DEFECT}")
            entry.splits = entry.splits or ["train"]
            self.parts[entry.image] = Part(verdict, entry.splits[0], verdict, ())
        return entries

    def _read_folders(self, tree: FileTree) -> list[ImageEntry]:
        if isinstance(region := self.cfg.MODEL.get("REGION"), str):  # its file may lie among the photos
            region_path = Path(region).expanduser().absolute()
            tree.files = [file for file in tree.files if Path(tree.path(file)).absolute() != region_path]
        data = self.cfg.PIPELINE.DATA
        # The keys are written for the training data, so a further test set need not have their folders.
        sorter = PartSorter(tree, data.GOOD, data.DEFECTS, data.MAX_MEGAPIXELS, keys_must_match=not self._is_extra)
        self.parts, self.mask_background = sorter.sort(), sorter.mask_background
        entries, drafts = [], set(tree.files_ending(".json"))
        for file, part in self.parts.items():
            draft = f"{file.rpartition('.')[0]}.json"  # a service's kept frame has one, until a person moves the frame
            entries.append(entry := ImageEntry(file, draft if draft in drafts else file, [part.split], [part.verdict]))
            if part.masks:
                entry.mask = part.masks[0]
                entry.size = read_image_size(tree.path(entry.mask), data.MAX_MEGAPIXELS)
        return entries

    @property
    def _is_extra(self) -> bool:
        return self.root in (Path(name).expanduser().absolute() for name in self.cfg.PIPELINE.TEST.SETS)

    def make_split(self, tree: FileTree) -> dict[str, list[str]] | None:
        defects = split_defects(self.splitter, may_learn=not self._is_extra)
        made_split = self._split_good(tree)
        if made_split:
            made_split |= {side: [*made_split.get(side, ()), *files] for side, files in defects.items()}
        return made_split

    def _split_good(self, tree: FileTree) -> dict[str, list[str]] | None:
        """Hold out some good photos for the test, if the data has them all in training."""
        index = self.index
        train = index.splits.get("train", np.zeros(0, int))
        if len(train) < 2 or len(train) < index.count_labels(np.arange(len(index.files))).get(GOOD, 0):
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
            raise UsageError(f"{self.root} {message}; DATA.GOOD names their folders")
        super().select_split(split, train)

    def examples(self) -> Self | None:
        """Return the faulty parts that the model may learn from. None of them is tested on."""
        return self.view(EXAMPLES, train=False) if EXAMPLES in self.index.splits else None

    def needs_labels(self, name: str) -> bool:
        return name == GOOD

    def truth(self, index: int) -> Truth:
        """Return the label, the `kind` of defect and any mask, which is 1 on the defects."""
        truth = super().truth(index)
        part = self.parts[truth.file]
        truth.details = {"kind": np.array([part.kind])}
        if part.masks:
            truth.mask = np.maximum.reduce([self._read_mask(file, truth.size) for file in part.masks])
        return truth

    def _read_mask(self, file: str, size: Size) -> np.ndarray:
        path = str(self.store.source(file))
        try:
            mask = read_mask(path, self.mask_background).astype(np.uint8)
        except ValueError as error:
            raise DataError([Problem(path, None, str(error))]) from None
        return cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    def __getitem__(self, index: int) -> Sample:
        truth, preprocess = self.truth(index), self.preprocess
        return preprocess.normalize(preprocess.place(self.load_resized(index))), CLASSES.index(truth.labels[0]), truth

    def target_to_answer(self, target: np.ndarray) -> dict[str, object]:
        return {"labels": [CLASSES[int(target)]]}
