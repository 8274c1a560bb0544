"""DOTA's format: a text file for each image, with four corners, a class and perhaps `difficult` on each row."""

import re
from collections.abc import Collection, Iterator

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.formats.format import LabelFormat, add_rows, pair_by_stem
from pipeline.data.formats.parsing import parse_floats
from pipeline.data.formats.shapes import ROTATED, ImageEntry, Shape

HEADER_LINE = re.compile(r"(?i)(imagesource|gsd|acquisition dates)\s*:")


class Dota(LabelFormat):
    name = "dota"
    title = "DOTA"
    suffix = ".txt"
    head_pattern = rb"\s*((?i:imagesource|gsd)\s*:|(-?[\d.]+(e[-+]?\d+)?[ \t]+){8}[^\s\d.+-])"
    picks_its_files = True
    readable_kinds = (ROTATED,)

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        return ["rotated"]

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        label_files = [file for file in files if tree.has_photo(file) or self.recognises(tree.head(file))]
        for entry in pair_by_stem(tree, label_files, self.title):
            entry.details = {"difficult": []}
            yield add_rows(tree, entry, _add_row)


def _add_row(entry: ImageEntry, text: str, line: int) -> None:
    if HEADER_LINE.match(text):
        return
    words = text.split()
    if len(words) < 9:
        raise LabelError(f"a row is x1 y1 x2 y2 x3 y3 x4 y4 class difficult, but this has {len(words)} columns")
    difficult = int(words.pop()) if len(words) > 9 and words[-1].isdecimal() else 0
    entry.shapes.append(Shape.from_corners(" ".join(words[8:]), parse_floats(words[:8]), line))
    entry.details["difficult"].append(float(difficult > 0))
