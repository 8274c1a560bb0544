"""KITTI's object format: a text file for each frame, with a row of 15 or 16 columns for each object."""

import re
from collections.abc import Iterator

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import stem
from pipeline.data.formats.format import LabelFormat, add_rows, pair_by_stem
from pipeline.data.formats.parsing import find_numeric_words, parse_floats
from pipeline.data.formats.shapes import BOX, ImageEntry, Shape

CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc", "DontCare")
SPELLINGS = {name.lower(): name for name in CLASSES}
TRUNCATION = re.compile(r"(?i)-?([01]|[01]?[.,]\d*(e-?\d+)?|nan)")  # the column after the class


class Kitti(LabelFormat):
    name = "kitti"
    title = "KITTI"
    suffix = ".txt"
    picks_its_files = True
    readable_kinds = (BOX,)
    ignored_labels = ("DontCare",)

    def recognises(self, head: bytes) -> bool:
        is_numeric = find_numeric_words(head)
        return len(is_numeric) >= 15 and not is_numeric[0] and all(is_numeric[-14:])

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        texts = [file for file in files if stem(file) != "classes"]
        label_files = [file for file in texts if {"label_2", "labels", "label"} & set(file.lower().split("/")[:-1])]
        label_files = label_files or [file for file in texts if tree.has_photo(file) and "calib" not in file.split("/")]
        # KITTI's own test.txt numbers the unlabelled frames of testing/ from 0 again.
        listed = [splits for splits_by_stem in tree.image_sets.values() for splits in splits_by_stem.values()]
        test_is_unlabelled = any("test" in splits and {"train", "val"} & set(splits) for splits in listed)
        for entry in pair_by_stem(tree, label_files, self.title):
            if test_is_unlabelled:
                entry.splits = [split for split in entry.splits if split != "test"]
            entry.details = {"truncation": [], "occlusion": []}
            yield add_rows(tree, entry, _add_row)


KITTI = Kitti()


def _add_row(entry: ImageEntry, text: str, line: int) -> None:
    name, *words = text.split()
    while len(words) > 14 and not TRUNCATION.fullmatch(words[0]):  # a name with spaces
        name += f" {words.pop(0)}"
    if len(words) not in (14, 15):
        raise LabelError(f"a KITTI row has 15 or 16 columns, not {len(words) + 1}")
    values = parse_floats(words)
    entry.shapes.append(Shape(BOX, SPELLINGS.get(name.lower(), name), values[3:7], line))
    entry.details["truncation"].append(values[0])
    entry.details["occlusion"].append(values[1])
