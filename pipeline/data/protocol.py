"""What the core asks of a dataset."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from typing_extensions import Self

from pipeline.types import PseudoLabel, Survey, Truth


class Unlabelled(Protocol):
    """A folder of photos, as a dataset's `unlabelled` gives it."""

    @property
    def files(self) -> list[str]: ...
    def source(self, file: str) -> Any: ...
    def harder(self, labelled: Any) -> Any:
        """The same training set, with stronger augmentation."""

    def blended(self, sample: Any, draw: Callable[[], Any]) -> Any:
        """A training sample with another laid over it, which `draw` gives, where the task allows that."""

    def taught(self, lessons: Mapping[str, PseudoLabel], like: Any) -> Any:
        """A training set of those files, whose samples have the form of the dataset `like`."""


class LabelledDataset(Protocol):
    """Every member that the core uses. Only the first two are needed; each of the others adds what it says."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any:
        """(inputs, targets) or (inputs, targets, meta)."""

    @property
    def labelled(self) -> bool:
        """False if its targets are only placeholders, so that no metric is taken on it."""

    def collate_fn(self, samples: Sequence[Any]) -> Any:
        """Makes a batch."""

    def set_progress(self, progress: float) -> None:
        """Is told, before each batch and in the worker, the share of training that is done."""

    @property
    def augment_keys(self) -> Collection[str]:
        """The keys under PIPELINE.AUGMENT that it reads. Setting any other gets a warning."""

    @property
    def classes(self) -> Sequence[str]:
        """The class names, for a task with classes."""

    @property
    def targets(self) -> Any:
        """A class number for each sample, for stratified folds and MODEL.BALANCE_CLASSES."""

    def source(self, index: int) -> Any:
        """The original image, as a path, a file's bytes or RGB pixels: for pictures, and to prove preprocessing."""

    def truth(self, index: int) -> Truth:
        """The labels in the original's pixels, so that the bundle is scored from file to answer."""

    def subset(self, indices: Sequence[int]) -> Self:
        """Some of the samples. A dataset that mixes samples must know which are a fold's own."""

    def view(self, split: str, train: bool) -> Self:
        """Another split of the same data, without reading it again."""

    def cache(self, indices: Sequence[int]) -> None:
        """Serves DATA.CACHE: keep these samples in memory."""

    def on_device(self, device: Any, room: float) -> tuple[Any, Callable[[Any], Any]]:
        """Serves TRAIN.ON_DEVICE, with `room` bytes there: the dataset to load, and what finishes its batches."""

    def unlabelled(self, root: Path) -> Unlabelled:
        """Serves DATA.UNLABELLED: the photos in that folder."""

    @property
    def is_symmetric(self) -> bool:
        """Whether training mirrors its photos and leaves their classes the same, so that a teacher may do so too."""

    @property
    def survey(self) -> Survey:
        """What was found in the folder, to show before training."""

    @classmethod
    def inspect(cls, root: str, cfg: Any, depth: str) -> Self:
        """For check and score: the dataset with its survey, faults and all. `depth` is labels, headers or pixels."""

    @property
    def task(self) -> str:
        """The built-in task, as --task names it, whose kind of answer `shown` gives."""

    def shown(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        """For check's sheet: a sample as RGB pixels, and its targets in the form of an answer."""


def offers(dataset: Any, method: str) -> bool:
    """Whether it has that method. A user's dataset may well have an attribute of the name, such as `subset`."""
    if isinstance(dataset, Subset) and not offers(dataset.dataset, method):
        return False
    return callable(getattr(type(dataset), method, None))


def survey_of(dataset: Any) -> Survey:
    """Its survey or, if it has none, one that holds its classes."""
    found = getattr(dataset, "survey", None)
    return found if isinstance(found, Survey) else Survey(list(map(str, getattr(dataset, "classes", []))), {}, [])


def sources_of(dataset: Any) -> Iterator[Any]:
    return map(dataset.source, range(len(dataset)))


class Subset:
    """Some samples of a dataset that has no `subset` of its own."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices
        for name in ("collate_fn", "set_progress", "classes", "augment_keys"):
            if hasattr(dataset, name):
                setattr(self, name, getattr(dataset, name))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices[index]]

    @property
    def targets(self) -> list[Any]:
        targets = self.dataset.targets
        return [targets[index] for index in self.indices]

    def source(self, index: int) -> Any:
        return self.dataset.source(self.indices[index])

    def truth(self, index: int) -> Truth:
        return self.dataset.truth(self.indices[index])


def subset(dataset: Any, indices: Sequence[int]) -> Any:
    return dataset.subset(indices) if offers(dataset, "subset") else Subset(dataset, indices)


def spread(dataset: Any, most: int) -> Any:
    """At most that many samples (-1: all), evenly spaced, since datasets are often sorted by class."""
    size = len(dataset)
    return dataset if not 0 < most < size else subset(dataset, [n * size // most for n in range(most)])
