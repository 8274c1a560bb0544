"""DOTA's format: a text file for each image, with four corners, a class and perhaps `difficult` on each row."""

import re
from collections.abc import Collection, Iterator

from pipeline.data.folder.names import stem
from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Format
from pipeline.data.formats.pairing import paired
from pipeline.data.formats.shapes import ROTATED, rotated

HEADING = re.compile(r"(?i)(imagesource|gsd|acquisition dates)\s*:")


class Dota(Format):
    name = "dota"
    title = "DOTA"
    suffix = ".txt"
    sign = rb"\s*((?i:imagesource|gsd)\s*:|(-?[\d.]+(e[-+]?\d+)?[ \t]+){8}[^\s\d.+-])"
    shares_suffix = False
    holds = (ROTATED,)

    def usual_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        return ["rotated"]

    def read(self, tree: Tree, files: list[str]) -> Iterator[Entry]:
        labels = [file for file in files if stem(file) in tree.images or self.recognises(tree.head(file))]
        for entry in paired(tree, labels, self.title):
            entry.details = {"difficult": []}
            for line, text in tree.lines(entry.label_file):
                try:
                    if not HEADING.match(text):
                        _add_row(entry, text.split(), line)
                except BadLineError as error:
                    tree.report(entry.label_file, line, str(error))
            yield entry


DOTA = Dota()


def _add_row(entry: Entry, words: list[str], line: int) -> None:
    if len(words) < 9:
        raise BadLineError(f"a row is x1 y1 x2 y2 x3 y3 x4 y4 class difficult, but this has {len(words)} columns")
    has_flag = len(words) > 9 and words[-1].isdecimal()
    entry.shapes.append(rotated(" ".join(words[8 : len(words) - has_flag]), numbers(words[:8]), line))
    entry.details["difficult"].append(float(has_flag and int(words[-1]) > 0))
