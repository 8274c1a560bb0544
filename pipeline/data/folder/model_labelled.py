"""Which splits may have model-labelled images. A score on those shows only how well a model copies its teacher."""

from collections.abc import Collection

import numpy as np

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.index import DatasetIndex

MIN_HUMAN_LABELLED = 2  # images: one to hold out, and one to train on


def drop_drafts_from_eval(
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


def find_empty_drafts(index: DatasetIndex) -> np.ndarray:
    """Return, for each image, whether a model found nothing there. It has often missed something, so those do harm."""
    return index.is_model_labelled & (np.diff(index.label_starts) == 0)


def drop_empty_drafts(index: DatasetIndex, tree: FileTree, split: str) -> None:
    warning = "model-labelled images have no label, and are not trained on"
    _drop_images(index, tree, split, find_empty_drafts(index), warning)


def _drop_images(index: DatasetIndex, tree: FileTree, split: str, is_dropped: np.ndarray, warning: str) -> None:
    images = index.splits[split]
    tree.warn_files(index.files.take(images[is_dropped[images]]), warning)
    index.splits[split] = images[~is_dropped[images]]
