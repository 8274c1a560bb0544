"""Giving an index the held-out split that its data lacks."""

from dataclasses import dataclass

import numpy as np
from easydict import EasyDict

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.index import DatasetIndex
from pipeline.data.folder.named_splits import tidy_splits
from pipeline.data.folder.names import canonical_split
from pipeline.data.groups.finding import find_groups
from pipeline.data.groups.grouping import Grouping
from pipeline.data.groups.train_val_split import GAP, seeded_draws, split_train_val
from pipeline.results.previous_runs import load_saved_split


@dataclass
class Splitter:
    """Splits one index by its groups. A dataset's views share it, so photos are compared once at most."""

    index: DatasetIndex
    cfg: EasyDict
    stratified: bool  # whether each image has one class, which is to give its own share
    _grouping: Grouping | None = None

    def grouping(self) -> Grouping:
        if self._grouping is None:
            self._grouping = find_groups(self.index, self.cfg.PIPELINE.DATA.get("GROUP", ""), self.stratified)
        return self._grouping

    def describe_groups(self) -> str:
        """Return which photos were kept together, or '' if no one has asked for the groups."""
        return self._grouping.describe(list(self.index.files)) if self._grouping else ""

    def make_split(self, tree: FileTree) -> dict[str, list[str]] | None:
        """Tidy the data's own splits. If they hold nothing out, make a split, and return the files on each side."""
        index = self.index
        may_hold_out = tidy_splits(index, tree, self.cfg)
        if may_hold_out is None:
            return None
        train = canonical_split(self.cfg.PIPELINE.DATA.TRAIN_SPLIT)
        images = index.splits[train]
        strata = index.labels[index.label_starts[images]] if self.stratified else None
        draws = seeded_draws([f"{self.cfg.PIPELINE.SEED}/{file}" for file in index.files.take(images)])
        return self.hold_out(train, "val", draws, strata, may_hold_out[images])

    def hold_out(
        self, train: str, side: str, draws: np.ndarray, strata: np.ndarray | None, may_hold_out: np.ndarray
    ) -> dict[str, list[str]]:
        """Move some images from the split `train` to `side`, and return the files on each side. See split_train_val."""
        index, images = self.index, self.index.splits[train]
        is_held_out, is_gap = split_train_val(
            index,
            images,
            draws=draws,
            fraction=self.cfg.PIPELINE.DATA.VAL_FRACTION,
            strata=strata,
            may_hold_out=may_hold_out,
            saved=load_saved_split(self.cfg),
            side=side,
            find_groups=self.grouping,
        )
        sides = {train: images[~is_held_out & ~is_gap], side: images[is_held_out], GAP: images[is_gap]}
        index.splits[train] = sides[train]
        index.splits[side] = np.union1d(index.splits.get(side, images[:0]), sides[side])
        return {name: index.files.take(members) for name, members in sides.items() if len(members) or name != GAP}
