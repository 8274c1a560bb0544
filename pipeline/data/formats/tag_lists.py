"""Tags in a CSV file: a column for each tag, or one column with a list of them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.data.folder.names import is_image
from pipeline.data.folder.tree import BadLineError, Tree
from pipeline.data.formats.class_lists import COLUMNS, listed_entry
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.parsing import column_name, csv_rows

LIST_COLUMNS = ("tags", "tag", "labels", "classes", "categories", *COLUMNS["label"])
FILE_COLUMNS = (*COLUMNS["file"], "imageid", "id", "name")
MARKS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x"), True)
MARKS |= dict.fromkeys(("0", "0.0", "-1", "false", "no", "n", ""), False)
SEPARATORS = r"[,;|]"
NO_TAG = "-"  # stands in where an entry needs a label


class Table(NamedTuple):
    header: list[str]
    rows: list[tuple[int, list[str]]]
    file: int  # the places of its columns; -1 for one that it lacks
    split: int
    listed: int


def tag_lists(tree: Tree) -> list[str]:
    """The CSV files in whose first lines some cell names a photo, with its suffix or without."""

    def names_a_photo(file: str) -> bool:
        cells = (cell.strip() for cell in re.split(r'[,;\t"\r\n]', tree.head(file).decode(errors="replace")))
        return any(is_image(cell) or (cell in tree.images and not cell.isdecimal()) for cell in cells)

    return [file for file in tree.ending(".csv") if file.count("/") < 3 and names_a_photo(file)]


def read_tag_list(tree: Tree, file: str) -> Iterator[Entry]:
    """A photo may have several rows."""
    table = _table(tree, file)
    tags_of = _marked if table.listed < 0 else _listed
    entries: dict[str, Entry] = {}
    for (line, cells), tags in zip(table.rows, tags_of(tree, file, table), strict=True):
        written = cells[table.file]
        image = written if is_image(written) else tree.image_for(file, f"{written}.jpg") or written
        try:
            entry = listed_entry(
                tree, file, tree.path(image) if image != written else image, NO_TAG, _split(table, cells)
            )
        except BadLineError as error:
            tree.report(file, line, str(error).replace(f" {NO_TAG}'", "'"))
            continue
        entry.labels = []
        entry = entries.setdefault(entry.image, entry)
        entry.labels = list(dict.fromkeys([*entry.labels, *tags]))
    return iter(entries.values())


def _split(table: Table, cells: list[str]) -> str:
    return cells[table.split] if table.split >= 0 else ""


def _table(tree: Tree, file: str) -> Table:
    rows = list(csv_rows(tree, file))
    first = next((n for n, (_, cells) in enumerate(rows) if any(is_image(c) or c in tree.images for c in cells)), 0)
    header = rows[first - 1][1] if first else []
    words = list(map(column_name, header))

    def place(names: tuple[str, ...]) -> int:
        return next((words.index(name) for name in names if name in words), -1)

    body = [(line, cells + [""] * (max(len(header), 2) - len(cells))) for line, cells in rows[first:]]
    own, listed = max(place(FILE_COLUMNS), 0), place(LIST_COLUMNS)
    if len(header) <= 2 and listed < 0 and not (header and all(cells[1 - own].lower() in MARKS for _, cells in body)):
        listed = 1 - own
    return Table(header, body, own, place(COLUMNS["split"]), listed)


def _marked(tree: Tree, file: str, table: Table) -> Iterator[list[str]]:
    columns = {
        place: name for place, name in enumerate(table.header) if name and place not in (table.file, table.split)
    }
    tree.legend.declare(columns.values())
    for line, cells in table.rows:
        for place, name in columns.items():
            if cells[place].lower() not in MARKS:
                advice = "a tag's column holds 0 or 1; a column of lists is named `tags`"
                tree.report(file, line, f"{name} is {cells[place][:40]!r}, but {advice}")
        yield [name for place, name in columns.items() if MARKS.get(cells[place].lower())]


def _listed(tree: Tree, file: str, table: Table) -> Iterator[list[str]]:
    """A list in the last column may run on into further cells, if its commas have no quotes around them."""
    is_last = table.listed >= len(table.header) - 1
    texts = [
        ",".join(filter(None, cells[table.listed : None if is_last else table.listed + 1])) for _, cells in table.rows
    ]
    has_rows = len({cells[table.file] for _, cells in table.rows}) < len(texts)  # a row for each tag
    is_parted = has_rows or any(re.search(rf"{SEPARATORS}|^\[", text) for text in texts)
    by_spaces = not is_parted and any(" " in text for text in texts)
    if by_spaces:
        message = "spaces are taken to part its tags; if a tag has a space in its name, end some row's list with a |"
        tree.report(file, None, message, fatal=False)
    if not table.header and all(re.fullmatch(r"[01](,[01])+", text) for text in texts):
        tree.report(file, None, "its columns of 0 and 1 need a first line that names them")
    for text in texts:
        parts = text.split() if by_spaces else re.split(SEPARATORS, text.strip("[]"))
        yield list(filter(None, (part.strip().strip("'\"") for part in parts)))
