"""KITTI's object format: a text file for each frame, with a row of 15 or 16 columns for each object."""

import re
from collections.abc import Iterator

from pipeline.data.folder.names import stem
from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Format
from pipeline.data.formats.pairing import paired
from pipeline.data.formats.parsing import numeric_words
from pipeline.data.formats.shapes import BOX, Shape

TYPES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc", "DontCare")
SPELLINGS = {name.lower(): name for name in TYPES}


class Kitti(Format):
    name = "kitti"
    title = "KITTI"
    suffix = ".txt"
    shares_suffix = False
    holds = (BOX,)
    ignored_labels = ("DontCare",)

    def recognises(self, head: bytes) -> bool:
        numeric = numeric_words(head)
        return len(numeric) >= 15 and not numeric[0] and all(numeric[-14:])

    def read(self, tree: Tree, files: list[str]) -> Iterator[Entry]:
        texts = [file for file in files if stem(file) != "classes"]
        in_folders = [file for file in texts if {"label_2", "labels", "label"} & set(file.lower().split("/")[:-1])]
        labels = in_folders or [file for file in texts if stem(file) in tree.images and "calib" not in file.split("/")]
        # KITTI's own test.txt numbers the unlabelled frames of testing/ from 0 again.
        listed = [splits for members in tree.image_sets.values() for splits in members.values()]
        test_is_unlabelled = any("test" in splits and {"train", "val"} & set(splits) for splits in listed)
        for entry in paired(tree, labels, "KITTI"):
            entry.splits = [name for name in entry.splits if not (name == "test" and test_is_unlabelled)]
            _fill(entry, tree)
            yield entry


KITTI = Kitti()


def _fill(entry: Entry, tree: Tree) -> None:
    entry.details = {"truncation": [], "occlusion": []}
    for line, text in tree.lines(entry.label_file):
        name, *words = text.split()
        while len(words) > 14 and not _is_truncation(words[0]):  # a name with spaces
            name += f" {words.pop(0)}"
        try:
            if len(words) not in (14, 15):
                raise BadLineError(f"a KITTI row has 15 or 16 columns, not {len(words) + 1}")
            values = numbers(words)
        except BadLineError as error:
            tree.report(entry.label_file, line, str(error))
            continue
        entry.shapes.append(Shape(BOX, SPELLINGS.get(name.lower(), name), values[3:7], line))
        entry.details["truncation"].append(values[0])
        entry.details["occlusion"].append(values[1])


def _is_truncation(word: str) -> bool:
    return bool(re.fullmatch(r"-?([01]|[01]?[.,]\d*(e-?\d+)?|nan)", word, re.IGNORECASE))
