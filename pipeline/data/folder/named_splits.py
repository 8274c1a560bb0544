"""Tidying the splits that a dataset names."""

from collections.abc import Collection

import numpy as np
from easydict import EasyDict

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.index import DatasetIndex
from pipeline.data.folder.names import canonical_split
from pipeline.errors import UsageError

MIN_HUMAN_LABELLED = 2  # images: one to hold out, and one to train on


def tidy_splits(index: DatasetIndex, tree: FileTree, cfg: EasyDict) -> np.ndarray | None:
    """Rewrite `index.splits` for use. If that leaves no held-out split, return whether each image may go into one."""
    splits, data_cfg = index.splits, cfg.PIPELINE.DATA
    train, val, test = map(canonical_split, (data_cfg.TRAIN_SPLIT, data_cfg.VAL_SPLIT, data_cfg.TEST_SPLIT))
    unassigned = splits.pop("", np.zeros(0, int))
    if list(splits) == ["default"] and "default" not in (train, val, test):  # CVAT's word for no split
        unassigned = splits.pop("default")
    for name in [name for name, images in splits.items() if not index.count_labels(images)]:
        tree.warn("", f"the {name} split has no labels, so it is never scored or trained on")
        del splits[name]
    if train not in splits and train == "train" and "trainval" in splits:
        splits[train] = splits.pop("trainval")
    if train not in splits and train == "train" and len(unassigned):
        splits[train] = unassigned
    else:
        tree.warn_files(index.files.take(unassigned), "labelled images are in no split and are not used")

    eval_splits = {val, test} - {train}
    may_hold_out = _drop_drafts_from_eval(index, tree, eval_splits, data_cfg.get("SCORE_MODEL_LABELLED"))
    if train not in splits:
        return None
    _drop_images(
        index, tree, train, index.is_empty_draft, "model-labelled images have no label, and are not trained on"
    )
    for name in eval_splits & splits.keys():
        overlap = np.intersect1d(splits[name], splits[train])
        if len(overlap) == len(splits[name]):
            tree.warn("", f"every image of {name} is in {train} too, so {name} is not used")
            del splits[name]
        else:
            tree.warn_files(index.files.take(overlap), f"images are in both {train} and {name}")
    if val in splits or test in splits:
        return None
    if len(splits[train]) < 2:
        raise UsageError(f"{tree.root} has one labelled image; training and testing need one each at least")
    return may_hold_out


def _drop_drafts_from_eval(
    index: DatasetIndex, tree: FileTree, eval_splits: Collection[str], score_drafts: bool
) -> np.ndarray:
    """Take model-labelled images out of those splits, and return for each image whether it may be held out."""
    is_draft = index.is_model_labelled
    drafts = index.files.take(np.flatnonzero(is_draft))
    if score_drafts or (~is_draft).sum() < MIN_HUMAN_LABELLED:
        reason = "DATA.SCORE_MODEL_LABELLED is on" if score_drafts else "there are no others to validate and test on"
        caveat = "a score on those shows only how well a model copies its teacher"
        tree.warn_files(drafts, f"images are model-labelled, and may be scored on, since {reason}; {caveat}")
        return np.ones(len(is_draft), bool)
    advice = "unless you correct them, they teach more through --unlabelled"
    tree.warn_files(drafts, f"images are model-labelled, so they are never validated or tested on; {advice}")
    for split in sorted(index.splits.keys() & eval_splits):
        _drop_images(index, tree, split, is_draft, f"of them are left out of {split}")
        if not len(index.splits[split]):
            del index.splits[split]
    return ~is_draft


def _drop_images(index: DatasetIndex, tree: FileTree, split: str, is_dropped: np.ndarray, warning: str) -> None:
    images = index.splits[split]
    tree.warn_files(index.files.take(images[is_dropped[images]]), warning)
    index.splits[split] = images[~is_dropped[images]]
