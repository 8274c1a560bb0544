"""A split's photos, as `read_dataset` gives them: a sequence, and a dataset that a run can use as it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from textwrap import shorten
from typing import Any, TypeVar, cast, overload

import numpy as np

from pipeline.data.groups.grouping import Grouping
from pipeline.data.photo import Photo
from pipeline.data.protocol import LabelledDataset
from pipeline.data.samples.indexed_dataset import IndexedDataset
from pipeline.data.samples.outlines import Outline, OutlinePart
from pipeline.types import ImageSource, Survey, Truth

T = TypeVar("T")
U = TypeVar("U")


class Photos(Sequence[T]):
    """A sequence of `Photo`, or of what `map` has made of each. No image is decoded until it is asked for.

    It has the members of a `LabelledDataset` that tell a run of its files, labels, groups and split.
    """

    def __init__(self, dataset: IndexedDataset, functions: Sequence[Callable[[Any], Any]] = ()) -> None:
        self._dataset, self._functions = dataset, functions

    def __len__(self) -> int:
        return len(self._dataset)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> Photos[T]: ...

    def __getitem__(self, index: int | slice) -> T | Photos[T]:
        if isinstance(index, slice):
            return self.subset(range(len(self))[index])
        item: Any = _make_photo(self._dataset, index)
        for function in self._functions:
            item = function(item)
        return item

    def __iter__(self) -> Iterator[T]:
        # Sequence's own would take an IndexError in a user's function for the end.
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self)} photos of {self._dataset.root}: {shorten(', '.join(self.classes), 200)}>"

    def map(self, function: Callable[[T], U]) -> Photos[U]:
        """Return the same photos, each passed through the function whenever it is asked for.

        Args:
            function: Takes a `Photo`. For a task's dataset, it returns the sample: `(inputs, targets)`.
        """
        return Photos(self._dataset, [*self._functions, function])

    def subset(self, indices: Sequence[int]) -> Photos[T]:
        """Return the photos at those positions."""
        return Photos(self._dataset.subset(indices), self._functions)

    @property
    def classes(self) -> list[str]:
        """The whole dataset's class names, in the order of `class_ids`."""
        return list(self._dataset.classes)

    @property
    def keypoint_names(self) -> list[str]:
        """The names of each object's keypoints, in order."""
        return list(self.survey.points)

    @property
    def splits(self) -> dict[str, Photos[T]]:
        """Every split of the whole dataset by its name, with any that was made. Nothing is read again."""
        return {name: Photos(self._dataset.view(name, train=False), self._functions) for name in self.survey.splits}

    @property
    def groups(self) -> np.ndarray:
        """A number for each photo, which related ones share: a clip's frames, or an original's copies."""
        return self.grouping().groups

    @property
    def survey(self) -> Survey:
        """What was found in the folder: each split's counts, the warnings, and any split that was made."""
        return self._dataset.survey

    @property
    def targets(self) -> Sequence[int] | np.ndarray:
        """A class for each photo, by which folds are stratified, where the built-in reader has one."""
        return cast(LabelledDataset, self._dataset).targets

    def files(self) -> list[str]:
        """Return each photo's path inside the dataset."""
        return self._dataset.files()

    def source(self, index: int) -> ImageSource:
        """Return a photo's file, from which the proof has the bundle make its input."""
        return self._dataset.source(index)

    def truth(self, index: int) -> Truth:
        """Return a photo's labels in the form that `eval_answer` gets."""
        return self._dataset.truth(index)

    def grouping(self) -> Grouping:
        return self._dataset.grouping()

    def photo_sizes(self) -> np.ndarray:
        return self._dataset.photo_sizes()

    def photo_ids(self) -> np.ndarray:
        return self._dataset.photo_ids()

    def label_counts(self) -> dict[str, int]:
        return self._dataset.label_counts()


def _make_photo(dataset: IndexedDataset, index: int) -> Photo:
    """Return a photo with those of its labels that are among the dataset's classes."""
    truth, class_ids = dataset.truth(index), {name: class_id for class_id, name in enumerate(dataset.classes)}
    rows = [row for row, name in enumerate(truth.labels) if name in class_ids]
    objects = rows if len(truth.boxes) else []
    regions = [row for row in range(len(truth.boxes)) if truth.labels[row] in dataset.ignored_labels]
    keypoints = truth.details.get("keypoints", np.zeros((len(truth.boxes), len(dataset.survey.points), 3)))
    outlines = _outlines_in_pixels(dataset, index) if objects and len(dataset.index.outlines) else None
    return Photo(
        file=truth.file,
        size=truth.size,
        labels=[truth.labels[row] for row in rows],
        class_ids=np.array([class_ids[truth.labels[row]] for row in rows], np.int64),
        boxes=truth.boxes[objects],
        keypoints=keypoints[objects],
        ignored=truth.ignored[objects],
        ignored_regions=truth.boxes[regions],
        mask=truth.mask,
        source=dataset.source(index),
        _outlines=[outlines[row] if outlines else [] for row in objects],
    )


def _outlines_in_pixels(dataset: IndexedDataset, index: int) -> list[Outline]:
    image_index = dataset.image_indices[index]
    units = dataset.index.pixels_per_unit[image_index]
    outlines = dataset.index.outlines_of(image_index)
    return [[_part_in_pixels(part, units) for part in outline] for outline in outlines]


def _part_in_pixels(part: OutlinePart, units: np.ndarray) -> OutlinePart:
    return part if isinstance(part, dict) else (np.reshape(part, (-1, 2)) * units).ravel().tolist()
