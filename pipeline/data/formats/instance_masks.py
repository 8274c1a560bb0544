"""Masks as images with a number or a colour for each object."""

import re
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import PHOTO_FOLDER, folder_of, is_image, stem
from pipeline.data.formats import rle
from pipeline.data.formats.mask_files import NOT_CLASS_MASKS, pair_masks, read_class_masks
from pipeline.data.formats.palette import Palette, read_palette
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.formats.trial_tree import TrialTree
from pipeline.imaging.images import read_image_size

INSTANCE_FOLDER = re.compile(r"(?i)(^|/)(SegmentationObject|instances?(_\w+)?)/")
NUMBERED_MASKS = re.compile(r"(?i)(^|/)PedMasks/|_masks\.\w+$")  # as Penn-Fudan and Cellpose name masks of objects
MAX_TRIED_MASKS, MAX_TRIED_MEGAPIXELS = 30, 30
MIN_WHOLE_OBJECTS = 0.75  # the share of the numbers that mark one piece, if those are objects rather than classes
DEFAULT_CLASS = "object"
VOID_ID = 255  # VOC draws it around each object
IDS_PER_CLASS = 1000  # Cityscapes and MOTS number an object class * 1000 + instance
MAX_INSTANCES = 5000
COLOUR_WEIGHTS = np.array([1 << 32, 1 << 24, 1 << 16])  # past 16 bits, so that no colour is read as a class


def find_instance_masks(tree: FileTree) -> list[str]:
    files = [file for file in tree.files if is_image(file) and INSTANCE_FOLDER.search(file)]
    return [file for file in files if not PHOTO_FOLDER.fullmatch(folder_of(file).rpartition("/")[2])]


def do_masks_number_objects(tree: FileTree) -> bool:
    """Return whether the masks give each object a number of its own, rather than each class."""
    if find_instance_masks(tree):
        return all(map(NOT_CLASS_MASKS.search, tree.masks))
    if not (tree.masks and all(map(NUMBERED_MASKS.search, tree.masks))) or len(read_palette(TrialTree(tree)).names) > 1:
        return False
    has_several, is_whole = False, []
    for file in list(tree.masks)[:: len(tree.masks) // MAX_TRIED_MASKS + 1]:
        try:
            read_image_size(tree.path(file), MAX_TRIED_MEGAPIXELS)
            ids = _read_instance_ids(tree.path(file))
        except (ValueError, OSError, Image.DecompressionBombError):
            continue
        present = np.unique(ids[ids > 0])
        has_several |= len(present) > 1
        pieces = (cv2.connectedComponents((ids == number).astype(np.uint8))[0] - 1 for number in present[:10])
        is_whole += [count == 1 for count in pieces]
    return has_several and sum(is_whole) >= MIN_WHOLE_OBJECTS * len(is_whole)


def read_instance_masks(tree: FileTree, max_megapixels: float) -> Iterator[ImageEntry]:
    """Yield each photo's objects. If it has a class mask too, an object gets the class of most of its pixels."""
    instance_masks = {file: tree.masks.get(file, stem(file)) for file in find_instance_masks(tree)}
    tree.add_masks(instance_masks)
    palette, class_masks = Palette(), {}
    if instance_masks and not all(map(NOT_CLASS_MASKS.search, tree.masks)):
        palette, entries = read_class_masks(tree, max_megapixels)
        class_masks = {entry.image: entry.mask for entry in entries}
        if 0 in palette.names:  # the background
            tree.metadata.classes = tree.metadata.classes[1:]
    elif not instance_masks and len(read_palette(tree).names) > 1:
        message = "the masks hold classes, which don't tell two objects apart; put masks of objects into instances/"
        tree.report("", message)
        return
    for file, image in pair_masks(tree, instance_masks or tree.masks):
        entry = ImageEntry(image, file, tree.splits_from_lists(image) or tree.split_from_folder(file))
        try:
            read_image_size(tree.path(file), max_megapixels)
            class_mask = palette.read(tree.path(class_masks[image])) if image in class_masks else None
            _fill_entry(entry, _read_instance_ids(tree.path(file)), class_mask, palette.names)
        except (ValueError, OSError, Image.DecompressionBombError) as error:
            tree.report(file, str(error))
            continue
        yield entry


def _read_instance_ids(path: str) -> np.ndarray:
    """Return each pixel's object, with 0 for none."""
    with Image.open(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise ValueError("a JPEG mask has blurred numbers; export the masks as PNG")
        if len(image.getbands()) > 1:
            return np.asarray(image.convert("RGB")) @ COLOUR_WEIGHTS
        ids = np.asarray(image).astype(np.int64)
        return np.where(ids == VOID_ID, 0, ids) if image.mode == "P" else ids


def _fill_entry(entry: ImageEntry, ids: np.ndarray, class_mask: np.ndarray | None, names: dict[int, str]) -> None:
    present = np.unique(ids[ids > 0])
    if len(present) > MAX_INSTANCES:
        raise ValueError(f"it has {len(present)} levels, as a photo would; the most objects are {MAX_INSTANCES}")
    if class_mask is not None and class_mask.shape != ids.shape:
        raise ValueError("it has another size than the mask of its classes")
    ids_hold_classes = len(present) > 0 and IDS_PER_CLASS <= present.max() < 1 << 16
    if ids_hold_classes:
        present = present[present >= IDS_PER_CLASS]
    entry.size = ids.shape[0], ids.shape[1]
    entry.normalised = True  # so that a mask may be a scaled copy
    for instance_id in present:
        mask = ids == instance_id
        if class_mask is not None:
            label = names.get(int(np.bincount(class_mask[mask]).argmax()), "")
        else:
            label = str(instance_id // IDS_PER_CLASS) if ids_hold_classes else DEFAULT_CLASS
        if label:
            entry.shapes.append(rle.mask_to_shape(label, mask, normalised=True))
