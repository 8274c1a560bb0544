"""A model's answers as labels for a person to correct: a folder for each format, with the photos as they came."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from pipeline.data.folder.marks import digest_of, mark_for
from pipeline.data.folder.names import folder_of
from pipeline.data.formats import FORMATS
from pipeline.data.formats.format import Draft, Save
from pipeline.data.formats.shapes import Shape
from pipeline.log import log
from pipeline.types import Answer

LONGEST_STEM = 200  # bytes
BACKGROUND = "background"  # the class of the pixels that no shape covers


class ShapeConverter(NamedTuple):
    """How a task's answers become drawn shapes."""

    kind: str  # of shape, which a format must be able to write
    # Takes an answer, the photo's size, and the names of the classes and of the keypoints.
    convert: Callable[[Answer, Sequence[int], Sequence[str], Sequence[str]], list[Shape]]


class Drafts:
    """`save(name, content)` writes a file into the folder of drafts."""

    def __init__(
        self,
        formats: Collection[str],
        to_shapes: ShapeConverter,
        classes: Sequence[str],
        points: Sequence[str],
        save: Save,
    ) -> None:
        self.classes, self.points = list(classes), list(points)
        needed, self.shapes_of = to_shapes
        able = {each.name: each.writer for each in FORMATS if each.writer and needed in each.writes}
        if unable := sorted(set(formats) - able.keys()):
            log.warning(f"PREDICT.DRAFTS: {' and '.join(unable)} can't hold {needed}; {' and '.join(able)} can")
        self.save, self.digests = save, defaultdict[str, set[str]](set)  # of each folder's label files
        self.writers = {
            name: able[name](classes, points, partial(self._save, name)) for name in sorted(formats) if name in able
        }
        self.stems = {("", "classes")}  # those that are taken in each split, as classes.txt's is

    def add(self, stem: str, suffix: str, content: bytes, size: Sequence[int], answer: Answer, split: str = "") -> None:
        shapes = self.shapes_of(answer, size, self.classes, self.points)
        draft = Draft(self._own(stem, split), suffix, content, size, shapes, split)
        for writer in self.writers.values():
            writer.add(draft)

    def finish(self) -> list[str]:
        """Returns the formats that were written."""
        for writer in self.writers.values():
            writer.finish()
        return list(self.writers)

    def mark_as_model_labelled(self) -> None:
        for folder, digests in self.digests.items():
            name, text = mark_for(digests)
            self.save(f"{folder}/{name}", text)

    def _save(self, draft: str, name: str, content: str | bytes) -> None:
        self.save(f"{draft}/{name}", content)
        if isinstance(content, str):  # photos come as bytes
            self.digests[folder_of(f"{draft}/{name}")].add(digest_of(content.encode("utf-8", "backslashreplace")))

    def _own(self, stem: str, split: str) -> str:
        """A photo and its labels must keep one stem, so one that is long or taken is changed for both alike."""
        folder, slash, name = stem.rpartition("/")
        encoded = os.fsencode(name)
        if len(encoded) > LONGEST_STEM or {(split, stem.casefold()), ("", stem.casefold())} & self.stems:
            mark = hashlib.sha256(os.fsencode(stem)).hexdigest()[:8]
            stem = f"{folder}{slash}{encoded[:LONGEST_STEM].decode(errors='ignore')}~{mark}"
        self.stems.add((split, stem.casefold()))
        return stem
