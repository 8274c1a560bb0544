"""Settles which images each split has, and makes a split where the data names none."""

import hashlib
from typing import Any

import numpy as np

from pipeline.data.folder.index import Index
from pipeline.data.folder.model_labelled import keep_drafts_from_scoring, leave_out_empty_drafts
from pipeline.data.folder.names import split_name
from pipeline.data.folder.tree import Tree
from pipeline.errors import UsageError
from pipeline.results.earlier import saved_split


def settle_splits(index: Index, tree: Tree, cfg: Any, stratified: bool) -> dict[str, list[str]] | None:
    """Rewrite `index.splits`. Returns the files on each side if a split had to be made."""
    splits, data = index.splits, cfg.PIPELINE.DATA
    train, val, test = (split_name(name) for name in (data.TRAIN_SPLIT, data.VAL_SPLIT, data.TEST_SPLIT))
    loose = splits.pop("", np.zeros(0, int))
    if list(splits) == ["default"] and "default" not in (train, val, test):  # CVAT's word for no split
        loose = splits.pop("default")
    for name in [name for name, images in splits.items() if not index.count_labels(images)]:
        tree.report("", None, f"the {name} split has no labels, so it is never scored or trained on", fatal=False)
        del splits[name]
    if train not in splits and train == "train" and "trainval" in splits:
        splits[train] = splits.pop("trainval")
    if train not in splits and train == "train" and len(loose):
        splits[train] = loose
    else:
        tree.count([index.files[image] for image in loose], "labelled images are in no split and are not used")
    may_score = keep_drafts_from_scoring(index, tree, {val, test} - {train}, data.get("SCORE_MODEL_LABELLED"))
    if train not in splits:
        return None
    leave_out_empty_drafts(index, tree, train)
    for name in {val, test} & splits.keys() - {train}:
        shared = np.intersect1d(splits[name], splits[train])
        if len(shared) == len(splits[name]):
            tree.report("", None, f"every image of {name} is in {train} too, so {name} is not used", fatal=False)
            del splits[name]
        else:
            tree.count([index.files[image] for image in shared], f"images are in both {train} and {name}")
    if val in splits or test in splits:
        return None
    pool = splits[train]
    if len(pool) < 2:
        raise UsageError(f"{tree.root} has one labelled image; training and testing need one each at least")
    held = np.zeros(len(pool), bool)
    held[may_score[pool]] = _hold_out(index, pool[may_score[pool]], cfg, stratified)
    splits[train], splits["val"] = pool[~held], pool[held]
    return {name: [index.files[image] for image in splits[name]] for name in (train, "val")}


def _hold_out(index: Index, pool: np.ndarray, cfg: Any, stratified: bool) -> np.ndarray:
    """Each file's own hash decides, so an image keeps its side when others are added."""
    files = [index.files[image] for image in pool]
    seed, fraction = cfg.PIPELINE.SEED, cfg.PIPELINE.DATA.VAL_FRACTION
    digests = b"".join(hashlib.sha256(f"{seed}/{file}".encode(errors="replace")).digest()[:4] for file in files)
    draws = np.frombuffer(digests, "<u4") / 2**32
    saved = saved_split(cfg)
    free = np.array([file not in saved for file in files])
    held = np.array([saved.get(file) == "val" for file in files])
    groups = index.labels[index.starts[pool]] if stratified else np.zeros(len(pool))
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        # Exact shares for each class need ranks, which shift as files come; the saved split then holds them still.
        share = round(fraction * len(members)) if stratified else (held | free & (draws < fraction))[members].sum()
        wanted = min(max(share, 1), len(members) - 1) - held[members].sum()
        candidates = members[free[members]]
        held[candidates[np.argsort(draws[candidates])][: max(wanted, 0)]] = True
    return held
