"""Related photos across splits, which make a score look better than the model is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from pipeline.data.groups.by_name import find_jumps
from pipeline.data.groups.grouping import Evidence, Grouping
from pipeline.data.protocol import LabelledDataset, get_grouping, image_files
from pipeline.run.run import Run


def distinct_splits(run: Run) -> dict[str, LabelledDataset]:
    """Return the training, validation and test splits, unaugmented. One that serves twice is listed once."""
    splits = {"train": run.splits.plain_train, "val": run.splits.validation, "test": run.splits.test}
    if image_files(splits["test"]) == image_files(splits["val"]):
        del splits["val" if run.splits.lacks_val_split else "test"]
    return splits


def find_leaks(whole: LabelledDataset, splits: Mapping[str, LabelledDataset]) -> list[dict[str, str]]:
    """Return each photo that has a relative, or is itself, in an earlier split. All are parts of `whole`."""
    files = image_files(whole)
    grouping = _without_jumps(get_grouping(whole), files)
    positions = {file: position for position, file in enumerate(files)}
    members = {name: np.array([positions[file] for file in image_files(split)]) for name, split in splits.items()}
    return [
        {"file": files[photo], "split": later, "twin": files[twin], "twin_split": earlier}
        for earlier, later in combinations(splits, 2)
        for photo, twin in zip(members[later], grouping.find_relatives(members[later], members[earlier]), strict=True)
        if twin >= 0
    ]


def _without_jumps(grouping: Grouping, files: Sequence[str]) -> Grouping:
    """A shared name is reason enough to keep two recordings on one side, but not to say that they show one scene."""
    is_kept = grouping.evidence != Evidence.NAMES
    is_kept[~is_kept] = ~find_jumps(files, grouping.links[~is_kept])
    return replace(grouping, links=grouping.links[is_kept], evidence=grouping.evidence[is_kept])
