"""Which dataset serves training, validation and testing."""

import inspect
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from ._config.schema import DATA
from ._errors import MissingSplitError, UsageError
from ._log import log
from ._scripts import load_object


class Dataset(Protocol):
    """Any map-style dataset. docs/task.md lists the optional members that the core also looks for."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def offers(dataset: Any, method: str) -> bool:
    """Whether it has that method. A user's dataset may well have an attribute of the name, such as `subset`."""
    return callable(getattr(type(dataset), method, None))


class Subset:
    """Some samples of a dataset, with its other attributes."""

    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices
        for name in ("collate_fn", "set_progress", "classes"):
            if hasattr(dataset, name):
                setattr(self, name, getattr(dataset, name))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices[index]]


def subset(dataset: Any, indices: Sequence[int]) -> Any:
    # A dataset that mixes samples, as mosaic does, must know which are its own.
    return dataset.subset(indices) if offers(dataset, "subset") else Subset(dataset, indices)


def spread(dataset: Dataset, most: int) -> Any:
    """At most that many samples (-1: all), evenly spaced, since datasets are often sorted by class."""
    size = len(dataset)
    return dataset if not 0 < most < size else subset(dataset, [n * size // most for n in range(most)])


class Splits:
    """Opens each dataset once, when it is first needed."""

    def __init__(self, cfg: Any) -> None:
        self.cfg, self.data = cfg, cfg.PIPELINE.DATA
        self.root = str((Path("data") / Path(self.data.ROOT).expanduser()).absolute())
        self.fold: tuple[list[int], list[int]] | None = None  # the samples to train on, and those held out
        self._first: Any = None

    @cached_property
    def loader(self) -> Any:
        return load_object(f"dataset.{self.data.SCRIPT}", self.data.LOADER, "PIPELINE.DATA.SCRIPT and LOADER")

    @cached_property
    def named(self) -> bool:
        """Whether the dataset can be asked for a split by name."""
        return "split" in inspect.signature(self.loader).parameters

    def open(self, split: str, train: bool = False, root: str | None = None) -> Any:
        if root is None and offers(self._first, "view"):
            dataset = self._first.view(split, train)  # its folder has been read already
        else:
            declared = inspect.signature(self.loader).parameters
            extra = {name: value for name, value in (("cfg", self.cfg), ("split", split)) if name in declared}
            dataset = self.loader(root or self.root, train=train, **extra)
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise UsageError(f"{self.data.LOADER} must be a map-style dataset, with __len__ and __getitem__")
        if not len(dataset):
            raise UsageError(f"{self.data.LOADER} has no {split} samples in {root or self.root}")
        if root is None and self._first is None:
            self._first = dataset
        return dataset

    @cached_property
    def train(self) -> Any:
        dataset = self.open(self.data.TRAIN_SPLIT, train=True)
        return subset(dataset, self.fold[0]) if self.fold else dataset

    @cached_property
    def plain_train(self) -> Any:
        """The training samples, without augmentation where the dataset can tell the two apart."""
        dataset = self.open(self.data.TRAIN_SPLIT, train=not self.named)
        return subset(dataset, self.fold[0]) if self.fold else dataset

    @cached_property
    def validation(self) -> Any:
        if self.fold:
            return self.test
        if not self.named:
            log.info("The dataset has one held-out split; it serves for both validation and testing.")
            return self.test
        return self.held_out("VAL_SPLIT", self.open)

    @cached_property
    def test(self) -> Any:
        if self.fold:
            return subset(self.open(self.data.TRAIN_SPLIT, train=not self.named), self.fold[1])
        return self.held_out("TEST_SPLIT", self.open)

    def held_out(self, key: str, open_split: Any) -> Any:
        """Open the split that the key names, or the other held-out one if the data has only that."""
        name, other = self.data[key], self.data["VAL_SPLIT" if key == "TEST_SPLIT" else "TEST_SPLIT"]
        try:
            return open_split(name)
        except MissingSplitError:
            if name != DATA[key].default:  # a name that the user typed is never replaced
                raise
        opened = open_split(other)
        log.info(f"There is no labelled {name} split, so {other} serves for both validation and testing.")
        return opened

    def further_sets(self) -> dict[str, str]:
        """TEST.SETS, each under the name for its metrics: the shortest end of its path that tells it apart."""
        paths = {name: Path(name).expanduser().absolute().parts[1:] for name in self.cfg.PIPELINE.TEST.SETS}
        for length in range(1, max(map(len, paths.values()), default=0) + 1):
            names = {"_".join(parts[-length:]).replace("..", "up"): name for name, parts in paths.items()}
            if len(names) == len(paths):
                return names
        return {"_".join(parts): name for name, parts in paths.items()}

    def further(self, name: str) -> Any:
        """One of TEST.SETS: a folder if it is written as a path, else a split."""
        if "/" in name or "\\" in name:
            root = str(Path(name).expanduser().absolute())
            return self.held_out("TEST_SPLIT", lambda split: self.open(split, root=root))
        if not self.named:
            raise UsageError(f"TEST.SETS: {self.data.LOADER} has no `split` parameter; write a folder as ./{name}")
        return self.open(name)
