"""From what a reader found to a checked index, held in a few arrays so that loader workers share it uncopied."""

import hashlib
import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from pipeline.data.folder.marks import model_labelled
from pipeline.data.folder.stores import Store
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.types import Truth

POINT_MARGIN, LEAST_MARGIN = 0.1, 8  # around points with no box: a share of their extent, and in pixels


class Strings:
    """A list of strings in two arrays."""

    def __init__(self, items: Iterable[str]) -> None:
        encoded = [item.encode("utf-8", "surrogatepass") for item in items]
        self.data, self.ends = b"".join(encoded), np.cumsum([0, *map(len, encoded)])

    def __getitem__(self, number: int) -> str:
        return self.data[self.ends[number] : self.ends[number + 1]].decode("utf-8", "surrogatepass")

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))


class Index:
    """Labels are numbers into `names`. Those of image n are the rows starts[n] to starts[n + 1]."""

    def __init__(self, entries: Iterable[Entry], tree: Tree, store: Store, data: Any, decode: bool) -> None:
        self.store, self.has_images = store, False
        self.scaled_masks: list[str] = []
        files, ids, origins, masks, outlines, skipped = (list[str]() for _ in range(6))
        written: dict[str, int] = {}
        sizes, signatures, counts, labels, lines, relative = (array("q") for _ in range(6))
        boxes, points = array("d"), array("d")
        details: dict[str, array[float]] = defaultdict(lambda: array("d"))
        members: dict[str, array[int]] = defaultdict(lambda: array("q"))
        for entry in entries:
            size = self._measure(entry, tree, data, decode, skipped)
            if size is None:
                continue
            self.has_images |= not entry.absent
            for split in entry.splits or [""]:
                members[split].append(len(files))
            files.append(entry.image)
            origins.append(entry.label_file)
            masks.append(entry.mask)
            ids.append("" if entry.image_id is None else f"{type(entry.image_id).__name__[0]}{entry.image_id}")
            sizes.extend(size)
            counts.append(len(entry.labels))
            relative.append(entry.relative)
            signatures.append(0 if entry.absent else sum(map(store.signature, filter(None, (entry.image, entry.mask)))))
            labels.extend([written.setdefault(name, len(written)) for name in entry.labels])
            for shape in entry.shapes:
                lines.append(shape.line)
                boxes.extend(shape.box)
            if entry.points:
                points.extend(chain.from_iterable(entry.points))
            if entry.outlines:
                outlines += map(json.dumps, entry.outlines)
            for name, values in entry.details.items():
                details[name].extend(values)
        tree.count(skipped, "unreadable images were left out")
        self.is_model_labelled = model_labelled(tree, origins)
        tree.count(self.scaled_masks, "masks are scaled copies, and are brought to the size of their images")
        self.files, self.ids, self.masks, self.outlines = (
            Strings(files),
            Strings(ids),
            Strings(masks),
            Strings(outlines),
        )
        self.sizes, self.signatures = np.array(sizes).reshape(-1, 2), np.array(signatures)
        self.splits = {name: np.array(rows) for name, rows in members.items()}
        self.owners = np.repeat(np.arange(len(files)), counts)  # the image of each label
        self.units = np.where(np.array(relative, bool)[:, None], self.sizes[:, ::-1], 1)  # the pixels in a written 1
        self.details = {name: np.array(values) for name, values in details.items()}
        self.boxes = np.array(boxes).reshape(-1, 4)
        if points:
            self.details["keypoints"] = np.array(points).reshape(len(labels), -1, 3)
            self.details["keypoints"][..., :2] *= self.units[self.owners, None]
        self.labels: np.ndarray = self._name_labels(np.array(labels, int), list(written), tree)
        kept = self.labels >= 0
        if boxes:
            self.boxes *= np.tile(self.units[self.owners], 2)
            if points:
                self._box_the_points()
            kept &= self._tidy_boxes(tree, origins, lines, kept)
            self.boxes = self.boxes[kept]
        self.labels, self.owners, self.written_rows = self.labels[kept], self.owners[kept], np.flatnonzero(kept)
        self.details = {name: values[kept] for name, values in self.details.items()}
        self.starts = np.searchsorted(self.owners, np.arange(len(files) + 1))

    def _name_labels(self, labels: np.ndarray, written: list[str], tree: Tree) -> np.ndarray:
        """Apply DATA.CLASS_MAP. A label that it drops becomes -1."""
        self.written_names, renamed = [name.strip() for name in written], list(map(tree.renamed, written))
        self.names = [name for name in dict.fromkeys(renamed) if name is not None]
        numbers = {name: number for number, name in enumerate(self.names)}
        return np.array([-1 if name is None else numbers[name] for name in renamed], int)[labels]

    def _measure(self, entry: Entry, tree: Tree, data: Any, decode: bool, skipped: list[str]) -> tuple[int, int] | None:
        if entry.absent:
            return entry.size or (0, 0)
        try:
            size = self.store.size(entry.image, data.MAX_MEGAPIXELS, decode or data.SKIP_CORRUPT)
        except ValueError as error:
            advice = (
                "; DATA.SKIP_CORRUPT leaves such files out" if "corrupt" in str(error) or "empty" in str(error) else ""
            )
            if data.SKIP_CORRUPT:
                skipped.append(entry.image)
            else:
                tree.report(entry.image, None, f"{error}{advice}")
            return None
        if entry.mask and entry.size != size and _is_scaled(entry.size or size, size):
            self.scaled_masks.append(entry.mask)
        elif entry.mask and entry.size != size:
            tree.report(entry.mask, None, f"a mask of {_sides(entry.size)}, but {entry.image} is {_sides(size)}")
        elif entry.size and entry.size != size:
            message = f"states {_sides(entry.size)}, but {entry.image} is {_sides(size)}, which is used"
            if entry.size == size[::-1]:
                message += "; if these labels were made without its EXIF rotation, they lie across the picture"
            tree.report(entry.label_file, None, message, fatal=False)
        return size

    def _box_the_points(self) -> None:
        """An object with labelled points whose box has no area gets one around those points."""
        points = self.details["keypoints"]
        is_flat = (self.boxes[:, 2:] == self.boxes[:, :2]).any(1)
        for row in np.flatnonzero(is_flat & (points[..., 2] > 0).any(1)):
            places = points[row, points[row, :, 2] > 0, :2]
            margin = max(POINT_MARGIN * np.ptp(places, axis=0).max(), LEAST_MARGIN)
            self.boxes[row] = *(places.min(0) - margin), *(places.max(0) + margin)

    def _tidy_boxes(self, tree: Tree, origins: list[str], lines: Sequence[int], wanted: np.ndarray) -> np.ndarray:
        """Sort each box's corners, and clip it to its image. Returns which have any area."""
        backwards = (self.boxes[:, :2] > self.boxes[:, 2:]).any(1)
        upright = np.sort(self.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        self.boxes = upright.clip(0, np.tile(np.where(self.sizes > 0, self.sizes, np.inf)[self.owners, ::-1], 2))
        kept = np.asarray((self.boxes[:, 2:] > self.boxes[:, :2]).all(1))
        for row in np.flatnonzero(wanted & ~kept).tolist():
            box = ", ".join(f"{value:g}" for value in upright[row])
            message = f"the {self.names[self.labels[row]]} box ({box}) has no area inside its image and is dropped"
            tree.report(origins[self.owners[row]], lines[row] or None, message, fatal=False)
        for rows, what in (
            (backwards, "boxes were drawn backwards, and their corners are sorted"),
            ((np.abs(upright - self.boxes) > 1).any(1), "boxes reach outside their image and are clipped"),
        ):
            tree.count([origins[owner] for owner in self.owners[rows & kept & wanted]], what)
        return kept

    def fingerprint(self) -> str:
        """Of the labels, and of each image's name, size and signature."""
        digest = hashlib.sha256(self.files.data + repr([self.names, list(self.splits)]).encode(errors="replace"))
        for values in (self.sizes, self.signatures, self.labels, self.boxes, self.starts, *self.splits.values()):
            digest.update(values.tobytes())
        digest.update(self.outlines.data + self.details.get("keypoints", np.zeros(0)).tobytes())
        return digest.hexdigest()

    def rows(self, image: int) -> slice:
        return slice(self.starts[image], self.starts[image + 1])

    def truth(self, image: int) -> Truth:
        rows, (height, width), code = self.rows(image), self.sizes[image].tolist(), self.ids[image]
        return Truth(
            self.files[image],
            [self.names[label] for label in self.labels[rows]],
            self.boxes[rows],
            (height, width),
            {name: values[rows] for name, values in self.details.items()},
            int(code[1:]) if code.startswith("i") else code[1:] or None,
        )

    def outlines_of(self, image: int) -> list[Any]:
        return [json.loads(self.outlines[row]) for row in self.written_rows[self.rows(image)]]

    def count_labels(self, images: np.ndarray, rows: Any = True) -> dict[str, int]:
        """How often each class occurs in those images. `rows` says, for each label, whether it counts."""
        counts = np.bincount(self.labels[np.isin(self.owners, images) & rows], minlength=len(self.names))
        return {name: int(count) for name, count in sorted(zip(self.names, counts, strict=True)) if count}


def _is_scaled(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two sizes have one shape, but for the smaller one's rounding. One or two pixels less is a crop."""
    small, large = sorted((tuple(one), tuple(other)))
    return min(np.subtract(large, small)) > 2 and abs(small[0] * large[1] - small[1] * large[0]) <= max(large)


def _sides(size: tuple[int, int] | None) -> str:
    return f"{size[1]}x{size[0]}" if size else "no size"
