"""The base classes of a label format and of its writer."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.entry import ImageEntry
from pipeline.data.formats.pairing import pair_by_name
from pipeline.data.formats.parsing import report_faults
from pipeline.data.formats.shapes import AREA_KINDS, KEYPOINT, SKELETON, Shape

MAX_SAMPLED_FILES = 100
SaveFile = Callable[[str, str | bytes], object]  # takes a file's name in the draft's folder, and its content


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
    """Recognises and reads one format's label files."""

    name: ClassVar[str]  # as DATA.FORMAT has it, and of its config
    title: ClassVar[str]  # for messages
    suffix: ClassVar[str]  # of its label files
    head_pattern: ClassVar[bytes]  # which the start of such a file matches
    picks_its_files: ClassVar[bool] = False  # if so, `read` gets every file of the suffix, unrecognised
    readable_kinds: ClassVar[Collection[str]]  # of shape
    kind_patterns: ClassVar[dict[str, bytes]] = {}  # what shows that a file has shapes of each kind
    max_scanned_bytes: ClassVar[int] = 30_000_000  # of each file, for those patterns
    ignored_labels: ClassVar[tuple[str, ...]] = ()  # labels that mark a region to ignore, not a class
    writer: ClassVar[type[DraftWriter] | None] = None
    writable_kinds: ClassVar[Collection[str]] = ()  # of shape, which its drafts hold exactly

    def recognises(self, head: bytes) -> bool:
        """Return whether a file with this format's suffix and these first bytes is in this format."""
        return bool(re.match(self.head_pattern, head))

    def detect_kinds(self, tree: FileTree, files: list[str]) -> set[str]:
        """Return the kinds of shape in those label files, as far as that can be seen without parsing them."""
        if not self.kind_patterns:
            return set(self.readable_kinds)
        kinds: set[str] = set()
        for file in files:
            head = tree.head(file, self.max_scanned_bytes)
            kinds |= {kind for kind in self.kind_patterns.keys() - kinds if re.search(self.kind_patterns[kind], head)}
        return kinds

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        """Return the task for a folder with those kinds of shape. With more than one, the user must choose."""
        if AREA_KINDS.intersection(kinds) or not kinds:
            return ["boxes"]
        return ["keypoints" if {KEYPOINT, SKELETON}.intersection(kinds) else "classes"]

    def read(self, tree: FileTree, files: list[str]) -> Iterable[ImageEntry]:
        """Read the labels.

        Args:
            tree: The dataset's files. Faults are reported to it, and listed classes added to its metadata.
            files: The label files, by their names in the tree.

        Returns:
            An entry for each image, with every shape as it was drawn. A task converts those later.
        """
        raise NotImplementedError


class MultiImageFormat(LabelFormat):
    """A format whose files each label many images."""

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        for file in files:
            entries = []
            with report_faults(tree, file, f"not a {self.title} file"):
                entries = list(self.read_file(tree, file))
            yield from pair_by_name(tree, file, entries)

    def read_file(self, tree: FileTree, file: str) -> Iterable[ImageEntry]:
        """Return one file's entries, with each image's name as the file gives it."""
        raise NotImplementedError


def sample_files(files: list[str]) -> list[str]:
    """Return an evenly spread sample of the files."""
    return files[:: len(files) // MAX_SAMPLED_FILES + 1]
