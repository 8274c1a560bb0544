"""Lists of images with a class or tags for each: CSV files, or lines of `path label`."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pipeline.data.folder.file_tree import FULL_HEAD_BYTES, FileTree, LabelError
from pipeline.data.folder.names import CLASS_NAMES_FILE, canonical_split, folder_of, is_image
from pipeline.data.formats.parsing import CsvRow, column_name, find_columns, read_csv_rows, report_faults
from pipeline.data.formats.shapes import ImageEntry

CLASS_COLUMNS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagepath", "imagename", "img"),
    "label": ("label", "class", "classname", "category", "target"),
    "split": ("split", "set", "subset"),
}
PATH_AND_LABEL = re.compile(r"(.+?\.\w{2,4})\s+(\S.*)")
SHAPE_COLUMNS = ({"x", "y"}, {"x1", "y1"}, {"left", "top"}, {"cx", "cy"}, {"xcenter", "ycenter"}, {"bbox"},
                 {"bboxx", "bboxy"}, {"encodedpixels"}, {"segmentation"}, {"regionshapeattributes"})  # fmt: skip
MIN_CAPTIONS = 20  # if that many rows all have another text, those are captions
TAG_COLUMNS = {
    "file": (*CLASS_COLUMNS["file"], "imageid", "id", "name"),
    "tags": ("tags", "tag", "labels", "classes", "categories", *CLASS_COLUMNS["label"]),
    "split": CLASS_COLUMNS["split"],
}
TRUE_CELLS = {"1", "1.0", "true", "yes", "y", "x"}
BOOLEAN_CELLS = TRUE_CELLS | {"0", "0.0", "-1", "false", "no", "n", ""}
TAG_SEPARATOR = r"[,;|]"


def is_image_list(tree: FileTree, file: str) -> bool:
    """Return whether some row of the file has an image's name and something more."""
    return any(len(cells) > 1 and any(map(is_image, cells)) for cells in _peek_rows(tree, file))


def why_not_class_list(tree: FileTree, file: str) -> str:
    """Return why a list of images doesn't give their classes, as words that follow its name, or '' if it does."""
    rows = _peek_rows(tree, file)
    headers = (set(map(column_name, cells)) for cells in rows if not any(map(is_image, cells)))
    header = next((names for names in headers if names.intersection(CLASS_COLUMNS["file"])), set())
    for columns in SHAPE_COLUMNS:
        if columns <= header:
            return f"has columns of shapes ({', '.join(sorted(columns))}); for boxes, use xmin, ymin, xmax and ymax"
    label_rows = [[cell for cell in cells if not is_image(cell)] for cells in rows if any(map(is_image, cells))]
    if header.intersection(CLASS_COLUMNS["label"]) or not label_rows:
        return ""
    numbers = [[word for word in " ".join(row).split() if re.fullmatch(r"-?\d+(\.\d+)?", word)] for row in label_rows]
    is_one_hot = bool(header) and all(float(number) in (0, 1) for row in numbers for number in row)
    if not is_one_hot and 2 * sum(len(row) > 1 for row in numbers) > len(label_rows):
        return "has several numbers for each image, as shapes would; a box's row is file, x1, y1, x2, y2, class"
    labels = [row[0] for row in label_rows if row]
    if not labels:
        return "pairs images with other pictures; for masks, put those in a folder named masks"
    are_decimals = all(re.fullmatch(r"-?\d+\.\d+", label) for label in labels)
    if not is_one_hot and are_decimals and any(float(label) % 1 for label in labels):
        return "has fractions for labels, which are no classes"
    if len(labels) >= MIN_CAPTIONS and len(set(labels)) == len(labels) and all(" " in label for label in labels):
        return "has another text for each image, which is no class"
    return ""


def _peek_rows(tree: FileTree, file: str) -> list[list[str]]:
    """Return the cells that aren't blank, for the lines that lie whole in a file's head."""
    head = tree.head(file)
    lines = head.decode("latin-1").splitlines()
    if len(head) > FULL_HEAD_BYTES and b"\n" in head:
        lines.pop()
    separators = r'[,;\t"]' if file.lower().endswith(".csv") else r'[,;\t"]|(?<=\.\w{3}) |(?<=\.\w{4}) '
    return [[cell.strip() for cell in re.split(separators, line) if cell.strip()] for line in lines]


def read_class_csv(tree: FileTree, file: str) -> Iterator[ImageEntry]:
    """Read rows of file, label and perhaps split, in that order or under a header; or one-hot columns of classes."""
    columns = {"file": 0, "label": 1, "split": 2}
    header: list[str] = []
    header_line = 0
    in_body = False
    for line, cells in read_csv_rows(tree, file):
        if not in_body and not any(map(is_image, cells)):  # a header, or a title above it
            named = find_columns(cells, CLASS_COLUMNS)
            if "file" in named and ("label" in named or sum(map(bool, cells)) > 2):
                columns, header, header_line = named, cells, line
            continue
        row = {name: cells[position] for name, position in columns.items() if position < len(cells)}
        if "label" not in columns:
            flags = {header[n]: cell for n, cell in enumerate(cells[: len(header)]) if n not in columns.values()}
            if not set(flags.values()) <= {"0", "1", "0.0", "1.0", ""}:
                tree.report(file, "it isn't clear which column is the class; name it `label`", header_line)
                return
            classes = [name for name, flag in flags.items() if flag.startswith("1")]
            if len(classes) != 1 and "file" not in row:
                tree.report(file, "the row names no image", line)
                continue
            if len(classes) != 1:
                several = f"the classes {', '.join(classes)}; a classifier learns one, and --task tags several"
                tree.report(file, f"{row['file']} has {several if classes else 'no class'}", line, fatal=bool(classes))
                continue
            row["label"] = classes[0]
        in_body = True
        with report_faults(tree, file, "not a row of this table", line=line):
            yield _make_entry(tree, file, row.get("file", ""), [row.get("label", "")], row.get("split", ""))


def read_class_lines(tree: FileTree, file: str) -> Iterator[ImageEntry]:
    """Read lines of a path and a label, as ImageNet's lists have. A file of class names turns ids into names."""
    names_file = next((other for other in tree.files if CLASS_NAMES_FILE.search(other) and other != file), None)
    names = tree.read_names(names_file) if names_file else []
    tree.metadata.add_classes(names)
    for line, text in tree.lines(file):
        match = PATH_AND_LABEL.fullmatch(text)
        image, label = match.groups() if match else (text, "")
        with report_faults(tree, file, "not a path and a label", line=line):
            if names and label.isdecimal():
                if int(label) >= len(names):
                    known = f"ids count from 0, and {names_file} names {len(names)}"
                    raise LabelError(f"class id {label} has no class: {known}")
                label = names[int(label)]
            yield _make_entry(tree, file, image, [label])


def _make_entry(tree: FileTree, file: str, path: str, labels: list[str], split: str = "") -> ImageEntry:
    """Return a row's entry. Its path starts at the list's folder, or else at its split's folder or images/ there."""
    path = path.replace("\\", "/")
    labels = [" ".join(label.split()) for label in labels]
    if not (is_image(path) and all(labels)):
        raise LabelError(f"expected an image's file and its label, got {' '.join([path, *labels]).strip()[:80]!r}")
    file_split = tree.split_from_name(file)
    for subfolder in ("", *file_split, "images"):
        candidate = tree.path(posixpath.join(folder_of(file), subfolder, path))
        if os.path.isfile(candidate):
            image = Path(os.path.relpath(candidate, tree.root)).as_posix()
            splits = (canonical_split(split),) if split else file_split or tree.split_from_folder(image)
            return ImageEntry(image, file, splits, labels)
    raise LabelError(f"there is no image {path} (paths start at the list's folder)")


class _TagTable(NamedTuple):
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
    table = _read_tag_table(tree, file)
    read_tags = _read_list_column if "tags" in table.columns else _read_boolean_columns
    entries: dict[str, ImageEntry] = {}
    for (line, cells), tags in zip(table.rows, read_tags(tree, file, table), strict=True):
        path = cells[table.columns["file"]]
        photo = None if is_image(path) else tree.find_photo(file, f"{path}.jpg")
        split = cells[table.columns["split"]] if "split" in table.columns else ""
        with report_faults(tree, file, "not a row of this table", line=line):
            entry = _make_entry(tree, file, tree.path(photo) if photo else path, [], split)
            entry = entries.setdefault(entry.image, entry)
            entry.labels = list(dict.fromkeys([*entry.labels, *tags]))
    return entries.values()


def _read_tag_table(tree: FileTree, file: str) -> _TagTable:
    def names_a_photo(cells: list[str]) -> bool:
        return any(is_image(cell) or cell in tree.photos_by_stem for cell in cells)

    rows = list(read_csv_rows(tree, file))
    start = next((number for number, (_, cells) in enumerate(rows) if names_a_photo(cells)), 0)
    header = rows[start - 1][1] if start else []
    body = [(line, cells + [""] * (max(len(header), 2) - len(cells))) for line, cells in rows[start:]]
    columns = {"file": 0} | find_columns(header, TAG_COLUMNS)
    if len(header) <= 2 and "tags" not in columns:
        other = 1 - columns["file"]
        if not (header and all(cells[other].lower() in BOOLEAN_CELLS for _, cells in body)):
            columns["tags"] = other
    return _TagTable(header, body, columns)


def _read_boolean_columns(tree: FileTree, file: str, table: _TagTable) -> Iterator[list[str]]:
    tags = {n: name for n, name in enumerate(table.header) if name and n not in table.columns.values()}
    tree.metadata.add_classes(tags.values())
    for line, cells in table.rows:
        for column, tag in tags.items():
            if cells[column].lower() not in BOOLEAN_CELLS:
                advice = "a tag's column holds 0 or 1; a column of lists is named `tags`"
                tree.report(file, f"{tag} is {cells[column][:40]!r}, but {advice}", line)
        yield [tag for column, tag in tags.items() if cells[column].lower() in TRUE_CELLS]


def _read_list_column(tree: FileTree, file: str, table: _TagTable) -> Iterator[list[str]]:
    column = table.columns["tags"]
    # A list in the last column runs on into further cells, if its commas have no quotes around them.
    end = None if column >= len(table.header) - 1 else column + 1
    texts = [",".join(filter(None, cells[column:end])) for _, cells in table.rows]
    has_row_per_tag = len({cells[table.columns["file"]] for _, cells in table.rows}) < len(texts)
    is_separated = has_row_per_tag or any(re.search(rf"{TAG_SEPARATOR}|^\[", text) for text in texts)
    split_at_spaces = not is_separated and any(" " in text for text in texts)
    if split_at_spaces:
        message = "spaces are taken to part its tags; if a tag has a space in its name, end some row's list with a |"
        tree.warn(file, message)
    if not table.header and all(re.fullmatch(r"[01](,[01])+", text) for text in texts):
        tree.report(file, "its columns of 0 and 1 need a first line that names them")
    for text in texts:
        parts = text.split() if split_at_spaces else re.split(TAG_SEPARATOR, text.strip("[]"))
        yield list(filter(None, (part.strip().strip("'\"") for part in parts)))
