"""A model's answers as labels for a person to correct: a folder for each format, with the photos as they came."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pipeline.data.folder.marks import digest_of, mark_for
from pipeline.data.folder.names import folder_of
from pipeline.data.formats import FORMATS, yolo
from pipeline.data.formats import rle as runs
from pipeline.data.formats.format import Draft, Save
from pipeline.data.formats.shapes import BOX, POINT, POLYGON, ROTATED, RUNS, TAG, Points, Shape, rotated
from pipeline.log import log

LONGEST_STEM = 200  # bytes
SURE_POINT = 0.1  # a point with a lower score is left unlabelled
BACKGROUND = "background"  # the class of the pixels that no shape covers
Answer = Mapping[str, Any]


def _tag(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    return [Shape(TAG, label) for label in answer["labels"][:1]]


def _boxes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    boxes = np.reshape(answer["boxes"], (-1, 4)).tolist()
    return [Shape(BOX, label, box) for label, box in zip(answer["labels"], boxes, strict=True)]


def _poses(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    shapes = _boxes(answer, size, classes, points)
    for shape, found in zip(shapes, answer.get("keypoints", ()), strict=False):
        shape.points = _sure_points(dict(zip(points, np.asarray(found).tolist(), strict=True)), size)
    return shapes


def _sure_points(scored: Points, size: Sequence[int]) -> Points:
    """As labels have them: x, y and 2, or zeros for a point that is doubtful or outside the photo."""
    return {
        name: (x, y, 2) if score >= SURE_POINT and 0 <= x <= size[1] and 0 <= y <= size[0] else (0, 0, 0)
        for name, (x, y, score) in scored.items()
    }


def _masks(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    labels = (label for label in answer["labels"] if label != BACKGROUND)
    return [runs.painted(label, answer["mask"] == classes.index(label)) for label in labels]


def _tags(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    return [Shape(TAG, label) for label in answer["labels"]]


def _turned(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    corners = np.reshape(answer["corners"], (-1, 8)).tolist()
    return [rotated(label, own) for label, own in zip(answer["labels"], corners, strict=True)]


def _objects(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    found = zip(answer["labels"], answer["masks"], answer["areas"], strict=True)
    return [runs.painted(label, runs.decode(mask)) for label, mask, area in found if area]


def _outlined(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    shapes = _boxes(answer, size, classes, points)
    return [
        Shape(POLYGON, shape.label, shape.box, outline=own)
        for shape, own in zip(shapes, answer["outlines"], strict=True)
    ]


# For each kind of answer: the kind of shape that a format must write, and the way to an answer's shapes.
SHAPES_OF = {
    "classes": (TAG, _tag),
    "boxes": (BOX, _boxes),
    "queries": (BOX, _boxes),
    "points": (POINT, _poses),
    "masks": (RUNS, _masks),
    "tags": (TAG, _tags),
    "rotated": (ROTATED, _turned),
    "instances": (RUNS, _objects),
    "outlines": (POLYGON, _outlined),
}


class Drafts:
    """`save(name, content)` writes a file into the folder of drafts."""

    def __init__(
        self, formats: Collection[str], kind: str, classes: Sequence[str], points: Sequence[str], save: Save
    ) -> None:
        self.classes, self.points = list(classes), list(points)
        needed, self.shapes_of = SHAPES_OF[kind]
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


def yolo_rows(kind: str, answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> str:
    """An answer with boxes, as the text of a YOLO label file."""
    return yolo.label_rows(SHAPES_OF[kind][1](answer, size, classes, points), size, classes)


def mark_of(label_files: Collection[str]) -> tuple[str, str]:
    """The name and the text of a file that marks label files with those texts as model-labelled."""
    return mark_for({digest_of(text.encode("utf-8", "backslashreplace")) for text in label_files})
