"""A CSV file with a row for each box: TensorFlow's columns, in pixels, or Open Images', in shares of the size."""

import re
from collections.abc import Iterable, Iterator

from ._folder.index import Entry
from ._folder.layout import label_files
from ._folder.tree import BadLineError, Tree, is_image, numbers, split_name
from ._formats.parsing import column_name, csv_rows, label_text, reporting, stated_size, with_found_images
from ._samples.detection import DetectionDataset

__all__ = ["BoxCsvDataset"]

CORNERS = ("xmin", "ymin", "xmax", "ymax")
COLUMNS = {  # the first name that a file has is the one used
    "file": ("filename", "file", "imageid", "image", "imagename", "imagepath", "filepath", "path", "frame"),
    "label": ("class", "label", "classname", "labelname", "name", "category", "classid"),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "split": ("split", "set", "subset"),
    "crowd": ("isgroupof", "iscrowd"),
    **{corner: (corner,) for corner in CORNERS},
}


class BoxCsvDataset(DetectionDataset):
    FORMAT = "box_csv"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        # Open Images names its classes by codes, and spells them out in a file of their own.
        tables = [file for file in tree.ending(".csv") if re.search("class.descriptions|(^|/)classes.csv", file)]
        names = {
            row[0]: row[1] for file in tables for _, row in csv_rows(tree, file) if row[0].startswith("/") and row[1:]
        }
        for file in label_files(tree, "box_csv"):
            yield from with_found_images(tree, file, _read_file(tree, file, names))


def _read_file(tree: Tree, file: str, names: dict[str, str]) -> Iterator[Entry]:
    rows, entries, spellings = csv_rows(tree, file), dict[str, Entry](), dict[str, int]()
    line, header = next(((n, row) for n, row in rows if "xmin" in map(column_name, row)), (None, []))
    header = list(map(column_name, header))
    columns = {key: header.index(name) for key, known in COLUMNS.items() for name in reversed(known) if name in header}
    if lacking := [COLUMNS[key][0] for key in ("file", "label", *CORNERS) if key not in columns]:
        tree.report(file, line, f"the header has no column {', '.join(lacking)}")
        return
    for line, row in rows:
        with reporting(tree, file, "not a row of this table", line=line):
            if len(row) > len(header) and any(row[len(header) :]):
                raise BadLineError(f"{len(row)} cells under {len(header)} columns; write decimals with a point")
            cells = {key: row[place] if place < len(row) else "" for key, place in columns.items()}
            entry = entries.get(cells["file"]) or entries.setdefault(cells["file"], _entry(cells, file, tree))
            if any(cells[key] for key in ("label", *CORNERS)):  # else an image with nothing in it
                box, label = numbers([_decimal(cells[key]) for key in CORNERS]), label_text(cells["label"])
                spellings |= {
                    mark: line for key in CORNERS for mark in re.findall(r",|(?<=[1-9])\.(?=\d{3}$)", cells[key])
                }
                entry.add(names.get(label, label), box, line)
                entry.details["crowd"].append(cells.get("crowd") == "1")
    if len(spellings) > 1:
        tree.report(file, spellings["."], "beside decimal commas, a point may mark thousands; write numbers without it")
    relative = all(max(box) <= 1.5 for entry in entries.values() for box in entry.boxes)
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
