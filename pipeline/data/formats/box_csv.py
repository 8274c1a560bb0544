"""A CSV file with a row for each box: TensorFlow's columns, in pixels, or Open Images', which are normalised."""

import re
from collections.abc import Iterator

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import canonical_split, is_image
from pipeline.data.formats import parsing
from pipeline.data.formats.format import LabelFormat, pair_by_name
from pipeline.data.formats.shapes import BOX, ImageEntry, Shape

BOX_COLUMNS = {"xmin": ("xmin", "x1"), "ymin": ("ymin", "y1"), "xmax": ("xmax", "x2"), "ymax": ("ymax", "y2")}
COLUMN_ALIASES = {
    "file": ("filename", "file", "imageid", "image", "imagename", "imagepath", "filepath", "path", "frame"),
    "label": ("class", "label", "classname", "labelname", "name", "category", "classid"),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "split": ("split", "set", "subset"),
    "crowd": ("isgroupof", "iscrowd"),
    **BOX_COLUMNS,
}
REQUIRED_COLUMNS = ("file", *BOX_COLUMNS, "label")  # in the order of a file with no header, such as RetinaNet's
NUMBER = re.compile(r"(?i)-?\d+([.,]\d+)?(e-?\d+)?")
SEPARATOR = re.compile(r",|(?<=[1-9])\.(?=\d{3}$)")  # a decimal comma, or a point that could mark thousands
MAX_NORMALISED = 1.5


class BoxCsv(LabelFormat):
    name = "box_csv"
    title = "CSV"
    suffix = ".csv"
    head_pattern = rb"(?is).{0,500}\bx[_ ]?min\b|.{0,500}\bx_?1\W+y_?1\W+x_?2\W+y_?2\b(?!\W+x_?3)"
    readable_kinds = (BOX,)

    def recognises(self, head: bytes) -> bool:
        lines = head.decode("latin-1").splitlines()
        rows = (re.split("[\t;]" if re.search("[\t;]", line) else ",", line) for line in lines)
        return super().recognises(head) or any(_is_box_row([cell.strip('" ') for cell in row]) for row in rows)

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        # Open Images names its classes by codes, and spells them out in a file of their own.
        class_names: dict[str, str] = {}
        for file in tree.files_ending(".csv"):
            if re.search("class.descriptions|(^|/)classes.csv", file):
                rows = parsing.read_csv_rows(tree, file)
                class_names |= {row[0]: row[1] for _, row in rows if row[0].startswith("/") and len(row) > 1}
        for file in files:
            yield from pair_by_name(tree, file, _read_file(tree, file, class_names))


def _is_box_row(row: list[str]) -> bool:
    """Return whether the cells are an image, a box with an area, and a class. Five of 0 and 1 are classes instead."""
    if len(row) < 6 or any(row[6:]) or not (is_image(row[0]) and row[5] and all(map(NUMBER.fullmatch, row[1:5]))):
        return False
    x1, y1, x2, y2 = (float(cell.replace(",", ".")) for cell in row[1:5])
    return x1 < x2 and y1 < y2 and not set(row[1:6]) <= {"0", "1"}


def _read_table(tree: FileTree, file: str) -> tuple[dict[str, int], int, list[parsing.CsvRow]]:
    """Return each column's position, the number of columns, and the rows of boxes."""
    rows = list(parsing.read_csv_rows(tree, file))
    for number, (line, row) in enumerate(rows):
        columns = parsing.find_columns(row, COLUMN_ALIASES)
        if "xmin" in columns and not is_image(row[0]):
            if missing := [COLUMN_ALIASES[name][0] for name in REQUIRED_COLUMNS if name not in columns]:
                tree.report(file, f"the header has no column {', '.join(missing)}", line)
                return {}, 0, []
            return columns, len(row), rows[number + 1 :]
        if _is_box_row(row):
            start = next(n for n, (_, cells) in enumerate(rows) if is_image(cells[0]))  # past any title
            return {name: n for n, name in enumerate(REQUIRED_COLUMNS)}, len(REQUIRED_COLUMNS), rows[start:]
    tree.report(file, "no header names xmin, ymin, xmax and ymax, and no row is a file, those four and a class")
    return {}, 0, []


def _read_file(tree: FileTree, file: str, class_names: dict[str, str]) -> list[ImageEntry]:
    columns, num_columns, rows = _read_table(tree, file)
    entries: dict[str, ImageEntry] = {}
    separator_lines: dict[str, int] = {}  # the last line with each separator
    for line, row in rows:
        with parsing.report_faults(tree, file, "not a row of this table", line=line):
            if any(row[num_columns:]):
                raise LabelError(f"{len(row)} cells under {num_columns} columns; write decimals with a point")
            cells = {name: row[position] if position < len(row) else "" for name, position in columns.items()}
            if cells["file"] not in entries:
                entries[cells["file"]] = _make_entry(tree, file, cells)
            entry, coords = entries[cells["file"]], [cells[name] for name in BOX_COLUMNS]
            if cells["label"] or any(coords):  # else an image with nothing in it
                box = parsing.parse_floats(list(map(_with_decimal_point, coords)))
                label = parsing.parse_label(cells["label"])
                separator_lines |= {separator: line for cell in coords for separator in SEPARATOR.findall(cell)}
                entry.shapes.append(Shape(BOX, class_names.get(label, label), box, line))
                entry.details["crowd"].append(cells.get("crowd") == "1")
    if len(separator_lines) > 1:
        message = "beside decimal commas, a point may mark thousands; write numbers without it"
        tree.report(file, message, separator_lines["."])
    normalised = all(max(shape.box) <= MAX_NORMALISED for entry in entries.values() for shape in entry.shapes)
    for entry in entries.values():
        entry.normalised = normalised
    return list(entries.values())


def _make_entry(tree: FileTree, file: str, cells: dict[str, str]) -> ImageEntry:
    if not cells["file"]:
        raise LabelError("the row names no image")
    splits = (canonical_split(cells["split"]),) if cells.get("split") else tree.split_from_name(file)
    size = parsing.parse_size(*(_with_decimal_point(cells.get(side, "")) for side in ("height", "width")))
    image = cells["file"] if is_image(cells["file"]) else f"{cells['file']}.jpg"
    return ImageEntry(image, file, splits, size=size, details={"crowd": []})


def _with_decimal_point(cell: str) -> str:
    """Replace a spreadsheet's decimal comma. One that could as well mark thousands stays, and so is refused."""
    return cell if re.fullmatch(r"[1-9]\d?,\d{3}", cell) else cell.replace(",", ".")
