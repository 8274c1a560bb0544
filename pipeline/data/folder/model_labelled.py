"""Which splits may have model-labelled images. A score on those shows only how well a model copies its teacher."""

from collections.abc import Collection

import numpy as np

from pipeline.data.folder.index import Index
from pipeline.data.folder.tree import Tree

FEWEST = 2  # images that people labelled: one to hold out, and one to train on


def keep_drafts_from_scoring(index: Index, tree: Tree, scored: Collection[str], is_asked: bool) -> np.ndarray:
    """Takes them out of the `scored` splits. Returns, for each image, whether it may be held out."""
    is_draft = index.is_model_labelled
    drafts = [index.files[image] for image in np.flatnonzero(is_draft).tolist()]
    if is_asked or (~is_draft).sum() < FEWEST:
        why = "DATA.SCORE_MODEL_LABELLED is on" if is_asked else "there are no others to validate and test on"
        doubt = "a score on those shows only how well a model copies its teacher"
        tree.count(drafts, f"images are model-labelled, and may be scored on, since {why}; {doubt}")
        return np.ones(len(is_draft), bool)
    advice = "unless you correct them, they teach more through --unlabelled"
    tree.count(drafts, f"images are model-labelled, so they are never validated or tested on; {advice}")
    for name in sorted(index.splits.keys() & scored):
        images = index.splits[name]
        tree.count([index.files[image] for image in images[is_draft[images]]], f"of them are left out of {name}")
        index.splits[name] = images[~is_draft[images]]
        if not len(index.splits[name]):
            del index.splits[name]
    return ~is_draft


def empty_drafts(index: Index) -> np.ndarray:
    """For each image, whether a model found nothing there. It has often missed something, so those teach harm."""
    return index.is_model_labelled & (np.diff(index.starts) == 0)


def leave_out_empty_drafts(index: Index, tree: Tree, train: str) -> None:
    images = index.splits[train]
    is_empty = empty_drafts(index)[images]
    files = [index.files[image] for image in images[is_empty]]
    tree.count(files, "model-labelled images have no label, and are not trained on")
    index.splits[train] = images[~is_empty]
