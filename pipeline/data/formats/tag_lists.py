"""Tags in a CSV file: a column for each tag, or one column with a list of them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import is_image
from pipeline.data.formats import class_lists
from pipeline.data.formats.entry import ImageEntry
from pipeline.data.formats.parsing import CsvRow, find_columns, read_csv_rows

COLUMN_ALIASES = {
    "file": (*class_lists.COLUMN_ALIASES["file"], "imageid", "id", "name"),
    "tags": ("tags", "tag", "labels", "classes", "categories", *class_lists.COLUMN_ALIASES["label"]),
    "split": class_lists.COLUMN_ALIASES["split"],
}
TRUE_CELLS = {"1", "1.0", "true", "yes", "y", "x"}
BOOLEAN_CELLS = TRUE_CELLS | {"0", "0.0", "-1", "false", "no", "n", ""}
TAG_SEPARATOR = r"[,;|]"


class _Table(NamedTuple):
    header: list[str]
    rows: list[CsvRow]
    columns: dict[str, int]  # the positions of `file` and, if it has them, of `tags` and `split`


def find_tag_lists(tree: FileTree) -> list[str]:
    """Return the CSV files in whose first lines some cell names a photo, with its suffix or without."""

    def names_a_photo(file: str) -> bool:
        cells = (cell.strip() for cell in re.split(r'[,;\t"\r\n]', tree.head(file).decode(errors="replace")))
        return any(is_image(cell) or (cell in tree.photos_by_stem and not cell.isdecimal()) for cell in cells)

    return [file for file in tree.files_ending(".csv") if file.count("/") < 3 and names_a_photo(file)]


def read_tag_list(tree: FileTree, file: str) -> Iterable[ImageEntry]:
    """Return an entry for each photo, with the tags of all its rows."""
    table = _read_table(tree, file)
    read_tags = _read_list_column if "tags" in table.columns else _read_boolean_columns
    entries: dict[str, ImageEntry] = {}
    for (line, cells), tags in zip(table.rows, read_tags(tree, file, table), strict=True):
        path = cells[table.columns["file"]]
        photo = None if is_image(path) else tree.find_photo(file, f"{path}.jpg")
        split = cells[table.columns["split"]] if "split" in table.columns else ""
        try:
            entry = class_lists.make_listed_entry(tree, file, tree.path(photo) if photo else path, [], split)
        except LabelError as error:
            tree.report(file, line, str(error))
            continue
        entry = entries.setdefault(entry.image, entry)
        entry.labels = list(dict.fromkeys([*entry.labels, *tags]))
    return entries.values()


def _read_table(tree: FileTree, file: str) -> _Table:
    def names_a_photo(cells: list[str]) -> bool:
        return any(is_image(cell) or cell in tree.photos_by_stem for cell in cells)

    rows = list(read_csv_rows(tree, file))
    start = next((number for number, (_, cells) in enumerate(rows) if names_a_photo(cells)), 0)
    header = rows[start - 1][1] if start else []
    body = [(line, cells + [""] * (max(len(header), 2) - len(cells))) for line, cells in rows[start:]]
    columns = {"file": 0} | find_columns(header, COLUMN_ALIASES)
    if len(header) <= 2 and "tags" not in columns:
        other = 1 - columns["file"]
        if not (header and all(cells[other].lower() in BOOLEAN_CELLS for _, cells in body)):
            columns["tags"] = other
    return _Table(header, body, columns)


def _read_boolean_columns(tree: FileTree, file: str, table: _Table) -> Iterator[list[str]]:
    """Yield each row's tags, from a column for each tag."""
    tags = {n: name for n, name in enumerate(table.header) if name and n not in table.columns.values()}
    tree.metadata.add_classes(tags.values())
    for line, cells in table.rows:
        for column, tag in tags.items():
            if cells[column].lower() not in BOOLEAN_CELLS:
                advice = "a tag's column holds 0 or 1; a column of lists is named `tags`"
                tree.report(file, line, f"{tag} is {cells[column][:40]!r}, but {advice}")
        yield [tag for column, tag in tags.items() if cells[column].lower() in TRUE_CELLS]


def _read_list_column(tree: FileTree, file: str, table: _Table) -> Iterator[list[str]]:
    """Yield each row's tags, from one column of lists."""
    column = table.columns["tags"]
    # A list in the last column runs on into further cells, if its commas have no quotes around them.
    end = None if column >= len(table.header) - 1 else column + 1
    texts = [",".join(filter(None, cells[column:end])) for _, cells in table.rows]
    has_row_per_tag = len({cells[table.columns["file"]] for _, cells in table.rows}) < len(texts)
    is_separated = has_row_per_tag or any(re.search(rf"{TAG_SEPARATOR}|^\[", text) for text in texts)
    split_at_spaces = not is_separated and any(" " in text for text in texts)
    if split_at_spaces:
        message = "spaces are taken to part its tags; if a tag has a space in its name, end some row's list with a |"
        tree.report(file, None, message, fatal=False)
    if not table.header and all(re.fullmatch(r"[01](,[01])+", text) for text in texts):
        tree.report(file, None, "its columns of 0 and 1 need a first line that names them")
    for text in texts:
        parts = text.split() if split_at_spaces else re.split(TAG_SEPARATOR, text.strip("[]"))
        yield list(filter(None, (part.strip().strip("'\"") for part in parts)))
