"""KITTI's object format: a text file for each frame, with a row of 15 or 16 columns for each object."""

import re
from collections.abc import Iterator

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import stem
from pipeline.data.formats.format import RowFormat, add_rows, pair_by_stem
from pipeline.data.formats.parsing import OtherFormatError, is_number, parse_floats
from pipeline.data.formats.shapes import BOX, ImageEntry, Shape

CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc", "DontCare")
SPELLINGS = {name.lower(): name for name in CLASSES}
TRUNCATION = re.compile(r"(?i)-?([01]|[01]?[.,]\d*(e-?\d+)?|nan)")  # the column after the class


class Kitti(RowFormat):
    name = "kitti"
    title = "KITTI"
    ignored_labels = ("DontCare",)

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
            add_rows(tree, entry, self.add_row)
            yield entry

    def add_row(self, entry: ImageEntry, text: str, line: int) -> None:
        name, *words = text.split()
        while len(words) > 14 and not TRUNCATION.fullmatch(words[0]):  # a name with spaces
            name += f" {words.pop(0)}"
        if len(words) not in (14, 15):
            fault = LabelError if len(words) > 15 and all(map(is_number, words)) else OtherFormatError
            raise fault(f"a KITTI row has 15 or 16 columns, not {len(words) + 1}")
        if sum(map(is_number, words)) < len(words) - 2:
            raise OtherFormatError("a KITTI row is a class, and then numbers")
        values = parse_floats(words)
        entry.shapes.append(Shape(BOX, SPELLINGS.get(name.lower(), name), values[3:7], line))
        entry.details.setdefault("truncation", []).append(values[0])
        entry.details.setdefault("occlusion", []).append(values[1])


KITTI = Kitti()
