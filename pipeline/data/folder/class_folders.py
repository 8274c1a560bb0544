"""Whether a folder is a classification dataset. Any tree of photos could be, so this guess needs evidence."""

import re
from collections import defaultdict

from PIL import Image

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import PHOTO_FOLDER, canonical_split, folder_of, is_image, stem
from pipeline.data.formats.class_lists import is_image_list, why_not_class_list
from pipeline.data.formats.format import sample_files
from pipeline.data.formats.tfrecord import SHARD_NAME

MAX_MASK_COLOURS = 32
MAX_OPENED_PIXELS = 30_000_000
MAX_OPENED_PAIRS = 3  # of images, for each pair of folders


def guess_classification(tree: FileTree) -> tuple[bool, str]:
    """Return whether the folder can be read as a class for each image, and what speaks against that, or ''."""
    if any(map(SHARD_NAME.search, tree.files)):
        return True, ""
    lists = [file for file in sample_files(tree.files_ending(".csv", ".txt")) if is_image_list(tree, file)]
    objections = [why_not_class_list(tree, file) for file in lists]
    if "" in objections:
        return True, ""
    folder_names = {folder_of(file).rpartition("/")[2] for file in tree.photos()}
    classes = [name for name in folder_names if name and not PHOTO_FOLDER.fullmatch(name)]
    if len(classes) < 2 or all(canonical_split(name) in tree.split_names for name in classes):
        return False, f"{lists[0]} {objections[0]}" if lists else ""
    return True, _describe_unknown_labels(tree) or _describe_unnamed_masks(tree)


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
        verdicts = {tuple(_looks_like_mask(tree.path(file)) for file in pair) for pair in pairs[:MAX_OPENED_PAIRS]}
        if verdicts in ({(True, False)}, {(False, True)}):
            photo, mask = pairs[0] if verdicts == {(False, True)} else pairs[0][::-1]
            return f"{mask} looks like a mask of {photo}; for masks, name the two folders images and masks"
    return ""


def _looks_like_mask(path: str) -> bool | None:
    """Return whether an image has as few colours as a mask, or None if that can't be told."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_OPENED_PIXELS:
                return None
            return image.format != "JPEG" and image.convert("RGB").getcolors(MAX_MASK_COLOURS) is not None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
