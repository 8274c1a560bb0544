"""A list of images as a table: which column names the images, which line is the header, and where each image is."""

import os
import posixpath
import re
from collections.abc import Sequence
from itertools import product, zip_longest
from pathlib import Path

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import folder_of, is_image, stem
from pipeline.data.formats.label_studio import UPLOAD_PREFIX
from pipeline.data.formats.parsing import CsvRow, OtherFormatError, column_name, read_csv_rows
from pipeline.data.formats.table import Column, Table
from pipeline.data.formats.trial_tree import TrialTree

FILE_ALIASES = (
    "file",
    "filename",
    "filepath",
    "path",
    "image",
    "imagepath",
    "imagename",
    "img",
    "imageid",
    "id",
    "name",
)
CLASS_ALIASES = ("label", "class", "classname", "labelname", "labels", "category", "target")
LIST_ALIASES = ("tags", "tag", "labels", "classes", "categories", "choices", "choice")
PATH_AND_LABEL = re.compile(r"(.+?\.\w{2,4})[\s,;]+(\S.*)")
USUAL_SUFFIXES = (".jpg", ".png", ".jpeg")
MAX_PEEKED_ROWS = 50


def read_image_table(tree: FileTree, file: str) -> tuple[Table, Column]:
    """Return a CSV file, or lines of `path label`, with its column of images. Raise OtherFormatError if it has none."""
    if file.lower().endswith(".csv"):
        rows = list(read_csv_rows(tree, file))
    else:
        matches = ((line, text, PATH_AND_LABEL.fullmatch(text)) for line, text in tree.lines(file))
        rows = [(line, list(match.groups()) if match else [text]) for line, text, match in matches]
    position, start = _find_first_image(TrialTree(tree), file, [cells for _, cells in rows[:MAX_PEEKED_ROWS]])
    while start and _is_like_body(rows[start - 1][1], rows[start:], position):  # its image is missing
        start -= 1
    header = _choose_header(tree, file, rows[:start], rows[start:], position)
    table = Table(tree, file, header, [row for row in rows[start:] if not header or row[1] != header[1]])
    for line, _ in rows[:start]:
        if header and line > header[0]:
            table.note("this line names no image, and is not used", line)
    images = table.take([column for column in table.spare if column.number == position + 1])
    if not (images and table.spare):
        raise OtherFormatError("it gives no labels beside its images")
    return table, images[0]


def find_image(tree: FileTree, file: str, name: str) -> str | None:
    """Return the image that a list names. Its path starts at the list's folder, or else its name is looked for."""
    name = name.replace("\\", "/")
    suffixes = ("",) if is_image(name) else USUAL_SUFFIXES
    for subfolder, suffix in product(("", *tree.split_from_name(file), "images"), suffixes):
        candidate = tree.path(posixpath.join(folder_of(file), subfolder, name + suffix))
        if name and os.path.isfile(candidate):
            return Path(os.path.relpath(candidate, tree.root)).as_posix()
    return _search_by_name(tree, file, name) if name else None


def _search_by_name(tree: FileTree, file: str, name: str) -> str | None:
    """Return the photo with that name, unless the list means another of the folders or splits that are here."""
    path, list_splits = name if is_image(name) else f"{name}.jpg", tree.split_from_name(file)
    if not tree.has_photo(path):
        path = UPLOAD_PREFIX.sub("", f"/{path}")[1:]
    photo = tree.find_photo("/".join([*list_splits, file]), path)
    parent = posixpath.basename(folder_of(path))
    if photo is None or parent in photo.split("/") or name == stem(photo):
        return photo
    if parent and parent in map(posixpath.basename, tree.folders):
        return None
    is_in_another_split = tree.split_from_folder(photo) not in ((), list_splits)
    return None if is_in_another_split and tree.splits_with_folders.intersection(list_splits) else photo


def _find_first_image(tree: FileTree, file: str, rows: Sequence[list[str]]) -> tuple[int, int]:
    """Return the positions of the column that best names images, and of the first row in which it does."""
    stated = {column_name(key): meaning for key, meaning in tree.columns.items()}
    ranked = []
    for position, cells in enumerate(zip_longest(*rows, fillvalue="")):
        names = [cell for cell in dict.fromkeys(cells) if cell and column_name(cell) not in FILE_ALIASES]
        found = {name for name in names if find_image(tree, file, name)}
        images = found.union(filter(is_image, names))
        start = next((row for row, cell in enumerate(cells) if cell in images), 0)
        titles = set(map(column_name, cells[:start]))
        meanings = {stated[key] for key in (*titles, str(position + 1)) if key in stated}
        alias_rank = max((len(FILE_ALIASES) - FILE_ALIASES.index(t) for t in titles if t in FILE_ALIASES), default=0)
        # Any table has numbers, so those need more evidence.
        is_chance = all(map(str.isdecimal, images)) and not (meanings or alias_rank) and 2 * len(images) <= len(names)
        if images and not is_chance and meanings <= {"file"}:
            counts_rows = all(cell == str(number) for number, cell in enumerate(cells[start:]))
            rank = bool(meanings), any(map(is_image, found)), alias_rank, len(found), len(images), not counts_rows
            ranked.append((rank, -position, start))
    if not ranked:
        raise OtherFormatError("none of its columns names an image that is here")
    _, position, start = max(ranked)
    return -position, start


def _is_like_body(cells: list[str], body: Sequence[CsvRow], position: int) -> bool:
    """Return whether a row's cells, but for its image, are such as other rows have in those columns."""
    known = {pair for _, row in body for pair in enumerate(row)}
    others = {(column, cell) for column, cell in enumerate(cells) if cell and column != position}
    name = "".join(cells[position : position + 1])
    return bool(others and name) and others <= known and column_name(name) not in FILE_ALIASES


def _choose_header(
    tree: FileTree, file: str, above: Sequence[CsvRow], body: Sequence[CsvRow], position: int
) -> CsvRow | None:
    """Return the first of the rows that name most columns. Those above it are titles, and those below it notes."""
    filled = {column for _, cells in body for column, cell in enumerate(cells) if cell} - {position}

    def names_images(row: CsvRow) -> bool:
        return column_name("".join(row[1][position : position + 1])) in FILE_ALIASES

    def rank(row: CsvRow) -> tuple[bool, int]:
        names_labels = any(column_name(cell) in (*CLASS_ALIASES, *LIST_ALIASES) for cell in row[1])
        return names_images(row) and names_labels, sum(bool(cell) for n, cell in enumerate(row[1]) if n in filled)

    best = max(map(rank, above), default=(False, 0))
    if best == (False, 0):
        return None
    first, *others = (row for row in above if rank(row) == best)
    rival = None if names_images(first) else next(filter(names_images, others), None)
    if rival and len(filled) > 1:
        tree.report(file, f"both this line and line {rival[0]} could be the header; remove the other one", first[0])
    return rival or first
