"""A class for each image, in a CSV file or in lines of `path label`."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from pipeline.data.folder.names import folder_of, is_image, split_name
from pipeline.data.folder.tree import BadLineError, Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.parsing import column_name, csv_rows
from pipeline.data.formats.yolo_settings import NAMES_FILE

COLUMNS = {  # the first name that a file has is the one used
    "file": ("file", "filename", "filepath", "path", "image", "imagepath", "imagename", "img"),
    "label": ("label", "class", "classname", "category", "target"),
    "split": ("split", "set", "subset"),
}
LINE = re.compile(r"(.+?\.\w{2,4})\s+(\S.*)")
SHAPE_COLUMNS = ({"x", "y"}, {"x1", "y1"}, {"left", "top"}, {"cx", "cy"}, {"xcenter", "ycenter"}, {"bbox"},
                 {"bboxx", "bboxy"}, {"encodedpixels"}, {"segmentation"}, {"regionshapeattributes"})  # fmt: skip
MANY_ROWS = 20  # if that many all differ in their label, it is no class


def _first_rows(tree: Tree, file: str) -> list[list[str]]:
    """The cells that aren't blank, in the lines that lie whole in a file's first bytes."""
    head = tree.head(file)
    lines = head.decode("latin-1").splitlines()[: -1 if len(head) > 4000 and b"\n" in head else None]
    marks = r'[,;\t"]' if file.lower().endswith(".csv") else r'[,;\t"]|(?<=\.\w{3}) |(?<=\.\w{4}) '
    return [[cell.strip() for cell in re.split(marks, line) if cell.strip()] for line in lines]


def lists_images(tree: Tree, file: str) -> bool:
    """Whether some row has an image's name and something more."""
    return any(len(cells) > 1 and any(map(is_image, cells)) for cells in _first_rows(tree, file))


def list_doubt(tree: Tree, file: str) -> str:
    """Why a list of images is no list of their classes, as words that follow its name; or ''."""
    rows = _first_rows(tree, file)
    headers = (set(map(column_name, cells)) for cells in rows if not any(map(is_image, cells)))
    header = next((names for names in headers if names.intersection(COLUMNS["file"])), set())
    if shape := next((columns for columns in SHAPE_COLUMNS if columns <= header), None):
        return f"has columns of shapes ({', '.join(sorted(shape))}); for boxes, use xmin, ymin, xmax and ymax"
    listed = [[cell for cell in cells if not is_image(cell)] for cells in rows if any(map(is_image, cells))]
    if header.intersection(COLUMNS["label"]) or not listed:
        return ""
    words = [[word for cell in cells for word in cell.split()] for cells in listed]
    numeric = [[word for word in row if re.fullmatch(r"-?\d+(\.\d+)?", word)] for row in words]
    is_one_hot = bool(header) and all(float(word) in (0, 1) for row in numeric for word in row)
    if not is_one_hot and 2 * sum(len(row) > 1 for row in numeric) > len(listed):
        return "has several numbers for each image, as shapes would; a box's row is file, x1, y1, x2, y2, class"
    if not any(listed):
        return "pairs images with other pictures; for masks, put those in a folder named masks"
    labels = [cells[0] for cells in listed if cells]
    if (
        not is_one_hot
        and all(re.fullmatch(r"-?\d+\.\d+", text) for text in labels)
        and any(float(t) % 1 for t in labels)
    ):
        return "has fractions for labels, which are no classes"
    if len(labels) >= MANY_ROWS and len(set(labels)) == len(labels) and all(" " in label for label in labels):
        return "has another text for each image, which is no class"
    return ""


def read_csv(tree: Tree, file: str) -> Iterator[Entry]:
    """Rows of file, label and perhaps split, in that order or under a header; or a column of 0 and 1 for each class."""
    columns, header, header_line, started = {"file": 0, "label": 1, "split": 2}, list[str](), 0, False
    for line, cells in csv_rows(tree, file):
        if not started and not any(map(is_image, cells)):  # a header, or a title above it
            words = list(map(column_name, cells))
            named = {
                key: words.index(name) for key, names in COLUMNS.items() for name in reversed(names) if name in words
            }
            if "file" in named and ("label" in named or sum(map(bool, cells)) > 2):
                columns, header, header_line = named, cells, line
            continue
        values = {key: cells[place] for key, place in columns.items() if place < len(cells)}
        if "label" not in columns:
            marks = {
                name: cell
                for place, (name, cell) in enumerate(zip(header, cells, strict=False))
                if place not in columns.values()
            }
            if not set(marks.values()) <= {"0", "1", "0.0", "1.0", ""}:
                return tree.report(file, header_line, "it isn't clear which column is the class; name it `label`")
            chosen = [name for name, cell in marks.items() if cell.startswith("1")]
            if len(chosen) != 1:
                what = (
                    f"the classes {', '.join(chosen)}; a classifier learns one, and --task tags several"
                    if chosen
                    else "no class"
                )
                tree.report(file, line, f"{values['file']} has {what}", fatal=bool(chosen))
                continue
            values["label"] = chosen[0]
        started = True
        try:
            yield listed_entry(tree, file, values.get("file", ""), values.get("label", ""), values.get("split", ""))
        except BadLineError as error:
            tree.report(file, line, str(error))
    return None


def read_lines(tree: Tree, file: str) -> Iterator[Entry]:
    """As ImageNet's lists. A file of names beside it names numbered classes."""
    lists = [other for other in tree.files if NAMES_FILE.search(other) and other != file]
    names = [name for other in lists[:1] for _, name in tree.lines(other)]
    tree.legend.declare(names)
    for line, text in tree.lines(file):
        image, label = match.groups() if (match := LINE.fullmatch(text)) else (text, "")
        try:
            if names and label.isdecimal() and int(label) >= len(names):
                raise BadLineError(
                    f"class id {label} has no class: ids count from 0, and {lists[0]} names {len(names)}"
                )
            yield listed_entry(tree, file, image, names[int(label)] if names and label.isdecimal() else label, "")
        except BadLineError as error:
            tree.report(file, line, str(error))


def listed_entry(tree: Tree, file: str, written: str, label: str, split: str) -> Entry:
    """A path starts at the list's folder or, failing that, at its split's folder or at images/ there."""
    written, label, named = written.replace("\\", "/"), " ".join(label.split()), tree.named_split(file)
    if not (is_image(written) and label):
        raise BadLineError(f"expected an image's file and its label, got {f'{written} {label}'.strip()[:80]!r}")
    places = (posixpath.join(folder_of(file), below, written) for below in ("", *named, "images"))
    image = next((place for place in places if os.path.isfile(tree.path(place))), None)
    if image is None:
        raise BadLineError(f"there is no image {written} (paths start at the list's folder)")
    image = Path(os.path.relpath(tree.path(image), tree.root)).as_posix()
    return Entry(image, file, [split_name(split)] if split else named or tree.split_of(image), [label])
