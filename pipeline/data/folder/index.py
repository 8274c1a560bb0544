"""The checked index of a dataset's images and labels, held in a few arrays so that loader workers share it uncopied."""

import hashlib
import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from easydict import EasyDict

from pipeline.data.folder.draft_digests import find_model_labelled
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.stores import ImageStore
from pipeline.data.formats.shapes import ImageEntry
from pipeline.types import Size, Truth

KEYPOINT_MARGIN = 0.1  # around keypoints with no box, as a share of their extent
MIN_KEYPOINT_MARGIN = 8  # pixels


class PackedStrings:
    """A list of strings in two arrays, which forked workers read without touching reference counts."""

    def __init__(self, strings: Iterable[str]) -> None:
        encoded = [string.encode("utf-8", "surrogatepass") for string in strings]
        self.data = b"".join(encoded)
        self.offsets = np.cumsum([0, *map(len, encoded)])

    def __getitem__(self, position: int) -> str:
        return self.data[self.offsets[position] : self.offsets[position + 1]].decode("utf-8", "surrogatepass")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def take(self, positions: np.ndarray) -> list[str]:
        return [self[position] for position in positions.tolist()]


class _Columns:
    """The entries' fields, appended end to end, so that no entry has to stay in memory."""

    def __init__(self) -> None:
        # One item for each image.
        self.files, self.label_files, self.masks, self.image_ids = (list[str]() for _ in range(4))
        self.sizes, self.signatures, self.label_counts = (array("q") for _ in range(3))
        self.normalised, self.is_model_labelled = array("b"), array("b")
        self.splits: dict[str, array[int]] = defaultdict(lambda: array("q"))
        # One item for each label.
        self.labels, self.lines = array("q"), array("q")
        self.boxes, self.keypoint_values = array("d"), array("d")
        self.outlines: list[str] = []
        self.details: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self.class_ids: dict[str, int] = {}

    def append(self, entry: ImageEntry, size: Size, signature: int) -> None:
        for split in entry.splits or [""]:
            self.splits[split].append(len(self.files))
        self.files.append(entry.image)
        self.label_files.append(entry.label_file)
        self.masks.append(entry.mask)
        # An id's first letter keeps its type: i7 is the number, and s7 the string.
        self.image_ids.append("" if entry.image_id is None else f"{type(entry.image_id).__name__[0]}{entry.image_id}")
        self.sizes.extend(size)
        self.signatures.append(signature)
        self.label_counts.append(len(entry.labels))
        self.normalised.append(entry.normalised)
        self.is_model_labelled.append(entry.is_model_labelled)
        for name, values in entry.details.items():
            self.detail(name).extend(values)
        self.labels.extend([self.class_ids.setdefault(name, len(self.class_ids)) for name in entry.labels])
        for shape in entry.shapes:
            self.lines.append(shape.line)
            self.boxes.extend(shape.box)
        if entry.keypoints:
            self.keypoint_values.extend(chain.from_iterable(entry.keypoints))
        if entry.outlines:
            self.outlines += map(json.dumps, entry.outlines)

    def detail(self, name: str) -> "array[float]":
        """Return a column of `details`, with zeros for the labels so far that lack it, as a review's may."""
        column = self.details[name]
        column.extend([0] * (len(self.labels) - len(column)))
        return column


class DatasetIndex:
    """Every image and label of a dataset. `labels`, `boxes` and `details` have a row for each label, image by image."""

    def __init__(
        self, entries: Iterable[ImageEntry], tree: FileTree, store: ImageStore, data_cfg: EasyDict, decode: bool
    ) -> None:
        """Index the entries, and report their faults to the tree. With `decode`, each image's pixels are checked."""
        self.store = store
        self.has_images = False
        columns = self._collect(entries, tree, data_cfg, decode)

        self.files = PackedStrings(columns.files)
        self.masks = PackedStrings(columns.masks)
        self.image_ids = PackedStrings(columns.image_ids)
        self.sizes = np.array(columns.sizes).reshape(-1, 2)
        self.signatures = np.array(columns.signatures)
        self.pixels_per_unit = np.where(np.array(columns.normalised, bool)[:, None], self.sizes[:, ::-1], 1)  # x, y
        self.splits = {name: np.array(images) for name, images in columns.splits.items()}

        self.image_of_label = np.repeat(np.arange(len(self.files)), columns.label_counts)
        self.labels: np.ndarray = self._map_classes(list(columns.class_ids), tree)[np.array(columns.labels, int)]
        self.boxes = np.array(columns.boxes).reshape(-1, 4)
        self.outlines = PackedStrings(columns.outlines)
        self.details = {name: np.array(columns.detail(name)) for name in columns.details}
        if columns.keypoint_values:
            self.details["keypoints"] = np.array(columns.keypoint_values).reshape(len(self.labels), -1, 3)
            self.details["keypoints"][..., :2] *= self.pixels_per_unit[self.image_of_label, None]

        kept = self.labels >= 0
        if columns.boxes:
            self.boxes *= np.tile(self.pixels_per_unit[self.image_of_label], 2)
            if columns.keypoint_values:
                self._add_boxes_around_keypoints()
            kept &= self._clip_boxes(tree, columns, kept)
            self.boxes = self.boxes[kept]
        self.labels = self.labels[kept]
        self.image_of_label = self.image_of_label[kept]
        self.details = {name: values[kept] for name, values in self.details.items()}
        self.raw_rows = np.flatnonzero(kept)  # each label's row before any was dropped, which `outlines` still goes by
        self.label_starts = np.searchsorted(self.image_of_label, np.arange(len(self.files) + 1))
        # Where a model found nothing it has often missed something, so such images do harm in training.
        self.is_empty_draft = self.is_model_labelled & (np.diff(self.label_starts) == 0)

    def _collect(self, entries: Iterable[ImageEntry], tree: FileTree, data_cfg: EasyDict, decode: bool) -> _Columns:
        """Return the columns of the entries whose images can be read."""
        columns = _Columns()
        corrupt, scaled_masks = [], []
        for entry in entries:
            if entry.image_missing:
                columns.append(entry, entry.size or (0, 0), signature=0)
                continue
            try:
                size = self.store.size(entry.image, data_cfg.MAX_MEGAPIXELS, decode or data_cfg.SKIP_CORRUPT)
            except ValueError as error:
                if data_cfg.SKIP_CORRUPT:
                    corrupt.append(entry.image)
                else:
                    is_damaged = any(words in str(error) for words in ("corrupt", "empty", "not a photo"))
                    advice = "; --opts DATA.SKIP_CORRUPT=true leaves such files out" if is_damaged else ""
                    tree.report(entry.image, f"{error}{advice}")
                continue
            if entry.size and entry.size != size:
                if entry.mask and _is_scaled_copy(entry.size, size):
                    scaled_masks.append(entry.mask)
                else:
                    _report_wrong_size(tree, entry, entry.size, size)
            self.has_images = True
            columns.append(entry, size, sum(map(self.store.signature, filter(None, (entry.image, entry.mask)))))
        tree.warn_files(corrupt, "unreadable images were left out")
        self.is_model_labelled = find_model_labelled(tree, columns.files, columns.label_files)
        self.is_model_labelled |= np.array(columns.is_model_labelled, bool)
        tree.warn_files(scaled_masks, "masks are scaled copies, and are brought to the size of their images")
        return columns

    def _map_classes(self, raw_names: list[str], tree: FileTree) -> np.ndarray:
        """Apply DATA.CLASS_MAP, and return each raw name's position in `class_names`, or -1 if it is dropped."""
        self.raw_class_names = [name.strip() for name in raw_names]
        mapped = list(map(tree.map_class, raw_names))
        self.class_names = [name for name in dict.fromkeys(mapped) if name is not None]
        class_ids = {name: class_id for class_id, name in enumerate(self.class_names)}
        return np.array([-1 if name is None else class_ids[name] for name in mapped], int)

    def _add_boxes_around_keypoints(self) -> None:
        """Give each object whose box has no area a box around its labelled keypoints."""
        keypoints = self.details["keypoints"]
        is_flat = (self.boxes[:, 2:] == self.boxes[:, :2]).any(1)
        for row in np.flatnonzero(is_flat & (keypoints[..., 2] > 0).any(1)):
            xy = keypoints[row, keypoints[row, :, 2] > 0, :2]
            margin = max(KEYPOINT_MARGIN * np.ptp(xy, axis=0).max(), MIN_KEYPOINT_MARGIN)
            self.boxes[row] = *(xy.min(0) - margin), *(xy.max(0) + margin)

    def _clip_boxes(self, tree: FileTree, columns: _Columns, is_used: np.ndarray) -> np.ndarray:
        """Sort each box's corners and clip it to its image. Return which boxes still have an area."""
        is_backwards = (self.boxes[:, :2] > self.boxes[:, 2:]).any(1)
        unclipped = np.sort(self.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        limits = np.where(self.sizes > 0, self.sizes, np.inf)[self.image_of_label, ::-1]
        self.boxes = unclipped.clip(0, np.tile(limits, 2))
        has_area = np.asarray((self.boxes[:, 2:] > self.boxes[:, :2]).all(1))
        for row in np.flatnonzero(is_used & ~has_area).tolist():
            name, box = self.class_names[self.labels[row]], ", ".join(f"{value:g}" for value in unclipped[row])
            message = f"the {name} box ({box}) has no area inside its image and is dropped"
            tree.report(columns.label_files[self.image_of_label[row]], message, columns.lines[row] or None, fatal=False)
        for is_affected, warning in (
            (is_backwards, "boxes were drawn backwards, and their corners are sorted"),
            ((np.abs(unclipped - self.boxes) > 1).any(1), "boxes reach outside their image and are clipped"),
        ):
            images = self.image_of_label[is_affected & has_area & is_used]
            tree.warn_files([columns.label_files[image] for image in images], warning)
        return has_area

    def fingerprint(self) -> str:
        """Return a digest of the labels, the splits, and each image's name, size and signature."""
        names = repr([self.class_names, list(self.splits)]).encode(errors="replace")
        digest = hashlib.sha256(self.files.data + names)
        for values in (self.sizes, self.signatures, self.labels, self.boxes, self.label_starts, *self.splits.values()):
            digest.update(values.tobytes())
        digest.update(self.outlines.data + self.details.get("keypoints", np.zeros(0)).tobytes())
        return digest.hexdigest()

    def rows(self, image: int) -> slice:
        return slice(self.label_starts[image], self.label_starts[image + 1])

    def truth(self, image: int) -> Truth:
        rows, image_id = self.rows(image), self.image_ids[image]
        height, width = self.sizes[image].tolist()
        return Truth(
            self.files[image],
            [self.class_names[label] for label in self.labels[rows]],
            self.boxes[rows],
            (height, width),
            {name: values[rows] for name, values in self.details.items()},
            int(image_id[1:]) if image_id.startswith("i") else image_id[1:] or None,
        )

    def outlines_of(self, image: int) -> list[Any]:
        """Return the outline of each of an image's labels, in the form that its entry gave."""
        return [json.loads(self.outlines[row]) for row in self.raw_rows[self.rows(image)]]

    def count_labels(self, images: np.ndarray, is_counted: np.ndarray | np.bool_ = np.True_) -> dict[str, int]:
        """Return how often each class occurs in those images. `is_counted` has a flag for each label of the index."""
        labels = self.labels[np.isin(self.image_of_label, images) & is_counted]
        counts = np.bincount(labels, minlength=len(self.class_names))
        return {name: int(count) for name, count in sorted(zip(self.class_names, counts, strict=True)) if count}


def _is_scaled_copy(size: Sequence[int], other: Sequence[int]) -> bool:
    """Return whether two sizes have one aspect ratio, but for rounding. One or two pixels less is a crop."""
    small, large = sorted((tuple(size), tuple(other)))
    return min(np.subtract(large, small)) > 2 and abs(small[0] * large[1] - small[1] * large[0]) <= max(large)


def _report_wrong_size(tree: FileTree, entry: ImageEntry, stated: Size, actual: Size) -> None:
    mismatch = f"{stated[1]}x{stated[0]}, but {entry.image} is {actual[1]}x{actual[0]}"
    if entry.mask:
        tree.report(entry.mask, f"a mask of {mismatch}")
        return
    message = f"states {mismatch}, which is used"
    if stated == actual[::-1]:
        message += "; if these labels were made without its EXIF rotation, they lie across the picture"
    tree.warn(entry.label_file, message)
