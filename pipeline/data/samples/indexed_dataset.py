"""A folder's photos and labels, indexed once, checked and split. Nothing here makes a sample."""

from __future__ import annotations

import copy
import gc
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import compress
from pathlib import Path
from textwrap import shorten
from typing import ClassVar

import numpy as np
from easydict import EasyDict
from typing_extensions import Self

from pipeline.config.load import default_config
from pipeline.data.dead_ends import describe_file, require_data
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.index import DatasetIndex
from pipeline.data.folder.names import canonical_split
from pipeline.data.folder.stores import ImageStore
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.groups.grouping import Grouping
from pipeline.data.groups.splitter import Splitter
from pipeline.data.samples.checks import check_class_coverage, check_class_names, check_duplicates, check_learnable
from pipeline.errors import DataError, MissingSplitError, Problem, UsageError
from pipeline.geometry import box_area
from pipeline.types import ImageSource, SplitCounts, Survey, TrainingSizes, Truth


class IndexedDataset:
    """A subclass implements `read`.

    An `index` argument counts the samples of the selected split. An `image_index` counts the images of all splits.
    """

    IS_SINGLE_LABEL: ClassVar[bool] = False  # whether each image has one class, by which splits are stratified
    TRAINS_ON_ALL_CLASSES: ClassVar[bool] = True
    ignored_labels: tuple[str, ...] = ()  # they mark regions to ignore, and are no classes
    train = True  # until a split is selected, so that the checks see images as training would

    def __init__(self, root: str, train: bool = True, cfg: EasyDict | None = None, split: str | None = None) -> None:
        self.scan(root, cfg or default_config(), "headers")
        data = self.cfg.PIPELINE.DATA
        if split is None:
            held_out = data.TEST_SPLIT if canonical_split(data.TEST_SPLIT) in self.index.splits else data.VAL_SPLIT
            split = data.TRAIN_SPLIT if train else held_out
        if faults := [problem for problem in self.survey.problems if problem.fatal]:
            raise DataError(faults)
        self.select_split(split, train)

    @classmethod
    def inspect(cls, root: str, cfg: EasyDict, depth: str) -> Self:
        """Return the dataset with its `survey`, whatever faults that holds. `depth` is labels, headers or pixels."""
        dataset = cls.__new__(cls)
        dataset.scan(root, cfg, depth)
        return dataset

    # Indexing and checking.

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        """Yield each image with its labels, and report faults to the tree. It may replace `store`."""
        raise NotImplementedError

    def require_folder(self) -> None:
        if not self.root.is_dir():
            raise UsageError(describe_file(self.root))

    def scan(self, root: str, cfg: EasyDict, depth: str) -> None:
        """Read the folder into `index`, split it, and put what was found into `survey`."""
        self.cfg, self.root, self.depth = cfg, Path(root).expanduser(), depth
        require_data(self.root)
        data = cfg.PIPELINE.DATA
        used_splits = [canonical_split(name) for name in (data.TRAIN_SPLIT, data.VAL_SPLIT, data.TEST_SPLIT)]
        tree = FileTree(self.root, [*used_splits, *cfg.PIPELINE.TEST.SETS], data.CLASS_MAP)
        tree.columns = data.get("COLUMNS", {})
        tree.needs_images = depth != "labels"
        self.store, self.metadata = ImageStore(self.root), tree.metadata
        with _gc_paused():
            entries = self.read(tree)
            if self.IS_SINGLE_LABEL:  # an image whose one class is dropped goes too
                entries = (entry for entry in entries if tree.map_class(entry.labels[0]) is not None)
            self.index = index = DatasetIndex(entries, tree, self.store, data, decode=depth == "pixels")
        for review in tree.take_reviews():
            tree.warn(review, "this review is not used, since it can't be added to labels of this kind")
        if not len(index.labels) and not tree.faults:
            warnings = [problem.message.removesuffix(" (this is the first)") for problem in tree.problems]
            if tree.dropped_classes:
                warnings.insert(0, f"DATA.CLASS_MAP drops {shorten(', '.join(sorted(tree.dropped_classes)), 120)}")
            tree.report("", "; ".join(["no image here has labels that this task can use", *warnings[:3]]))
        self.splitter = Splitter(index, cfg, self.IS_SINGLE_LABEL)
        made_split = None
        if depth == "labels" and not index.has_images and list(index.splits) == [""]:
            index.splits = {used_splits[2]: index.splits[""]}  # labels alone can't have been trained on: score them all
        elif not tree.faults:
            made_split = self.make_split(tree)
        self.survey = self._make_survey(tree, used_splits, made_split)

        splits = {name: index.splits[name] for name in used_splits if name in index.splits}
        check_class_names(tree, index, self.survey.classes, has_teacher=bool(data.get("TEACHER")))
        if self.TRAINS_ON_ALL_CLASSES:
            counts = self.survey.splits
            split_classes = {name: counts[name]["classes"] for name in used_splits if name in counts}
            check_class_coverage(tree, self.survey.classes, split_classes, data)
        self.check(tree, splits)
        self.nothing_to_learn: Problem | None = None
        if used_splits[0] in splits and depth != "labels" and not tree.faults:
            classes = [name for name in self.survey.classes if name in self.classes and self.needs_labels(name)]
            learnable = self.learnable_classes(splits[used_splits[0]])
            # Such data can still be tested on, so only the check and training itself refuse it.
            self.nothing_to_learn = check_learnable(tree, classes, learnable, fatal=depth == "pixels")
        self.extend_index()

    def make_split(self, tree: FileTree) -> dict[str, list[str]] | None:
        """Settle the index's splits. If a held-out one had to be made, return the files on each side."""
        return self.splitter.make_split(tree)

    def _make_survey(self, tree: FileTree, used_splits: list[str], made_split: dict[str, list[str]] | None) -> Survey:
        index, metadata = self.index, self.metadata
        names = dict.fromkeys([*map(tree.map_class, metadata.classes), *sorted(index.class_names)])
        other_splits = [name for name in index.splits if name != "trainval"]  # which only repeats train and val
        splits = [name for name in dict.fromkeys([*used_splits, *other_splits]) if name in index.splits]
        height, width = np.median(index.sizes, 0).astype(int).tolist() if len(index.sizes) else (0, 0)
        return Survey(
            classes=[name for name in names if name is not None and name not in self.ignored_labels],
            splits={name or "all": self._count_split(index.splits[name]) for name in splits},
            problems=tree.problems,  # the same list, so later checks add to it
            made_split=made_split,
            grouping=self.splitter.describe_groups(),
            category_ids={tree.map_class(name) or name: number for name, number in metadata.category_ids.items()},
            fingerprint=index.fingerprint(),
            points=metadata.keypoint_names,
            has_images=index.has_images,
            photo_size=(height, width),
            model_labelled=set(compress(index.files, index.is_model_labelled)),
            folders=metadata.folders,
            max_labels=int(np.diff(index.label_starts).max(initial=0)),
            sizes=self._measure_sizes(index.splits[used_splits[0]]) if used_splits[0] in index.splits else None,
        )

    def _measure_sizes(self, image_indices: np.ndarray) -> TrainingSizes | None:
        index = self.index
        image_indices = np.unique(image_indices[index.sizes[image_indices].all(1)])
        if not len(image_indices):
            return None
        learnt = [name for name in index.class_names if name not in self.ignored_labels]
        is_learnt = np.isin(index.class_names, self.cfg.PIPELINE.DATA.CLASSES or learnt)[index.labels]
        rows = np.flatnonzero((is_learnt & np.isin(index.image_of_label, image_indices))[: len(index.boxes)])
        sides = np.sqrt(box_area(index.boxes[rows])) if len(rows) else np.zeros(0)
        return TrainingSizes(index.sizes[image_indices], sides, image_indices.searchsorted(index.image_of_label[rows]))

    def _count_split(self, image_indices: np.ndarray) -> SplitCounts:
        counts = self.index.count_labels(image_indices)
        counts = {name: count for name, count in counts.items() if name not in self.ignored_labels}
        boxes = sum(counts.values()) if len(self.index.boxes) else 0
        if drafts := int(self.index.is_model_labelled[image_indices].sum()):
            return SplitCounts(images=len(image_indices), boxes=boxes, model_labelled=drafts, classes=counts)
        return SplitCounts(images=len(image_indices), boxes=boxes, classes=counts)

    def check(self, tree: FileTree, splits: dict[str, np.ndarray]) -> None:
        """Report the dataset's faults to the tree. `splits` has the images of training, validation and test."""
        if self.depth == "pixels":
            check_duplicates(tree, self.index, splits, self.IS_SINGLE_LABEL)

    def learnable_classes(self, image_indices: np.ndarray) -> dict[str, Collection[str]]:
        """Return each cause that can leave a class with nothing to learn from, with the classes that escape it."""
        return {"no annotations": self.index.count_labels(image_indices)}

    def needs_labels(self, name: str) -> bool:
        """Return whether the training split should have labels of that class."""
        return True

    def extend_index(self) -> None:
        """Add to a new index whatever else the samples need."""

    # Splits.

    def select_split(self, split: str, train: bool) -> None:
        splits, name = self.index.splits, canonical_split(split)
        if name not in splits and name != "all":
            listed = ", ".join(splits) or "none"
            raise MissingSplitError(f"{self.root} has no labelled split {split!r}; it has {listed}")
        if train and self.nothing_to_learn:
            raise DataError([self.nothing_to_learn])
        self.image_indices = splits[name] if name in splits else np.arange(len(self.index.files))
        if train or name == canonical_split(self.cfg.PIPELINE.DATA.TRAIN_SPLIT):
            self.image_indices = self.image_indices[~self.index.is_empty_draft[self.image_indices]]
        self.train = train

    def view(self, split: str, train: bool) -> Self:
        dataset = copy.copy(self)
        dataset.select_split(split, train)
        return dataset

    def subset(self, indices: Sequence[int]) -> Self:
        dataset = copy.copy(self)
        dataset.image_indices = self.image_indices[list(indices)]
        return dataset

    def grouping(self) -> Grouping:
        return self.splitter.grouping().take(self.image_indices)

    def files(self) -> list[str]:
        return self.index.files.take(self.image_indices)

    def photo_sizes(self) -> np.ndarray:
        return self.index.sizes[self.image_indices]

    def label_counts(self) -> dict[str, int]:
        ignored = (self.index.details[name] > 0 for name in ("difficult", "crowd") if name in self.index.details)
        return self.index.count_labels(
            self.image_indices, ~np.logical_or.reduce([np.zeros(len(self.index.labels), bool), *ignored])
        )

    def photo_ids(self) -> np.ndarray:
        signatures, ids = self.index.signatures[self.image_indices], []
        for file, signature in zip(self.files(), signatures, strict=True):
            # A compressed file's last bytes tell it from others of its name, so it is known in any folder.
            is_told_apart = signature and file.lower().endswith((".jpg", ".jpeg", ".png", ".webp"))
            ids.append(zlib.crc32((file.rpartition("/")[2] if is_told_apart else file).encode(errors="replace")))
        return np.array(ids) ^ signatures

    def source(self, index: int) -> ImageSource:
        return self.store.source(self.index.files[self.image_indices[index]])

    def __len__(self) -> int:
        return len(self.image_indices)

    # Labels.

    @property
    def classes(self) -> list[str]:
        return self.cfg.PIPELINE.DATA.CLASSES or self.survey.classes

    @cached_property
    def class_ids(self) -> np.ndarray:
        """For each of the index's names, its class id, or -1."""
        ids = {name: class_id for class_id, name in enumerate(self.classes)}
        return np.array([ids.get(name, -1) for name in self.index.class_names])

    def class_ids_in(self, index: int) -> np.ndarray:
        """Return the class id, or -1, of each of a sample's labels."""
        return self.class_ids[self.index.labels[self.index.rows(self.image_indices[index])]]

    def truth(self, index: int) -> Truth:
        return self.index.truth(self.image_indices[index])

    def truths(self) -> Iterator[Truth]:
        return map(self.truth, range(len(self)))


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector: labels make millions of small objects, which it would walk again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
