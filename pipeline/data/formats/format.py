"""The base classes of a label format and of its writer, and the pairing of labels with images."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import folder_of, stem
from pipeline.data.formats.parsing import (
    MALFORMED_ERRORS,
    OtherFormatError,
    UnreadableError,
    describe_fault,
)
from pipeline.data.formats.shapes import AREA_KINDS, KEYPOINT, SKELETON, ImageEntry, Shape
from pipeline.errors import DataError, UsageError

MAX_SAMPLED_FILES = 100
PEEKED_BYTES = 65536
LABEL_WORDS = re.compile(rb"(?i)\.(jpe?g|png|bmp|webp|tiff?)\b|image|annotation|label|filename")
SaveFile = Callable[[str, str | bytes], object]  # takes a file's name in the draft's folder, and its content
RowParser = Callable[[ImageEntry, str, int], None]  # takes the entry to fill, a row, and its line
FileReader = Callable[[str], Iterable[ImageEntry]]


class Draft(NamedTuple):
    """One photo with a model's answer as its shapes, which are in pixels."""

    stem: str  # its path without the suffix, which no other photo of the draft has in any spelling
    suffix: str
    content: bytes
    size: Sequence[int]
    shapes: list[Shape]
    split: str = ""  # if the photos have splits that the draft is to keep


@dataclass
class DraftWriter:
    """Writes a folder of drafts in one format."""

    classes: list[str]
    keypoint_names: list[str]
    save: SaveFile

    def add(self, draft: Draft) -> None:
        """Save one photo, and save or remember its labels."""
        raise NotImplementedError

    def finish(self) -> None:
        """Save what needs all the photos."""


class LabelFormat:
    """Reads one format's label files. A file is recognised by trying `read_file` on it."""

    name: ClassVar[str]  # as DATA.FORMAT has it, and of its config
    title: ClassVar[str]  # for messages
    suffix: ClassVar[str]  # of its label files
    ignored_labels: ClassVar[tuple[str, ...]] = ()  # labels that mark a region to ignore, not a class
    writer: ClassVar[type[DraftWriter] | None] = None
    writable_kinds: ClassVar[Collection[str]] = ()  # of shape, which its drafts hold exactly

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        """Return the task for a folder with those kinds of shape. With more than one, the user must choose."""
        if AREA_KINDS.intersection(kinds) or not kinds:
            return ["boxes"]
        return ["keypoints" if {KEYPOINT, SKELETON}.intersection(kinds) else "classes"]

    def read_file(self, tree: FileTree, file: str) -> Iterable[ImageEntry]:
        """Return one file's entries, with each image's name as the file gives it, or raise OtherFormatError."""
        raise NotImplementedError

    def file_reader(self, tree: FileTree) -> FileReader:
        """Return `read_file` for a tree. A format whose files share settings reads those here, once."""
        return partial(self.read_file, tree)

    def read_or_report(self, tree: FileTree, file: str) -> list[ImageEntry]:
        """Return a file's entries, or none after reporting its fault. Other formats' files are passed over."""
        try:
            return list(self.read_file(tree, file))
        except MALFORMED_ERRORS as error:
            is_stray = isinstance(error, OtherFormatError) or (
                isinstance(error, UnreadableError) and not may_hold_labels(tree, file)
            )
            if not is_stray:
                tree.report(file, describe_fault(error, f"not a {self.title} file"), getattr(error, "lineno", None))
            return []

    def read(self, tree: FileTree, files: list[str]) -> Iterable[ImageEntry]:
        """Read the labels.

        Args:
            tree: The dataset's files. Faults are reported to it, and listed classes added to its metadata.
            files: All files with the format's suffix, by their names in the tree.

        Returns:
            An entry for each image, with every shape as it was drawn. A task converts those later.
        """
        raise NotImplementedError


class MultiImageFormat(LabelFormat):
    """A format whose files each label many images."""

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        has_entries = False
        for file in files:
            entries = self.read_or_report(tree, file)
            has_entries |= bool(entries)
            yield from pair_by_name(tree, file, entries)
        if not (has_entries or tree.problems):
            raise UsageError(f"{tree.root} holds no {self.title} file that labels any image")


class RowFormat(LabelFormat):
    """A format with a text file for each image, and a row for each object."""

    suffix = ".txt"

    def read_file(self, tree: FileTree, file: str) -> list[ImageEntry]:
        return read_rows(tree, file, self.add_row)

    def add_row(self, entry: ImageEntry, text: str, line: int) -> None:
        """Add a row's shape to the entry, or raise OtherFormatError if the row is nothing like this format's."""
        raise NotImplementedError


def add_rows(tree: FileTree, entry: ImageEntry, add_row: RowParser) -> bool:
    """Fill an entry from its label file, and report the rows that fail. Return whether half are in the format."""
    num_rows = num_foreign = 0
    for line, text in tree.lines(entry.label_file):
        num_rows += 1
        try:
            add_row(entry, text, line)
        except LabelError as error:
            tree.report(entry.label_file, str(error), line)
            num_foreign += isinstance(error, OtherFormatError)
    return num_rows > 0 and 2 * num_foreign <= num_rows


def read_rows(tree: FileTree, file: str, add_row: RowParser) -> list[ImageEntry]:
    """Return the one entry of a text file, or raise OtherFormatError if its rows don't show it to be in the format."""
    entry = ImageEntry("", file)
    if not add_rows(tree, entry, add_row):
        raise OtherFormatError("it has no rows of this format")
    return [entry]


def sample_files(files: list[str]) -> list[str]:
    return files[:: len(files) // MAX_SAMPLED_FILES + 1]


def may_hold_labels(tree: FileTree, file: str) -> bool:
    """Return whether a file that can't be read is named for a photo or a split, or starts to speak of pictures."""
    head = tree.head(file, PEEKED_BYTES).replace(b"\0", b"")
    return bool(tree.has_photo(file) or tree.split_from_name(file) or LABEL_WORDS.search(head))


def pair_by_stem(
    tree: FileTree, files: Sequence[str], title: str, image_names: Mapping[str, str] | None = None
) -> Iterator[ImageEntry]:
    """Yield an empty entry for each label file with the image of its stem, or else of its name in `image_names`."""
    if not files:
        raise DataError(tree.faults) if tree.faults else UsageError(f"{tree.root} holds no {title} label files")
    orphans, paired = [], set()
    for file in files:
        name = (image_names or {}).get(file, "")
        image = tree.find_photo(file, name if stem(name) == stem(file) or not tree.has_photo(file) else "")
        if image is None and tree.needs_images:
            orphans.append(file)
            continue
        paired.add(image)
        yield ImageEntry(image or file, file, tree.splits_from_lists(file), image_missing=image is None)
    if len(orphans) == len(files):
        raise UsageError(f"{tree.root} has {len(files)} label files, such as {files[0]}, but no image for any")
    tree.warn_files(orphans, "label files have no image and are not used")
    warn_unpaired_photos(tree, paired, "label file")


def warn_unpaired_photos(tree: FileTree, paired: Collection[str | None], missing: str) -> None:
    """Warn of photos that lie among the paired ones, but lack a label file or a mask."""
    folders = {folder_of(image) for image in paired if image}
    unpaired = [file for file in tree.photos() if file not in paired and folder_of(file) in folders]
    tree.warn_unlabelled(unpaired, len(paired), f"have no {missing} and are not used", f"give each an empty {missing}")


def pair_by_name(tree: FileTree, file: str, entries: Collection[ImageEntry]) -> Iterator[ImageEntry]:
    """Yield the entries of a file that labels many images, each with the image that its name points to."""
    missing, faults = [], []
    for entry in entries:
        name = entry.image.replace("\\", "/")
        image = tree.find_photo("/".join([*entry.splits, file]), name)
        if image and _is_in_another_split(tree, image, name, entry.splits):
            faults.append(f"{name} is missing from {entry.splits[0]}; {image} is another split's")
        elif image is None and tree.needs_images:
            missing.append(name)
        else:
            entry.image = image or name
            entry.image_missing = image is None
            entry.splits = entry.splits or tree.split_from_folder(entry.image)
            yield entry
    for fault in faults:
        tree.report(file, fault)
    if missing:
        tree.warn(file, f"{len(missing)} of its {len(entries)} images are missing, such as {missing[0]}")


def _is_in_another_split(tree: FileTree, image: str, name: str, splits: Sequence[str]) -> bool:
    """Return whether the image lies in another split's folder, although its entry's split has a folder too."""
    actual = tree.split_from_folder(image)
    if not (splits and actual) or actual[0] == splits[0] or ("/" in name and f"/{image}".endswith(f"/{name}")):
        return False
    return splits[0] in tree.splits_with_folders
