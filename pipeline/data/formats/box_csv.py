"""A CSV file with a row for each box: TensorFlow's columns, in pixels, or Open Images', which are normalised."""

import re
from collections.abc import Iterator
from functools import partial

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import is_image
from pipeline.data.formats import parsing
from pipeline.data.formats.format import MultiImageFormat, may_hold_labels
from pipeline.data.formats.shapes import BOX, ImageEntry, Shape
from pipeline.data.formats.table import Column, Table
from pipeline.data.formats.trial_tree import TrialTree

BOX_COLUMNS = {"xmin": ("xmin", "x1"), "ymin": ("ymin", "y1"), "xmax": ("xmax", "x2"), "ymax": ("ymax", "y2")}
COLUMN_ALIASES = {
    "file": ("filename", "file", "imageid", "image", "imagename", "imagepath", "filepath", "path", "frame"),
    "label": ("class", "label", "classname", "labelname", "name", "category", "classid"),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "split": ("split", "set", "subset"),
    "crowd": ("isgroupof", "iscrowd"),
    "difficult": ("difficult",),
    **BOX_COLUMNS,
}
REQUIRED_COLUMNS = ("file", *BOX_COLUMNS, "label")  # in the order of a file with no header, such as RetinaNet's
NUMBER = re.compile(r"(?i)-?\d+([.,]\d+)?(e-?\d+)?")
SEPARATOR = re.compile(r",|(?<=[1-9])\.(?=\d{3}$)")  # a decimal comma, or a point that could mark thousands
ANGLE_COLUMN = re.compile(r"angle|^rot|rotat|theta|degree|radian|orientation|heading|yaw")
VERDICT_COLUMN = re.compile(r"present|conf(idence)?|score|ignored?|valid|keep|deleted")
MAX_NORMALISED = 1.5


class BoxCsv(MultiImageFormat):
    name = "box_csv"
    title = "CSV"
    suffix = ".csv"

    def read_file(self, tree: FileTree, file: str) -> list[ImageEntry]:
        table = _read_table(tree, file)
        taken = {meaning: table.take_one(meaning, aliases) for meaning, aliases in COLUMN_ALIASES.items()}
        columns = {meaning: column for meaning, column in taken.items() if column}
        if missing := [meaning for meaning in REQUIRED_COLUMNS if meaning not in columns]:
            option = table.option({"NAME": missing[0]})
            table.refuse(f"the header has no column for {', '.join(missing)}. To say which that is: {option}")
            return []
        entries = _read_entries(table, columns)
        table.settle_spare(partial(_find_risk, table=table, labels=columns["label"]))
        return entries

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        # Open Images names its classes by codes, and spells them out in a file of their own.
        class_names: dict[str, str] = {}
        for file in files:
            if re.search("class.descriptions|(^|/)classes.csv", file):
                rows = parsing.read_csv_rows(tree, file)
                class_names |= {row[0]: row[1] for _, row in rows if row[0].startswith("/") and len(row) > 1}
        # A note in another encoding is no fault of the labels.
        tables = [file for file in files if may_hold_labels(tree, file) or TrialTree(tree).read_text(file)]
        for entry in super().read(tree, tables):
            for shape in entry.shapes:
                shape.label = class_names.get(shape.label, shape.label)
            yield entry


def _is_box_row(row: list[str]) -> bool:
    """Return whether the cells are an image, a box with an area, and a class. Five of 0 and 1 are classes instead."""
    if len(row) < 6 or any(row[6:]) or not (is_image(row[0]) and row[5] and all(map(NUMBER.fullmatch, row[1:5]))):
        return False
    x1, y1, x2, y2 = (float(cell.replace(",", ".")) for cell in row[1:5])
    return x1 < x2 and y1 < y2 and not set(row[1:6]) <= {"0", "1"}


def _read_table(tree: FileTree, file: str) -> Table:
    rows = list(parsing.read_csv_rows(tree, file))
    for number, (line, row) in enumerate(rows):
        if _is_header(tree, row):
            return Table(tree, file, (line, row), [other for other in rows[number + 1 :] if other[1] != row])
        if _is_box_row(row):
            start = next(n for n, (_, cells) in enumerate(rows) if is_image(cells[0]))  # past any title
            return Table(tree, file, (rows[start][0], list(REQUIRED_COLUMNS)), rows[start:])
    raise parsing.OtherFormatError("no header names xmin, ymin, xmax and ymax, and no row is a file, those and a class")


def _is_header(tree: FileTree, row: list[str]) -> bool:
    """Return whether a row names a box's sides. With x3 they would be a polygon's corners."""
    names = set(map(parsing.column_name, row))
    is_stated = any(meaning == "xmin" and parsing.column_name(key) in names for key, meaning in tree.columns.items())
    has_sides = "xmin" in names or ({"x1", "y1", "x2", "y2"} <= names and "x3" not in names)
    return (has_sides or is_stated) and not is_image(row[0])


def _read_entries(table: Table, columns: dict[str, Column]) -> list[ImageEntry]:
    tree, file = table.tree, table.file
    overflow = table.take([column for column in table.spare if column.number > table.width])
    flags = {meaning: columns[meaning].truths for meaning in ("crowd", "difficult") if meaning in columns}
    splits = table.read_splits(columns.get("split"))
    entries: dict[str, ImageEntry] = {}
    separator_lines: dict[str, int] = {}  # the last line with each separator
    for row, line in enumerate(table.lines):
        with parsing.report_faults(tree, file, "not a row of this table", line=line):
            if any(column.cells[row] for column in overflow):
                raise LabelError(f"more cells than the table's {table.width} columns; write decimals with a point")
            cells = {meaning: column.cells[row] for meaning, column in columns.items()}
            if cells["file"] not in entries:
                entries[cells["file"]] = _make_entry(tree, file, cells, splits[row])
            entry, coords = entries[cells["file"]], [cells[name] for name in BOX_COLUMNS]
            if cells["label"] or any(coords):  # else an image with nothing in it
                box = parsing.parse_floats(list(map(_with_decimal_point, coords)))
                label = parsing.parse_label(cells["label"])
                separator_lines |= {separator: line for cell in coords for separator in SEPARATOR.findall(cell)}
                entry.shapes.append(Shape(BOX, label, box, line))
                for meaning, values in entry.details.items():
                    values.append(meaning in flags and flags[meaning][row])
    if len(separator_lines) > 1:
        message = "beside decimal commas, a point may mark thousands; write numbers without it"
        tree.report(file, message, separator_lines["."])
    normalised = all(max(shape.box) <= MAX_NORMALISED for entry in entries.values() for shape in entry.shapes)
    for entry in entries.values():
        entry.normalised = normalised
    return list(entries.values())


def _find_risk(column: Column, table: Table, labels: Column) -> str:
    """Return how a column that is left over could change the boxes, or ''."""
    name = parsing.column_name(column.name)
    varies = len(column.values) > 1
    if VERDICT_COLUMN.fullmatch(name) and column.is_flags and varies:
        return "could say that some rows are no true boxes"
    is_photos_orientation = "orientation" in name and not varies
    is_named_as_angle = ANGLE_COLUMN.search(name) and any(re.search("[1-9]", value) for value in column.values)
    is_angle_wanted = table.tree.needs_outlines and column.is_named and column.is_numbers and varies
    if (is_named_as_angle and not is_photos_orientation) or is_angle_wanted:
        return "could turn the boxes, and its unit and pivot are unknown. DOTA's format holds rotated boxes"
    if column.values and column.family == labels.family and not column.follows(labels.cells):
        option = table.option({column.key: "label"})
        return f"could hold the classes as well as {labels.title}. To take it instead: {option}"
    return ""


def _make_entry(tree: FileTree, file: str, cells: dict[str, str], split: str) -> ImageEntry:
    if not cells["file"]:
        raise LabelError("the row names no image")
    splits = (split,) if split else tree.split_from_name(file)
    size = parsing.parse_size(*(_with_decimal_point(cells.get(side, "")) for side in ("height", "width")))
    image = cells["file"] if is_image(cells["file"]) else f"{cells['file']}.jpg"
    return ImageEntry(image, file, splits, size=size, details={"crowd": [], "difficult": []})


def _with_decimal_point(cell: str) -> str:
    """Replace a spreadsheet's decimal comma. One that could as well mark thousands stays, and so is refused."""
    return cell if re.fullmatch(r"[1-9]\d?,\d{3}", cell) else cell.replace(",", ".")
