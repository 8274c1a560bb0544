"""Telling good parts from faulty ones by the names of their folders."""

import re

from pipeline.data.folder.names import folder_of
from pipeline.data.folder.tree import Tree

GOOD = re.compile(r"(?i)good|ok|okay|normal|pass(ed)?|(defect|fault)[_ -]?free|no[nt]?[_ -]?(defect\w*|faulty?)")
FAULTY = re.compile(r"(?i)bad|n[_ -]?o?[gk]|not[_ -]?(ok|good)|fail(ed)?|(defect|fault|anomal|abnormal|reject)\w*")


def in_folder_named(file: str, names: re.Pattern[str]) -> bool:
    return any(map(names.fullmatch, file.split("/")[:-1]))


def has_only_good_to_train_on(tree: Tree) -> bool:
    """As MVTec's layout has: train/good/, and no other class beside it."""
    folders = {folder_of(file) for file in tree.files}
    if not any(in_folder_named(f"{folder}/", GOOD) for folder in folders):
        return False
    training = [file for file in tree.photos() if tree.split_of(file) == ("train",)]
    return bool(training) and all(in_folder_named(file, GOOD) for file in training)
