"""Which photos of faulty parts an inspector may learn from, and which it is tested on."""

import numpy as np

from pipeline.data.folder.names import canonical_split, folder_of
from pipeline.data.folder.part_names import DEFECT
from pipeline.data.groups.splitter import Splitter
from pipeline.data.groups.train_val_split import seeded_draws
from pipeline.results.previous_runs import load_saved_split

EXAMPLES = "examples"  # the split of the defects that are learnt from
MIN_PARTS_TO_HALVE = 8
NO_IMAGES = np.zeros(0, int)


def split_defects(splitter: Splitter, may_learn: bool) -> dict[str, list[str]]:
    """Move the defects that are not tested on into EXAMPLES. If the test has none of its own, it is given some.

    Return the files on each side, if they had to be chosen.
    """
    index, pipe = splitter.index, splitter.cfg.PIPELINE
    splits = index.splits
    is_faulty = np.array(index.class_names, str)[index.labels] == DEFECT
    train, val, test = map(canonical_split, (pipe.DATA.TRAIN_SPLIT, pipe.DATA.VAL_SPLIT, pipe.DATA.TEST_SPLIT))
    test = test if test in splits else val if val in splits and test != "all" else "test"

    def take_defects(name: str) -> np.ndarray:
        images = splits.get(name, NO_IMAGES)
        splits[name] = images[~is_faulty[images]]
        return images[is_faulty[images]]

    examples, chosen = np.union1d(take_defects("train"), take_defects(train)), {}
    may_learn &= bool(len(splits[train]))
    if may_learn and is_faulty[splits.get(test, NO_IMAGES)].any():
        if val not in (test, *map(canonical_split, pipe.TEST.SETS)):
            examples = np.union1d(examples, take_defects(val))
    elif len(examples):
        is_example = _choose_half(splitter, examples) if may_learn else np.zeros(len(examples), bool)
        tested, examples = examples[~is_example], examples[is_example]
        splits[test] = np.union1d(splits.get(test, NO_IMAGES), tested)
        if len(examples):
            chosen = {test: index.files.take(tested), EXAMPLES: index.files.take(examples)}
    splits[EXAMPLES] = examples
    for name in [name for name, images in splits.items() if not len(images)]:
        del splits[name]
    return chosen


def _choose_half(splitter: Splitter, images: np.ndarray) -> np.ndarray:
    """Return whether each image is an example: every other part of each folder, or those that a stored split names."""
    files = splitter.index.files.take(images)
    if saved := load_saved_split(splitter.cfg):
        is_example = np.array([saved.get(file) == EXAMPLES for file in files])
        if all(file in saved for file in files) or not is_example.any():
            return is_example
        groups = splitter.grouping().groups[images]
        return np.isin(groups, groups[is_example])  # a new shot of an example mustn't be tested on
    if len(images) < MIN_PARTS_TO_HALVE or splitter.grouping().take(images).count < MIN_PARTS_TO_HALVE:
        return np.zeros(len(images), bool)
    draws = seeded_draws([f"{splitter.cfg.PIPELINE.SEED}/{file}" for file in files])
    folders = np.array(list(map(folder_of, files)))
    order, groups = np.lexsort((draws, folders)), splitter.grouping().groups[images]
    is_example = (splitter.grouping().take(images[order]).deal(2) == 1)[np.argsort(order)]
    for folder in np.setdiff1d(folders, folders[~is_example]):  # no kind of defect may go untested
        is_example &= groups != groups[folders == folder][0]
    return is_example
