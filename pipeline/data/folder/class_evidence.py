"""Whether a folder holds a class for each image. Any tree of photos could, so this guess needs evidence."""

import re
from collections import defaultdict

from PIL import Image

from pipeline.data.folder.names import PHOTO_FOLDER, folder_of, is_image, split_name, stem
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.class_lists import list_doubt, lists_images
from pipeline.data.formats.format import sampled
from pipeline.data.formats.tfrecord import SHARDS

MOST_LEVELS = 32  # in a picture that is a mask
MOST_PIXELS = 30_000_000  # of a picture that is looked into
LOOKED_AT = 3


def classes_or_doubt(tree: Tree) -> tuple[bool, str]:
    """Whether it can be read as classes, and what speaks against that, or ''."""
    if any(map(SHARDS.search, tree.files)):
        return True, ""
    lists = {file: list_doubt(tree, file) for file in sampled(tree.ending(".csv", ".txt")) if lists_images(tree, file)}
    if "" in lists.values():
        return True, ""
    of_lists = next((f"{file} {doubt}" for file, doubt in lists.items()), "")
    names = {folder_of(file).rpartition("/")[2] for file in tree.photos()}
    classes = [name for name in names if name and not PHOTO_FOLDER.fullmatch(name)]
    if len(classes) < 2 or all(split_name(name) in tree.split_names for name in classes):
        return False, of_lists
    return True, _label_files_beside(tree) or _masks_among(tree)


def _label_files_beside(tree: Tree) -> str:
    """Most photos have a file of their own that holds numbers, as boxes or points would be."""
    others = [file for file in tree.files if not is_image(file) and stem(file) in tree.images]
    if 2 * len({stem(file) for file in others}) < len(tree.images):
        return ""
    heads = [tree.head(file) for file in sampled(others)]
    numeric = sum(b"\0" in head or len(re.findall(rb"\d[\d.]*", head)) >= 4 for head in heads)
    return f"its photos have label files of an unknown format, such as {others[0]}" if 2 * numeric > len(heads) else ""


def _masks_among(tree: Tree) -> str:
    """One folder's pictures have the names of another's, and have few levels where those have many."""
    pairs = defaultdict(list)
    for first, *others in tree.images.values():
        for other in others[:LOOKED_AT]:
            pairs[folder_of(first), folder_of(other)].append((first, other))
    for shared in list(pairs.values())[: 3 * LOOKED_AT]:
        flat = {(_is_flat(tree.path(one)), _is_flat(tree.path(other))) for one, other in shared[:LOOKED_AT]}
        if flat in ({(True, False)}, {(False, True)}):
            photo, mask = shared[0] if flat == {(False, True)} else shared[0][::-1]
            return f"{mask} looks like a mask of {photo}; for masks, name the two folders images and masks"
    return ""


def _is_flat(path: str) -> bool | None:
    """Whether a picture has as few colours as a mask. None if that can't be told."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                return None
            return image.format != "JPEG" and image.convert("RGB").getcolors(MOST_LEVELS) is not None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
