"""Signs that the photos of one folder differ in their verdicts: label files, lists, and the photos' own names."""

import os
import re
from collections.abc import Sequence

from pipeline.data.folder.file_tree import MAX_TEXT_BYTES, FileTree
from pipeline.data.folder.names import stem
from pipeline.data.folder.part_names import DEFECT, parse_name

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml")
BINARY_TABLE_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet")
CELL = re.compile(rb"""[^,;|\t\r\n"'<>/\\]+""")
RANDOM_ID = re.compile(r"(?i)[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12,}")  # which may spell `bad`


def find_sign_of_labels(tree: FileTree, photos: Sequence[str]) -> str:
    """Return, in words, what speaks against the photos being all good, or ''."""
    names = {name for photo in photos for name in (photo.rpartition("/")[2], stem(photo))}
    encoded_names = set(map(os.fsencode, names))
    for file in tree.files_ending(*TEXT_SUFFIXES):
        if stem(file) in names and tree.head(file).strip():
            return f"{file} may label the photo of that name"
        if _has_cell(tree, file, encoded_names):
            return f"{file} lists its photos"
    if tables := tree.files_ending(*BINARY_TABLE_SUFFIXES):
        return f"{tables[0]} may list its photos"

    examples = {parse_name(RANDOM_ID.sub("", stem(photo))).verdicts: photo for photo in reversed(photos)}
    if len(examples) > 1 or any(DEFECT in verdicts for verdicts in examples):
        return f"its photos have verdicts in their names: {', '.join(sorted(examples.values()))}"
    return ""


def _has_cell(tree: FileTree, file: str, wanted: set[bytes]) -> bool:
    """Return whether a text in any format has one of those as a value, or as a value's first word."""
    text = tree.head(file, MAX_TEXT_BYTES).replace(b"\0", b"")
    cells = (match[0].strip() for match in CELL.finditer(text))
    return any(cell in wanted or cell.partition(b" ")[0] in wanted for cell in cells)
