"""What the datasets of rotated boxes and of instances share: outlines, rotation, and classes that swap in a flip."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.instance_masks import find_instance_masks, read_instance_masks
from pipeline.data.formats.kitti import KITTI
from pipeline.data.formats.recognition import detect_formats
from pipeline.data.formats.reviewed import with_reviews
from pipeline.data.formats.shapes import AREA_KINDS, BOX, ImageEntry, Shape, bounding_box, box_corners
from pipeline.data.layout import read_task_labels
from pipeline.data.samples.augment import flip_class_ids
from pipeline.data.samples.detection import DetectionDataset
from pipeline.data.samples.outlines import Outline
from pipeline.data.samples.targets import to_boxes
from pipeline.geometry import Warp


class OutlinedDataset(DetectionDataset):
    ignored_labels = (*DetectionDataset.ignored_labels, *KITTI.ignored_labels)
    augment_keys = (*DetectionDataset.augment_keys, "ROTATE")
    stand_ins: ClassVar[tuple[str, ...]] = ()  # the kinds of shape that will do where the labels have no outline at all

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        """Read every shape with an area, from label files or else from images of instance ids."""
        self.require_folder()
        tree.needs_outlines = True
        if has_only_mask_files(tree):
            entries = with_reviews(tree, read_instance_masks(tree, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS))
        else:
            entries = read_task_labels(tree, self.task, self.stand_ins)
        return map(_merge_groups, to_boxes(entries, tree))

    def check(self, tree: FileTree, splits: dict[str, np.ndarray]) -> None:
        augment, names = self.cfg.PIPELINE.AUGMENT, self.cfg.PIPELINE.DATA.CLASSES or self.index.class_names
        if (augment.FLIP or augment.FLIP_VERTICAL) and flip_class_ids(names) is None:
            tree.warn("", "images are not flipped, since a class with left or right in its name lacks its other side")
        super().check(tree, splits)

    @cached_property
    def flipped_ids(self) -> list[int]:
        return flip_class_ids(self.classes) or []

    @property
    def can_flip(self) -> bool:
        return bool(self.flipped_ids)

    @property
    def is_symmetric(self) -> bool:
        return super().is_symmetric and self.flipped_ids == list(range(len(self.classes)))

    def warp_labels(self, labels: np.ndarray, warp: Warp) -> np.ndarray:
        """Return the class ids, with left and right swapped if the warp flips."""
        if warp.scale.prod() > 0 or not self.can_flip:
            return labels
        return np.where(labels >= 0, np.take(self.flipped_ids, labels.astype(int).clip(0)), labels)


def has_only_mask_files(tree: FileTree) -> bool:
    """Return whether the folder's outlines are images, and no label file has any."""
    has_masks = bool(tree.masks or find_instance_masks(tree))
    return has_masks and not any(found.kinds & (AREA_KINDS - {BOX}) for found in detect_formats(tree).values())


def _merge_groups(entry: ImageEntry) -> ImageEntry:
    """Make the shapes of one class and one group into one object, and give each object its outline."""
    groups: dict[Hashable, list[int]] = {}
    for row, shape in enumerate(entry.shapes):
        groups.setdefault(row if shape.group is None else (shape.label, shape.group), []).append(row)
    objects = [[entry.shapes[row] for row in rows] for rows in groups.values()]
    entry.keep_shapes([rows[0] for rows in groups.values()])
    entry.outlines = list(map(_join_outlines, objects))
    for shape, pieces in zip(entry.shapes, objects, strict=True):
        if len(pieces) > 1:
            shape.box = bounding_box([value for piece in pieces for value in piece.box])
    return entry


def _join_outlines(pieces: Sequence[Shape]) -> Outline:
    parts: Outline = []
    # A box beside a real outline is only drawn around it.
    drawn = [piece.outline for piece in pieces if piece.kind != BOX and piece.outline]
    for outline in drawn or [[box_corners(piece.box)] for piece in pieces]:
        parts += [outline] if isinstance(outline, dict) else outline
    return parts
