"""Telling good parts from defective ones by the names of their folders, for anomaly detection."""

import re

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import folder_of

GOOD_FOLDER = re.compile(r"(?i)good|ok|okay|normal|pass(ed)?|(defect|fault)[_ -]?free|no[nt]?[_ -]?(defect\w*|faulty?)")
DEFECT_FOLDER = re.compile(
    r"(?i)bad|n[_ -]?o?[gk]|not[_ -]?(ok|good)|fail(ed)?|(defect|fault|anomal|abnormal|reject)\w*"
)


def is_in_folder(file: str, pattern: re.Pattern[str]) -> bool:
    """Return whether the name of some folder above the file matches the pattern."""
    return any(map(pattern.fullmatch, file.split("/")[:-1]))


def trains_on_good_only(tree: FileTree) -> bool:
    """Return whether the layout is MVTec's: train/good/, and no other class beside it."""
    if not any(is_in_folder(f"{folder}/", GOOD_FOLDER) for folder in set(map(folder_of, tree.files))):
        return False
    train_photos = [file for file in tree.photos() if tree.split_from_folder(file) == ("train",)]
    return bool(train_photos) and all(is_in_folder(file, GOOD_FOLDER) for file in train_photos)
