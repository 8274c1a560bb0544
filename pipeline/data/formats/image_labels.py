"""Whether a folder with no label files has labels for whole images. Any photos could, so that needs evidence."""

import re
from collections import defaultdict
from typing import NamedTuple

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.looks import has_mask_colours
from pipeline.data.folder.names import PHOTO_FOLDER, canonical_split, folder_of, is_image, stem
from pipeline.data.formats.class_lists import find_lists
from pipeline.data.formats.format import sample_files
from pipeline.data.formats.recognition import find_unreadable
from pipeline.data.formats.tfrecord import SHARD_NAME

MAX_OPENED_PAIRS = 3  # of images, for each pair of folders


class Guess(NamedTuple):
    is_possible: bool  # whether the folder can be read as labels for whole images
    objection: str = ""  # what speaks against that
    are_tags: bool = False


def guess_image_labels(tree: FileTree) -> Guess:
    """Return what the folder's shards, lists of images or class folders show."""
    if any(map(SHARD_NAME.search, tree.files)):
        return Guess(True)
    folder_names = {folder_of(file).rpartition("/")[2] for file in tree.photos()}
    classes = [name for name in folder_names if name and not PHOTO_FOLDER.fullmatch(name)]
    has_class_folders = len(classes) > 1 and not all(canonical_split(name) in tree.split_names for name in classes)
    lists = find_lists(tree)
    if usable := [finding for finding in lists.values() if not finding.objection]:
        return Guess(True, are_tags=not has_class_folders and any(finding.has_tags for finding in usable))
    if has_class_folders:
        return Guess(
            True, _describe_unreadable(tree) or _describe_unknown_labels(tree) or _describe_unnamed_masks(tree)
        )
    for file, finding in lists.items():
        return Guess(False, f"{file} {finding.objection}")
    qualified = {name for name in folder_names if re.search(r"[_ -][^\W\d]", name) and not tree.first_split([name])}
    if len(classes) < 2 <= len({*classes, *qualified}):  # such as cat_images and dog_images
        return Guess(True, f"{min(qualified.difference(classes))} may be just a folder of photos")
    return Guess(False)


def _describe_unreadable(tree: FileTree) -> str:
    """Return an objection if a file that may hold the real labels is broken, and is no mere note; else ''."""
    faults = [
        fault
        for fault in find_unreadable(tree)
        if not fault.file.lower().endswith(".txt") or tree.has_photo(fault.file)
    ]
    return f"{faults[0].file} can't be read" if faults else ""


def _describe_unknown_labels(tree: FileTree) -> str:
    """Return an objection if most photos have a file that holds numbers, as boxes or keypoints would be; else ''."""
    sidecars = [file for file in tree.files if not is_image(file) and tree.has_photo(file)]
    if 2 * len(set(map(stem, sidecars))) < len(tree.photos_by_stem):
        return ""
    heads = [tree.head(file) for file in sample_files(sidecars)]
    num_numeric = sum(b"\0" in head or len(re.findall(rb"\d[\d.]*", head)) >= 4 for head in heads)
    if 2 * num_numeric <= len(heads):
        return ""
    return f"its photos have label files of an unknown format, such as {sidecars[0]}"


def _describe_unnamed_masks(tree: FileTree) -> str:
    """Return an objection if one folder's images look like masks of another's with the same names; else ''."""
    pairs_by_folders = defaultdict(list)
    for first, *others in tree.photos_by_stem.values():
        for other in others[:MAX_OPENED_PAIRS]:
            pairs_by_folders[folder_of(first), folder_of(other)].append((first, other))
    for pairs in list(pairs_by_folders.values())[: 3 * MAX_OPENED_PAIRS]:
        verdicts = {tuple(has_mask_colours(tree.path(file)) for file in pair) for pair in pairs[:MAX_OPENED_PAIRS]}
        if verdicts in ({(True, False)}, {(False, True)}):
            photo, mask = pairs[0] if verdicts == {(False, True)} else pairs[0][::-1]
            return f"{mask} looks like a mask of {photo}; for masks, name the two folders images and masks"
    return ""
