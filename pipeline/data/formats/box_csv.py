"""A CSV file with a row for each box: TensorFlow's columns, in pixels, or Open Images', in shares of the size."""

import re
from collections.abc import Iterator

from pipeline.data.folder.names import is_image, split_name
from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Format
from pipeline.data.formats.pairing import with_found_images
from pipeline.data.formats.parsing import column_name, csv_rows, label_text, reporting, stated_size
from pipeline.data.formats.shapes import BOX, Shape

CORNERS = ("xmin", "ymin", "xmax", "ymax")
COLUMNS = {  # the first name that a file has is the one used
    "file": ("filename", "file", "imageid", "image", "imagename", "imagepath", "filepath", "path", "frame"),
    "label": ("class", "label", "classname", "labelname", "name", "category", "classid"),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "split": ("split", "set", "subset"),
    "crowd": ("isgroupof", "iscrowd"),
    **{corner: (corner, short) for corner, short in zip(CORNERS, ("x1", "y1", "x2", "y2"), strict=True)},
}
UNHEADED = ("file", *CORNERS, "label")  # the columns of a file with no header, as RetinaNet's
NUMBER = r"-?\d+([.,]\d+)?(e-?\d+)?"


class BoxCsv(Format):
    name = "box_csv"
    title = "CSV"
    suffix = ".csv"
    sign = rb"(?is).{0,500}\bx[_ ]?min\b|.{0,500}\bx_?1\W+y_?1\W+x_?2\W+y_?2\b(?!\W+x_?3)"
    holds = (BOX,)

    def recognises(self, head: bytes) -> bool:
        rows = (
            re.split("[\t;]" if re.search("[\t;]", line) else ",", line) for line in head.decode("latin-1").splitlines()
        )
        return super().recognises(head) or any(_is_unheaded([cell.strip('" ') for cell in row]) for row in rows)

    def read(self, tree: Tree, files: list[str]) -> Iterator[Entry]:
        # Open Images names its classes by codes, and spells them out in a file of their own.
        tables = [file for file in tree.ending(".csv") if re.search("class.descriptions|(^|/)classes.csv", file)]
        names = {
            row[0]: row[1] for file in tables for _, row in csv_rows(tree, file) if row[0].startswith("/") and row[1:]
        }
        for file in files:
            yield from with_found_images(tree, file, _read_file(tree, file, names))


BOX_CSV = BoxCsv()


def _is_unheaded(row: list[str]) -> bool:
    """Whether it is an image, a box that has an area, and a class. Five columns of 0 and 1 are classes instead."""
    if len(row) < len(UNHEADED) or any(row[len(UNHEADED) :]) or not (is_image(row[0]) and row[5]):
        return False
    if not all(re.fullmatch(NUMBER, cell, re.IGNORECASE) for cell in row[1:5]):
        return False
    x1, y1, x2, y2 = (float(cell.replace(",", ".")) for cell in row[1:5])
    return x1 < x2 and y1 < y2 and not set(row[1:6]) <= {"0", "1"}


def _columns(tree: Tree, file: str) -> tuple[dict[str, int], int, list[tuple[int, list[str]]]]:
    """Each column's place, the number of columns, and the rows of boxes with their lines."""
    rows = list(csv_rows(tree, file))
    for number, (line, row) in enumerate(rows):
        header = list(map(column_name, row))
        if set(COLUMNS["xmin"]).intersection(header) and not is_image(row[0]):
            columns = {key: header.index(n) for key, known in COLUMNS.items() for n in reversed(known) if n in header}
            if lacking := [COLUMNS[key][0] for key in UNHEADED if key not in columns]:
                tree.report(file, line, f"the header has no column {', '.join(lacking)}")
                return {}, 0, []
            return columns, len(header), rows[number + 1 :]
        if _is_unheaded(row):
            start = next(place for place, (_, cells) in enumerate(rows) if is_image(cells[0]))  # past any title
            return {key: place for place, key in enumerate(UNHEADED)}, len(UNHEADED), rows[start:]
    tree.report(file, None, "no header names xmin, ymin, xmax and ymax, and no row is a file, those four and a class")
    return {}, 0, []


def _read_file(tree: Tree, file: str, names: dict[str, str]) -> Iterator[Entry]:
    columns, width, rows = _columns(tree, file)
    entries: dict[str, Entry] = {}
    marks: dict[str, int] = {}  # a line with a decimal comma, and one with a point that could mark thousands
    for line, row in rows:
        with reporting(tree, file, "not a row of this table", line=line):
            if any(row[width:]):
                raise BadLineError(f"{len(row)} cells under {width} columns; write decimals with a point")
            cells = {key: row[place] if place < len(row) else "" for key, place in columns.items()}
            if cells["file"] not in entries:
                entries[cells["file"]] = _entry(cells, file, tree)
            entry = entries[cells["file"]]
            if any(cells[key] for key in ("label", *CORNERS)):  # else an image with nothing in it
                box = numbers([_decimal(cells[key]) for key in CORNERS])
                label = label_text(cells["label"])
                marks |= {mark: line for key in CORNERS for mark in re.findall(r",|(?<=[1-9])\.(?=\d{3}$)", cells[key])}
                entry.shapes.append(Shape(BOX, names.get(label, label), box, line))
                entry.details["crowd"].append(cells.get("crowd") == "1")
    if len(marks) > 1:
        tree.report(file, marks["."], "beside decimal commas, a point may mark thousands; write numbers without it")
    relative = all(max(shape.box) <= 1.5 for entry in entries.values() for shape in entry.shapes)
    for entry in entries.values():
        entry.relative = relative
        yield entry


def _entry(cells: dict[str, str], file: str, tree: Tree) -> Entry:
    if not cells["file"]:
        raise BadLineError("the row names no image")
    splits = (split_name(cells["split"]),) if cells.get("split") else tree.named_split(file)
    size = stated_size(*(_decimal(cells.get(side, "")) for side in ("height", "width")))
    image = cells["file"] if is_image(cells["file"]) else f"{cells['file']}.jpg"
    return Entry(image, file, splits, size=size, details={"crowd": []})


def _decimal(cell: str) -> str:
    """A spreadsheet may write a decimal comma inside a cell. One that could as well mark thousands is refused."""
    return cell if re.fullmatch(r"[1-9]\d?,\d{3}", cell) else cell.replace(",", ".")
