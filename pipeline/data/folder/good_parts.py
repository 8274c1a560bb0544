"""Telling good parts from defective ones by the names of their folders, for anomaly detection."""

import re

from pipeline.data.folder.names import folder_of
from pipeline.data.folder.tree import Tree

GOOD = re.compile(r"(?i)good|ok|okay|normal|pass(ed)?|(defect|fault)[_ -]?free|no[nt]?[_ -]?(defect\w*|faulty?)")
FAULTY = re.compile(r"(?i)bad|n[_ -]?o?[gk]|not[_ -]?(ok|good)|fail(ed)?|(defect|fault|anomal|abnormal|reject)\w*")


def in_folder_named(file: str, pattern: re.Pattern[str]) -> bool:
    """Return whether the name of some folder above the file matches the pattern."""
    return any(map(pattern.fullmatch, file.split("/")[:-1]))


def trains_on_good_only(tree: Tree) -> bool:
    """Return whether the layout is MVTec's: train/good/, and no other class beside it."""
    if not any(in_folder_named(f"{folder}/", GOOD) for folder in set(map(folder_of, tree.files))):
        return False
    train_photos = [file for file in tree.photos() if tree.split_of(file) == ("train",)]
    return bool(train_photos) and all(in_folder_named(file, GOOD) for file in train_photos)
