"""Which dataset serves training, validation and testing."""

import inspect
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from easydict import EasyDict

from pipeline.config.schema import DATA
from pipeline.data.protocol import LabelledDataset, get_survey, has_method, take_subset
from pipeline.errors import MissingSplitError, UsageError
from pipeline.log import log
from pipeline.scripts import load_object

Fold = tuple[list[int], list[int]]  # the samples to train on, and those held out
MAX_TINY_IMAGES = 5


def is_tiny(validation: LabelledDataset) -> bool:
    """Return whether a split's metrics are mostly chance. In a user's own dataset, a sample may hold any amount."""
    return len(validation) <= MAX_TINY_IMAGES and bool(get_survey(validation).splits)


def warn_if_tiny(validation: LabelledDataset) -> None:
    if is_tiny(validation):
        log.warning(
            f"the validation split has only {len(validation)} images, too few to choose by: the last weights count as "
            "the best, and no threshold is fitted. Hold out more, by hand or with DATA.VAL_FRACTION"
        )


class Splits:
    """Opens each dataset once, when it is first needed."""

    def __init__(self, cfg: EasyDict, fold: Fold | None = None) -> None:
        self.cfg, self.data, self.fold = cfg, cfg.PIPELINE.DATA, fold
        self.root = str((Path("data") / Path(self.data.ROOT).expanduser()).absolute())
        self._first_opened: LabelledDataset | None = None

    @cached_property
    def loader(self) -> Any:
        """The class or function that DATA.LOADER names."""
        return load_object(f"dataset.{self.data.SCRIPT}", self.data.LOADER, "PIPELINE.DATA.SCRIPT and LOADER")

    @cached_property
    def takes_split(self) -> bool:
        """Whether the dataset can be asked for a split by name."""
        return "split" in inspect.signature(self.loader).parameters

    def open(self, split: str, train: bool = False, root: str | None = None) -> LabelledDataset:
        if root is None and self._first_opened and has_method(self._first_opened, "view"):
            dataset = self._first_opened.view(split, train)  # its folder has been read already
        else:
            declared = inspect.signature(self.loader).parameters
            extra = {name: value for name, value in (("cfg", self.cfg), ("split", split)) if name in declared}
            dataset = self.loader(root or self.root, train=train, **extra)
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise UsageError(f"{self.data.LOADER} must be a map-style dataset, with __len__ and __getitem__")
        if not len(dataset):
            raise UsageError(f"{self.data.LOADER} has no {split} samples in {root or self.root}")
        if root is None and self._first_opened is None:
            self._first_opened = dataset
        return dataset

    @cached_property
    def train(self) -> LabelledDataset:
        dataset = self.open(self.data.TRAIN_SPLIT, train=True)
        return take_subset(dataset, self.fold[0]) if self.fold else dataset

    @cached_property
    def plain_train(self) -> LabelledDataset:
        """The training samples, without augmentation where the dataset can tell the two apart."""
        dataset = self.open(self.data.TRAIN_SPLIT, train=not self.takes_split)
        return take_subset(dataset, self.fold[0]) if self.fold else dataset

    @cached_property
    def validation(self) -> LabelledDataset:
        if self.fold:
            return self.test
        if not self.takes_split:
            log.info("The dataset has one held-out split; it serves for both validation and testing.")
            return self.test
        return self.held_out("VAL_SPLIT", self.open)

    @cached_property
    def validates_on_test(self) -> bool:
        """Whether the data has a test split and no other that is held out, so that nothing may be fitted on it."""
        if self.fold:
            return True
        if not self.takes_split:
            return False
        try:
            self.open(self.data.VAL_SPLIT)
        except MissingSplitError:
            return True
        return False

    @cached_property
    def test(self) -> LabelledDataset:
        if self.fold:
            return take_subset(self.open(self.data.TRAIN_SPLIT, train=not self.takes_split), self.fold[1])
        return self.held_out("TEST_SPLIT", self.open)

    def held_out(self, key: str, open_split: Callable[[str], LabelledDataset]) -> LabelledDataset:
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

    def extra_test_sets(self) -> dict[str, str]:
        """Return TEST.SETS, each under the name for its metrics: the shortest end of its path that tells it apart."""
        paths = {name: Path(name).expanduser().absolute().parts[1:] for name in self.cfg.PIPELINE.TEST.SETS}
        for length in range(1, max(map(len, paths.values()), default=0) + 1):
            names = {"_".join(parts[-length:]).replace("..", "up"): name for name, parts in paths.items()}
            if len(names) == len(paths):
                return names
        return {"_".join(parts): name for name, parts in paths.items()}

    def open_extra_test_set(self, name: str) -> LabelledDataset:
        """Open one of TEST.SETS: a folder's test split if it is written as a path, else a split of the data."""
        if "/" in name or "\\" in name:
            root = str(Path(name).expanduser().absolute())
            return self.held_out("TEST_SPLIT", lambda split: self.open(split, root=root))
        if not self.takes_split:
            raise UsageError(f"TEST.SETS: {self.data.LOADER} has no `split` parameter; write a folder as ./{name}")
        return self.open(name)
