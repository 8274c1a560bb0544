"""Which dataset serves training, validation and testing."""

import inspect
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict

from pipeline.config.schema import DATA
from pipeline.data.folder.names import canonical_split
from pipeline.data.protocol import LabelledDataset, get_grouping, get_survey, has_method, take_subset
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


def is_steered_by_validation(cfg: EasyDict) -> bool:
    return cfg.PIPELINE.TRAIN.LR_SCHEDULE == "plateau" or cfg.PIPELINE.TRAIN.EARLY_STOP_PATIENCE > 0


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
        if self._halves:
            return self._halves[0]
        return self._whole_test if self.fold or not self.takes_split else self.held_out("VAL_SPLIT", self.open)

    @cached_property
    def test(self) -> LabelledDataset:
        return self._halves[1] if self._halves else self._whole_test

    @cached_property
    def validation_is_test(self) -> bool:
        """Whether one split serves as both, so that whatever is chosen on it would flatter the test."""
        return self._has_one_held_out and not self._halves

    @cached_property
    def lacks_val_split(self) -> bool:
        """Whether all that is held out is a test split, or a fold. No threshold is fitted on those."""
        return not self._halves and (bool(self.fold) or (self.takes_split and not self._has_split("VAL_SPLIT")))

    @cached_property
    def _whole_test(self) -> LabelledDataset:
        if self.fold:
            return take_subset(self.open(self.data.TRAIN_SPLIT, train=not self.takes_split), self.fold[1])
        return self.held_out("TEST_SPLIT", self.open)

    @cached_property
    def _has_one_held_out(self) -> bool:
        if self.fold or not self.takes_split or self.data.TEST_SPLIT == "all":
            return True
        is_one_name = canonical_split(self.data.VAL_SPLIT) == canonical_split(self.data.TEST_SPLIT)
        return is_one_name or not (self._has_split("VAL_SPLIT") and self._has_split("TEST_SPLIT"))

    @cached_property
    def _halves(self) -> tuple[LabelledDataset, LabelledDataset] | None:
        """A validation and a test set from a built-in dataset's one held-out split, if validation steers training."""
        if not (is_steered_by_validation(self.cfg) and hasattr(self.loader, "photo_ids")):
            return None
        if not self._has_one_held_out or self.data.TEST_SPLIT == "all" or len(whole := self._whole_test) < 2:
            return None
        halves = [np.flatnonzero(get_grouping(whole).deal(2) == half).tolist() for half in (0, 1)]
        log.info(
            f"Of the one held-out split, {len(halves[0])} photos steer training, and {len(halves[1])} are the test."
        )
        return take_subset(whole, halves[0]), take_subset(whole, halves[1])

    def _has_split(self, key: str) -> bool:
        try:
            self.open(self.data[key])
        except MissingSplitError:
            return False
        return True

    def held_out(self, key: str, open_split: Callable[[str], LabelledDataset]) -> LabelledDataset:
        """Open the split that the key names, or the other held-out one if the data has only that."""
        name, other = self.data[key], self.data["VAL_SPLIT" if key == "TEST_SPLIT" else "TEST_SPLIT"]
        try:
            return open_split(name)
        except MissingSplitError:
            if name != DATA[key].default:  # a name that the user typed is never replaced
                raise
        opened = open_split(other)
        if key == "TEST_SPLIT" and not get_survey(opened).made_split:
            log.info(f"There is no labelled {name} split, so {other} is the test.")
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
