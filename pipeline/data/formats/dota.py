"""DOTA's format: a text file for each image, with four corners, a class and perhaps `difficult` on each row."""

import math
import re
from collections.abc import Collection, Iterator, Sequence

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.formats.format import RowFormat, add_rows, pair_by_stem
from pipeline.data.formats.parsing import OtherFormatError, is_number, parse_floats, split_words
from pipeline.data.formats.shapes import ImageEntry, Shape
from pipeline.data.formats.trial_tree import TrialTree
from pipeline.data.formats.yolo_rows import MAX_NORMALISED

HEADER_LINE = re.compile(r"(?i)(imagesource|gsd|acquisition dates)\s*:")
ROW = "x1 y1 x2 y2 x3 y3 x4 y4 class difficult"
NUM_COORDS = 8
MAX_SKEW = 0.5  # of the shorter diagonal
DIFFICULT = re.compile(r"(?i)\d(\.0*)?|true|false")
WHOLE_NUMBER = re.compile(r"\d+(\.0*)?")


class Dota(RowFormat):
    name = "dota"
    title = "DOTA"

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        return ["rotated"]

    def read_file(self, tree: FileTree, file: str) -> list[ImageEntry]:
        entries = super().read_file(tree, file)
        rows = [split_words(text, NUM_COORDS) for _, text in tree.lines(file)]
        if 2 * sum(map(_is_other_numbers, rows)) > len(rows):
            raise OtherFormatError("its numbers are no corners of rectangles")
        return entries

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        label_files = [file for file in files if tree.has_photo(file) or self._has_rows(tree, file)]
        for entry in pair_by_stem(tree, label_files, self.title):
            entry.details = {"difficult": []}
            add_rows(tree, entry, self.add_row)
            yield entry

    def _has_rows(self, tree: FileTree, file: str) -> bool:
        return add_rows(TrialTree(tree), ImageEntry("", file), self.add_row)

    def add_row(self, entry: ImageEntry, text: str, line: int) -> None:
        if HEADER_LINE.match(text):
            return
        words = split_words(text, NUM_COORDS)
        if len(words) <= NUM_COORDS:
            raise OtherFormatError(f"a row is {ROW}, but this has {len(words)} columns")
        if sum(map(is_number, words[:8])) < 7 or not is_number(words[0]):
            raise OtherFormatError(f"a row is {ROW}, but this starts with {' '.join(words[:8])[:80]!r}")
        corners, names = parse_floats(words[:8]), words[8:]
        difficult = names.pop().lower() if len(names) > 1 and DIFFICULT.fullmatch(names[-1]) else "0"
        if all(map(is_number, names)):
            # YOLO's long rows are all numbers too, but in shares of the image's size.
            if len(names) > 1 or not WHOLE_NUMBER.fullmatch(names[0]) or max(corners[1:5]) <= MAX_NORMALISED:
                raise OtherFormatError(f"a row is {ROW}, with corners in pixels, but this has only other numbers")
            names = [names[0].partition(".")[0]]
        elif any(is_number(name) and not name.isdecimal() for name in names[1:]) or all(map(is_number, names[:2])):
            raise LabelError(
                f"a row is {ROW}, with 0 or 1 for difficult, but this ends in {' '.join(words[8:])[:80]!r}"
            )
        entry.shapes.append(Shape.from_corners(" ".join(names), corners, line))
        entry.details.setdefault("difficult", []).append(float(not difficult.startswith(("0", "false"))))


def _is_other_numbers(words: list[str]) -> bool:
    """Return whether a row of only numbers starts with no rectangle, or more likely with a class as YOLO's do."""
    try:
        values = parse_floats(words)
    except LabelError:
        return False
    if len(values) <= NUM_COORDS:
        return False
    diagonal = min(math.dist(values[0:2], values[4:6]), math.dist(values[2:4], values[6:8]))
    return _skew(values[:8]) > min(MAX_SKEW * diagonal, _skew(values[1:9]))


def _skew(corners: Sequence[float]) -> float:
    """Return how far four corners are from a parallelogram, whose diagonals meet in their middles."""
    x1, y1, x2, y2, x3, y3, x4, y4 = corners
    return math.hypot(x1 + x3 - x2 - x4, y1 + y3 - y2 - y4)
