"""A model's answers as labels for a person to correct: a folder for each format, with the photos as they came."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from pipeline.data.folder.draft_digests import make_digest_line, make_digest_list, sha256_hex
from pipeline.data.folder.names import folder_of
from pipeline.data.formats import FORMATS
from pipeline.data.formats.format import Draft, SaveFile
from pipeline.data.formats.shapes import Shape
from pipeline.log import log
from pipeline.types import Answer

MAX_STEM_BYTES = 200


class ShapeConverter(NamedTuple):
    """How a task's answers become drawn shapes."""

    kind: str  # of shape, which a format must be able to write
    # Takes an answer, the photo's size, and the names of the classes and of the keypoints.
    convert: Callable[[Answer, Sequence[int], Sequence[str], Sequence[str]], list[Shape]]


def with_scores(shapes: list[Shape], answer: Answer) -> list[Shape]:
    """Give each shape the score at its place in the answer, if that has scores."""
    for shape, score in zip(shapes, answer.get("scores", ()), strict=False):
        shape.score = round(float(score), 4)
    return shapes


class DraftExporter:
    """Writes answers in each of the named formats that can hold them, through `save(name, content)`."""

    def __init__(
        self,
        formats: Collection[str],
        to_shapes: ShapeConverter,
        classes: Sequence[str],
        keypoint_names: Sequence[str],
        save: SaveFile,
    ) -> None:
        self.to_shapes = to_shapes
        self.classes = list(classes)
        self.keypoint_names = list(keypoint_names)
        self.save = save
        capable = {fmt.name: fmt.writer for fmt in FORMATS if fmt.writer and to_shapes.kind in fmt.writable_kinds}
        if incapable := " and ".join(sorted(set(formats) - capable.keys())):
            log.warning(f"PREDICT.DRAFTS: {incapable} can't hold {to_shapes.kind}; {' and '.join(capable)} can")
        self.writers = {
            name: capable[name](self.classes, self.keypoint_names, partial(self._save_in_folder, name))
            for name in sorted(capable.keys() & formats)
        }
        self._digests: dict[str, set[str]] = defaultdict(set)  # the lines for each folder's label files
        self._photo: bytes | None = None  # the one that is being written
        self._taken_stems = {("", "classes")}  # by split; classes.txt's is taken in all

    def add(self, stem: str, suffix: str, content: bytes, size: Sequence[int], answer: Answer, split: str = "") -> None:
        """Write one photo, whose file holds `content`, with the answer as its labels."""
        shapes = self.to_shapes.convert(answer, size, self.classes, self.keypoint_names)
        draft = Draft(self._claim_stem(stem, split), suffix, content, size, shapes, split)
        self._photo = content
        for writer in self.writers.values():
            writer.add(draft)
        self._photo = None

    def finish(self) -> list[str]:
        """Write what follows the last photo, and return the names of the formats that were written."""
        for writer in self.writers.values():
            writer.finish()
        return list(self.writers)

    def mark_as_model_labelled(self) -> None:
        """Put a list of the label files' digests into each folder that has some."""
        for folder, digests in self._digests.items():
            name, text = make_digest_list(digests)
            self.save(f"{folder}/{name}", text)

    def _save_in_folder(self, folder: str, name: str, content: str | bytes) -> None:
        file = f"{folder}/{name}"
        self.save(file, content)
        if isinstance(content, str):  # photos come as bytes
            self._digests[folder_of(file)].add(make_digest_line(file, content, self._photo))

    def _claim_stem(self, stem: str, split: str) -> str:
        """Return the stem for a photo and its labels: the given one or, if that is long or taken, one with a hash."""
        folder, slash, name = stem.rpartition("/")
        encoded = os.fsencode(name)
        if len(encoded) > MAX_STEM_BYTES or {(split, stem.casefold()), ("", stem.casefold())} & self._taken_stems:
            digest = sha256_hex(os.fsencode(stem))[:8]
            stem = f"{folder}{slash}{encoded[:MAX_STEM_BYTES].decode(errors='ignore')}~{digest}"
        self._taken_stems.add((split, stem.casefold()))
        return stem
