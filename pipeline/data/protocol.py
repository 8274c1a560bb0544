"""What the core asks of a dataset, and helpers for one that may lack the optional members."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
from easydict import EasyDict
from typing_extensions import Self

from pipeline.data.groups.grouping import Grouping
from pipeline.types import ImageSource, PseudoLabel, Size, Survey, Truth

if TYPE_CHECKING:
    import torch


class LabelledDataset(Protocol):
    """Every member of a dataset that the core uses. Only `__len__` and `__getitem__` are needed."""

    labelled: bool  # False if the targets are only placeholders, so that no metric is taken on them
    classes: Sequence[str]  # the class names, for a task with classes
    targets: Sequence[int] | np.ndarray  # a class id for each sample, for stratified folds and MODEL.BALANCE_CLASSES
    augment_keys: Collection[str]  # those under PIPELINE.AUGMENT that it reads. Setting any other gets a warning
    is_symmetric: bool  # whether training flips the photos and leaves their classes the same, so a teacher may too
    survey: Survey  # what was found in the folder, to show before training
    task: str  # the built-in task, as --task names it, whose answers have the form that `shown` gives

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any:
        """Return a sample: (inputs, targets) or (inputs, targets, meta)."""

    def collate_fn(self, samples: Sequence[Any]) -> Any:
        """Return the batch of those samples, in place of torch's default collation."""

    def set_progress(self, progress: float) -> None:
        """Take the share of training that is done, from 0 to 1. It is called before each batch, in the worker."""

    def source(self, index: int) -> ImageSource:
        """Return a sample's original image, for pictures and for proving the preprocessing.

        Returns:
            A path, a file's bytes or RGB pixels.
        """

    def truth(self, index: int) -> Truth:
        """Return a sample's labels in the original's pixels, so that the bundle is scored from file to answer."""

    def shown(self, index: int) -> tuple[np.ndarray, dict[str, object]]:
        """Return a sample for the sheet of `check`.

        Returns:
            Its RGB pixels, and its targets in the form of an answer.
        """

    def subset(self, indices: Sequence[int]) -> Self:
        """Return a dataset of those samples. One that mixes samples needs this, to keep to a fold's own."""

    def view(self, split: str, train: bool) -> Self:
        """Return another split of the same data, without reading it again.

        Args:
            split: The split's name.
            train: Whether its samples are augmented for training.
        """

    def grouping(self) -> Grouping:
        """Return which samples are related, so that folds and the margin keep those together."""

    def files(self) -> list[str]:
        """Return each sample's path inside the dataset, without reading any labels or masks."""

    def photo_sizes(self) -> np.ndarray:
        """Return each sample's height and width, without reading any labels or masks."""

    def label_counts(self) -> dict[str, int]:
        """Return how often each class is labelled, for the report."""

    def photo_ids(self) -> np.ndarray:
        """Return a number for each sample, from its name and its file, by which a checkpoint knows it again."""

    def cache(self, indices: Sequence[int]) -> None:
        """Keep those samples in memory, for DATA.CACHE."""

    def on_device(self, device: "torch.device", room: float) -> tuple[Self, Callable[[Any], Any]]:
        """Move the augmentation to the device, for TRAIN.ON_DEVICE.

        Args:
            device: Where the model trains.
            room: The bytes that the images may take there.

        Returns:
            The dataset to load, and a function that turns each of its batches into the model's.
        """

    def unlabelled(self, root: Path) -> "UnlabelledPool":
        """Return the photos in that folder, for DATA.UNLABELLED."""

    @classmethod
    def inspect(cls, root: str, cfg: EasyDict, depth: str) -> Self:
        """Open the data for `check` or `score`, without raising for its faults.

        Args:
            root: DATA.ROOT.
            cfg: The whole config.
            depth: How much to read: `labels`, the images' `headers` too, or their `pixels`.

        Returns:
            The dataset, whose `survey` lists the faults.
        """


class UnlabelledPool(Protocol):
    """A folder of photos to pseudo-label, as a dataset's `unlabelled` gives it."""

    files: list[str]
    sizes: Mapping[str, Size]

    def source(self, file: str) -> ImageSource: ...

    def with_strong_augmentation(self, labelled: LabelledDataset) -> LabelledDataset:
        """Return the same training set, with stronger augmentation."""

    def mixup(self, sample: Any, draw: Callable[[], Any]) -> Any:
        """Return the mixup of a training sample with the one that `draw` gives, where the task allows that."""

    def make_dataset(self, pseudo_labels: Mapping[str, PseudoLabel], like: LabelledDataset) -> LabelledDataset:
        """Return a training set of those files, whose samples have the form of the dataset `like`."""


def has_method(dataset: object, method: str) -> bool:
    """Return whether the dataset has that method. A user's may well have an attribute of the name, such as `subset`."""
    if isinstance(dataset, Subset) and not has_method(dataset.dataset, method):
        return False
    return callable(getattr(type(dataset), method, None))


def get_survey(dataset: object) -> Survey:
    """Return the dataset's survey, or that of the photos which it has read, or else one that holds its classes."""
    if isinstance(survey := getattr(dataset, "survey", None), Survey):
        return survey
    classes = list(map(str, getattr(dataset, "classes", [])))
    # Without this a run would not save the split that `read_dataset` made, which could then change before the test.
    for member in getattr(dataset, "__dict__", {}).values():
        if isinstance(member, Sequence) and is_built_in(member):
            survey = get_survey(member)
            return replace(survey, classes=classes or survey.classes, model_labelled=set())  # its files are unknown
    return Survey(classes, {}, [])


def is_built_in(dataset: object) -> bool:
    """Return whether the dataset is one of ours, or a subclass of one, and so knows its files."""
    return has_method(dataset, "photo_ids")


def get_grouping(dataset: LabelledDataset) -> Grouping:
    """Return the dataset's grouping or, if it has none, one in which each sample is alone."""
    return dataset.grouping() if is_built_in(dataset) else Grouping.unrelated(len(dataset))


def get_examples(dataset: object) -> LabelledDataset | None:
    """Return the photos that a model learns from beside those of a training set, as an inspector does from defects."""
    return dataset.examples() if hasattr(dataset, "examples") and is_built_in(dataset) else None


def image_files(dataset: LabelledDataset) -> list[str]:
    return dataset.files() if is_built_in(dataset) else [dataset.truth(n).file for n in range(len(dataset))]


class Subset:
    """Some samples of a dataset that has no `subset` of its own."""

    def __init__(self, dataset: LabelledDataset, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices
        for name in ("collate_fn", "set_progress", "classes", "augment_keys"):
            if hasattr(dataset, name):
                setattr(self, name, getattr(dataset, name))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices[index]]

    @property
    def targets(self) -> list[int]:
        targets = self.dataset.targets
        return [targets[index] for index in self.indices]

    def source(self, index: int) -> ImageSource:
        return self.dataset.source(self.indices[index])

    def truth(self, index: int) -> Truth:
        return self.dataset.truth(self.indices[index])


def take_subset(dataset: LabelledDataset, indices: Sequence[int]) -> LabelledDataset:
    return dataset.subset(indices) if has_method(dataset, "subset") else cast(LabelledDataset, Subset(dataset, indices))


def subsample_evenly(dataset: LabelledDataset, limit: int) -> LabelledDataset:
    """Return at most that many samples (-1: all), evenly spaced, since datasets are often sorted by class."""
    size = len(dataset)
    return take_subset(dataset, [n * size // limit for n in range(limit)]) if 0 < limit < size else dataset
