"""What a label format declares."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import ClassVar, NamedTuple

from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.shapes import AREAS, POINT, SKELETON, Shape

SAMPLED = 100  # files of one suffix that are looked at
Save = Callable[[str, str | bytes], None]  # writes a file into the draft's folder


class Draft(NamedTuple):
    """One photo with a model's answer as its shapes, which are in pixels."""

    stem: str  # its path without the suffix, which no other photo of the draft has in any spelling
    suffix: str
    content: bytes
    size: Sequence[int]
    shapes: list[Shape]
    split: str = ""  # if the photos have splits that the draft is to keep


class Writer:
    """Writes one draft. `points` are the names of each object's keypoints."""

    def __init__(self, classes: Sequence[str], points: Sequence[str], save: Save) -> None:
        self.classes, self.points, self.save = list(classes), list(points), save

    def add(self, draft: Draft) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """After the last photo."""


class Format:
    name: ClassVar[str]  # of its config too
    title: ClassVar[str]
    suffix: ClassVar[str]  # of its label files
    sign: ClassVar[bytes]  # a pattern that the start of such a file matches
    shares_suffix: ClassVar[bool] = True  # if not, `read` gets every file of the suffix, and none is looked into first
    holds: ClassVar[Collection[str]]  # the kinds of shape that it can express
    ignored_labels: ClassVar[tuple[str, ...]] = ()  # labels that mark a region to ignore, not a class
    writer: ClassVar[type[Writer] | None] = None
    writes: ClassVar[Collection[str]] = ()  # the kinds of shape that its drafts hold exactly

    def recognises(self, head: bytes) -> bool:
        """Whether a file of its suffix that starts so is one of its own."""
        return bool(re.match(self.sign, head))

    def kinds_in(self, tree: Tree, files: list[str]) -> set[str]:
        """The kinds of shape in those files of its own, as far as that can be seen quickly."""
        return set(self.holds)

    def usual_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        """The task that a folder with those kinds gets unasked. With more than one, the user must choose."""
        if AREAS.intersection(kinds) or not kinds:
            return ["boxes"]
        return ["keypoints" if {POINT, SKELETON}.intersection(kinds) else "classes"]

    def read(self, tree: Tree, files: list[str]) -> Iterable[Entry]:
        """An entry for each image, with every shape as it was drawn. Faults are reported to the tree."""
        raise NotImplementedError


def sampled(files: list[str]) -> list[str]:
    return files[:: len(files) // SAMPLED + 1]


def kinds_matching(tree: Tree, files: list[str], patterns: dict[str, bytes], length: int = 30_000_000) -> set[str]:
    """Each kind whose pattern is in the first bytes of some file."""
    found = set()
    for file in files:
        text = tree.head(file, length)
        found |= {kind for kind, pattern in patterns.items() if kind not in found and re.search(pattern, text)}
    return found
