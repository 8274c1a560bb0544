"""Masks as pictures in which each object has a number or a colour of its own."""

import re
from collections.abc import Iterator

import numpy as np
from PIL import Image

from pipeline.data.folder.names import PHOTO_FOLDER, folder_of, is_image, stem
from pipeline.data.folder.tree import Tree
from pipeline.data.formats import mask_files
from pipeline.data.formats import rle as runs
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.shapes import Shape
from pipeline.imaging.images import image_size

FOLDER = re.compile(r"(?i)(^|/)(SegmentationObject|instances?(_\w+)?)/")
UNNAMED = "object"
VOID = 255  # VOC draws it around each object
PER_CLASS = 1000  # Cityscapes and MOTS number an object class * 1000 + instance
MOST_OBJECTS = 5000
COLOUR_WEIGHTS = np.array([1 << 32, 1 << 24, 1 << 16])  # past 16 bits, so that no colour is read as a class


def instance_files(tree: Tree) -> list[str]:
    """Those in a folder that is named for instances."""
    files = [file for file in tree.files if is_image(file) and FOLDER.search(file)]
    return [file for file in files if not PHOTO_FOLDER.fullmatch(folder_of(file).rpartition("/")[2])]


def read_instances(tree: Tree, max_megapixels: float) -> Iterator[Entry]:
    """An object's class is the one that a mask of classes gives most of its pixels, if there is such a mask."""
    own = {file: tree.masks.get(file, stem(file)) for file in instance_files(tree)}
    tree.add_masks(own)
    palette, class_masks = mask_files.Palette(), {}
    if own and not all(map(mask_files.OF_OBJECTS.search, tree.masks)):
        palette, entries = mask_files.read(tree, max_megapixels)
        class_masks = {entry.image: entry.mask for entry in entries}
        tree.legend.classes = tree.legend.classes[1:] if 0 in palette.names else tree.legend.classes
    elif not own and mask_files.names_classes(tree):
        message = "the masks hold classes, which don't tell two objects apart; put masks of objects into instances/"
        return tree.report("", None, message)
    for file, name in (own or tree.masks).items():
        if not (image := tree.image_for(f"{folder_of(file)}/{name}.png".lstrip("/"))):
            continue
        entry = Entry(image, file, tree.listed_splits(image) or tree.split_of(file))
        try:
            image_size(tree.path(file), max_megapixels)
            classes = palette.read(tree.path(class_masks[image])) if image in class_masks else None
            _fill(entry, _numbers(tree.path(file)), classes, palette.names)
        except (ValueError, OSError, Image.DecompressionBombError) as error:
            tree.report(file, None, str(error))
            continue
        yield entry
    return None


def _numbers(path: str) -> np.ndarray:
    """Each pixel's object, with 0 for none."""
    with Image.open(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise ValueError("a JPEG mask has blurred numbers; export the masks as PNG")
        if len(image.getbands()) > 1:
            return np.asarray(image.convert("RGB")) @ COLOUR_WEIGHTS
        numbers = np.asarray(image).astype(np.int64)
        return np.where(numbers == VOID, 0, numbers) if image.mode == "P" else numbers


def _fill(entry: Entry, numbers: np.ndarray, classes: np.ndarray | None, names: dict[int, str]) -> None:
    present = np.unique(numbers[numbers > 0])
    if len(present) > MOST_OBJECTS:
        raise ValueError(f"it has {len(present)} levels, as a photo would; the most objects are {MOST_OBJECTS}")
    if classes is not None and classes.shape != numbers.shape:
        raise ValueError("it has another size than the mask of its classes")
    has_classes = len(present) > 0 and PER_CLASS <= present.max() < 1 << 16
    entry.size, entry.relative = (numbers.shape[0], numbers.shape[1]), True
    for number in present[present >= PER_CLASS] if has_classes else present:
        pixels, label = numbers == number, str(number // PER_CLASS) if has_classes else UNNAMED
        if classes is not None:
            label = names.get(int(np.bincount(classes[pixels]).argmax()), "")
        if label:
            entry.shapes.append(_in_shares(runs.painted(label, pixels), numbers.shape))


def _in_shares(shape: Shape, size: tuple[int, ...]) -> Shape:
    """So that a mask may be a scaled copy."""
    shape.box = np.divide(shape.box, size[::-1] * 2).tolist()
    return shape
