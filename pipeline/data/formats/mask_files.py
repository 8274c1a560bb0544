"""Masks as images: of class ids, or of the colours in a table."""

import re
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import folder_of
from pipeline.data.formats.format import warn_unpaired_photos
from pipeline.data.formats.palette import WHITE, Palette, read_palette
from pipeline.data.formats.shapes import IGNORE_INDEX, ImageEntry
from pipeline.errors import DataError, Problem
from pipeline.imaging.images import read_image_size

MAX_UNNAMED_CLASSES = 64  # more levels than that, with no names, are a blurred edge
MIN_GREY, MAX_GREY = 16, WHITE - 16  # other levels are about black or about white
EDGE_WINDOW = 7  # pixels, in which black and white meet
MIN_GREYS_ON_EDGES = 0.9  # the share that makes masks black and white with soft edges
NOT_CLASS_MASKS = re.compile(r"(?i)(^|/)(Segmentation(Object\w*|\w*Visualization)|instances?(_\w+)?)/")


def read_class_masks(tree: FileTree, max_megapixels: float) -> tuple[Palette, list[ImageEntry]]:
    """Return the masks' palette, and an entry for each photo whose labels are the classes in its mask."""
    palette = read_palette(tree)
    if tree.faults:
        raise DataError(tree.faults)
    masks = {mask: photo_stem for mask, photo_stem in tree.masks.items() if not NOT_CLASS_MASKS.search(mask)}
    mask_of_photo: dict[str, str] = {}
    entries = []
    ids_in: dict[str, list[int]] = {}  # the class ids in each mask
    grey_counts = np.zeros(2, int)
    for mask, photo in pair_masks(tree, masks):
        if mask_of_photo.setdefault(photo, mask) != mask:
            tree.report(mask, f"{mask_of_photo[photo]} is a mask of {photo} too; remove one")
        try:
            read_image_size(tree.path(mask), max_megapixels)
            pixels = palette.read(tree.path(mask))
        except (ValueError, OSError, Image.DecompressionBombError) as error:
            tree.report(mask, str(error))
            continue
        splits = tree.splits_from_lists(photo) or tree.split_from_folder(mask)
        entries.append(ImageEntry(photo, mask, splits, size=pixels.shape, mask=mask))
        ids_in[mask] = np.flatnonzero(np.bincount(pixels.ravel())).tolist()
        may_be_binary = len(palette.names) <= 2 and not palette.colours
        if may_be_binary and any(MIN_GREY <= level <= MAX_GREY for level in ids_in[mask]):
            grey_counts += _count_greys(pixels)
    photo_folders = {folder_of(photo) for name in masks.values() for photo in tree.photos_by_stem[name]}
    mask_folders = set(map(folder_of, masks)) - photo_folders
    orphans = [file for file in tree.photos() if folder_of(file) in mask_folders]
    tree.warn_files(orphans, "masks have no image and are not used")

    num_greys, num_on_edges = grey_counts
    palette.soft_edges = num_greys > 0 and num_on_edges >= MIN_GREYS_ON_EDGES * num_greys
    if palette.soft_edges:
        soft_masks = [mask for mask, levels in ids_in.items() if not set(levels) <= {0, WHITE}]
        tree.warn_files(soft_masks, "masks have grey pixels at their edges, which count as black or white")
        for mask, levels in ids_in.items():
            ids_in[mask] = sorted({WHITE if level > WHITE // 2 else 0 for level in levels})
    _name_unnamed_ids(tree, palette, set().union(*ids_in.values()))
    names = palette.names
    for entry in entries:
        entry.labels = [names[class_id] for class_id in ids_in[entry.mask] if class_id in names]
        if unnamed := sorted(set(ids_in[entry.mask]) - {*names, IGNORE_INDEX}):
            advice = f"--classes {unnamed[0]}=NAME names it, and --classes {unnamed[0]}= ignores it"
            tree.report(entry.mask, f"class number {unnamed[0]} has no name among the {len(names)}; {advice}")
    warn_unpaired_photos(tree, mask_of_photo, "mask")
    tree.metadata.add_classes(names.values())
    return palette, entries


def pair_masks(tree: FileTree, masks: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each mask that has a photo with the nearest one. `masks` gives each mask's photo's stem."""
    for mask, photo_stem in masks.items():
        if photo := tree.find_photo(f"{folder_of(mask)}/{photo_stem}.png".lstrip("/")):
            yield mask, photo


def _count_greys(pixels: np.ndarray) -> tuple[int, int]:
    """Count the grey pixels, and those of them that lie where black and white meet."""
    is_grey = (pixels >= MIN_GREY) & (pixels <= MAX_GREY)
    window = np.ones((EDGE_WINDOW, EDGE_WINDOW), np.uint8)
    is_edge = (cv2.erode(pixels, window) < MIN_GREY) & (cv2.dilate(pixels, window) > MAX_GREY)
    return int(is_grey.sum()), int((is_grey & is_edge).sum())


def _name_unnamed_ids(tree: FileTree, palette: Palette, ids: set[int]) -> None:
    """Name binary masks' two classes, and let other ids that no file names be their own names."""
    names = list(palette.names.values())
    if ids <= {0, WHITE} and WHITE in ids and len(names) <= 2:
        black, white = ["background", *(names or ["foreground"])][-2:]
        palette.names = {0: black, WHITE: white}
    elif not names and len(ids) > MAX_UNNAMED_CLASSES and WHITE in ids:
        message = f"the masks have {len(ids)} levels, as if they were blurred; if all are classes, add a classes.txt"
        raise DataError([Problem(str(tree.root), None, message)])
    for class_id in sorted(ids - {IGNORE_INDEX}):
        if not names or {str(class_id), "*"} & tree.class_map.keys():
            palette.names.setdefault(class_id, str(class_id))
