"""From what a reader found to a checked index, held in a few arrays so that loader workers share it uncopied."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline import Truth

from ._stores import Store
from ._tree import Tree


@dataclass
class Entry:
    """One image and its labels, as every reader yields them."""

    image: str  # its name in the store
    label_file: str
    splits: Sequence[str] = ()
    labels: list[str] = field(default_factory=list)
    boxes: list[Sequence[float]] = field(default_factory=list)  # x1, y1, x2, y2; none for classification
    lines: list[int] = field(default_factory=list)  # of each box in the label file, or 0
    relative: bool = False  # the boxes are in shares of the image's size
    size: tuple[int, int] | None = None  # as the labels state it
    details: dict[str, list[float]] = field(default_factory=dict)
    image_id: int | str | None = None
    absent: bool = False  # there is no image file, which only scoring allows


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
        files, ids, origins, skipped = (list[str]() for _ in range(4))
        names: dict[str, int] = {}
        (sizes, lengths, counts, labels, lines), boxes = (array("q") for _ in range(5)), array("d")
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
            ids.append("" if entry.image_id is None else f"{type(entry.image_id).__name__[0]}{entry.image_id}")
            sizes.extend(size)
            lengths.append(0 if entry.absent else store.length(entry.image))
            counts.append(len(entry.labels))
            labels.extend([names.setdefault(name, len(names)) for name in entry.labels])
            lines.extend(entry.lines)
            height, width = size if entry.relative else (1, 1)
            for x1, y1, x2, y2 in entry.boxes:
                boxes.extend((x1 * width, y1 * height, x2 * width, y2 * height))
            for name, values in entry.details.items():
                details[name].extend(values)
        tree.count(skipped, "unreadable images were left out")
        self.files, self.ids, self.names = Strings(files), Strings(ids), list(names)
        self.sizes, self.lengths, self.labels = np.array(sizes).reshape(-1, 2), np.array(lengths), np.array(labels)
        self.boxes = np.array(boxes).reshape(-1, 4)
        self.details = {name: np.array(values) for name, values in details.items()}
        self.splits = {name: np.array(rows) for name, rows in members.items()}
        self.owners = np.repeat(np.arange(len(files)), counts)  # the image of each label
        if len(self.boxes):
            self._tidy_boxes(tree, origins, lines)
        self.starts = np.searchsorted(self.owners, np.arange(len(files) + 1))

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
        if entry.size and entry.size != size:
            message = f"states {entry.size[1]}x{entry.size[0]}, but {entry.image} is {size[1]}x{size[0]}, which is used"
            tree.report(entry.label_file, None, message, fatal=False)
        return size

    def _tidy_boxes(self, tree: Tree, origins: list[str], lines: Sequence[int]) -> None:
        """Clip each box to its image, and drop those with no area."""
        limits = np.tile(np.where(self.sizes > 0, self.sizes, np.inf)[self.owners, ::-1], 2)
        clipped = self.boxes.clip(0, limits)
        kept = (clipped[:, 2:] > clipped[:, :2]).all(1)
        for row in np.flatnonzero(~kept).tolist():
            box = ", ".join(f"{value:g}" for value in self.boxes[row])
            message = f"the {self.names[self.labels[row]]} box ({box}) has no area inside its image and is dropped"
            tree.report(origins[self.owners[row]], lines[row] or None, message, fatal=False)
        outside = kept & (np.abs(clipped - self.boxes) > 1).any(1)
        tree.count(
            [origins[owner] for owner in self.owners[outside]], "boxes reach outside their image and are clipped"
        )
        self.boxes, self.labels, self.owners = clipped[kept], self.labels[kept], self.owners[kept]
        self.details = {name: values[kept] for name, values in self.details.items()}

    def fingerprint(self) -> str:
        """Of the labels, and of each image's name, size and length in bytes, which copying leaves the same."""
        digest = hashlib.sha256(self.files.data + repr([self.names, list(self.splits)]).encode(errors="replace"))
        for values in (self.sizes, self.lengths, self.labels, self.boxes, self.starts, *self.splits.values()):
            digest.update(values.tobytes())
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

    def count_labels(self, images: np.ndarray) -> dict[str, int]:
        counts = np.bincount(self.labels[np.isin(self.owners, images)], minlength=len(self.names))
        return {name: int(count) for name, count in sorted(zip(self.names, counts, strict=True)) if count}
