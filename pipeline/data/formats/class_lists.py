"""Lists of images with a class or tags for each: CSV files, or lines of `path label`."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import CLASS_NAMES_FILE, is_image, stem
from pipeline.data.formats.format import may_hold_labels, sample_files
from pipeline.data.formats.image_table import CLASS_ALIASES, LIST_ALIASES, find_image, read_image_table
from pipeline.data.formats.label_columns import LabelColumns, take_label_columns
from pipeline.data.formats.list_evidence import Parts, find_mark, has_separators, holds_plain_lists, suggests_tags
from pipeline.data.formats.parsing import OtherFormatError, column_name, is_number, report_faults
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.formats.spare_columns import SpareColumns
from pipeline.data.formats.table import Column, Table, parse_flag
from pipeline.data.formats.tag_cells import SEPARATOR, split_names
from pipeline.data.formats.trial_tree import TrialTree

SHAPE_COLUMNS = ({"x", "y"}, {"x1", "y1"}, {"left", "top"}, {"cx", "cy"}, {"xcenter", "ycenter"}, {"bbox"},
                 {"bboxx", "bboxy"}, {"encodedpixels"}, {"segmentation"}, {"regionshapeattributes"})  # fmt: skip
MIN_CAPTIONS = 20  # if that many rows all have another text, those are captions
MAX_LIST_DEPTH = 2  # folders below the root
EMPTY_CELLS = {
    "nan",
    "NaN",
    "None",
    "NA",
    "N/A",
    "#N/A",
    "<NA>",
    "null",
    "NULL",
    "-",
}  # as pandas, R and SQL write them
NAME_AND_SCORE = re.compile(r".*\D\s*[:=]\s*-?[\d.]+")
ONE_OR_SEVERAL = "a classifier learns one, and --task tags several"


class ListFinding(NamedTuple):
    """What trying the reader on a list of images showed."""

    objection: str = ""  # why it gives no classes, as words that follow its name
    has_tags: bool = False  # whether it gives an image several labels


def find_lists(tree: FileTree) -> dict[str, ListFinding]:
    """Return the files that list images with something more, or that can't be read and may do so."""
    files = [file for file in tree.files_ending(".csv", ".txt") if file.count("/") <= MAX_LIST_DEPTH]
    sidecars = sample_files(list(filter(tree.has_photo, files)))
    findings = {file: try_list(tree, file) for file in files if not tree.has_photo(file) or file in sidecars}
    return {file: finding for file, finding in findings.items() if finding}


def try_list(tree: FileTree, file: str) -> ListFinding | None:
    """Return what the start of a list of images holds, or None if the file is no such list."""
    trial = TrialTree(tree)
    try:
        table, _ = read_image_table(trial, file)
    except OtherFormatError:
        is_unreadable = trial.faults and file.lower().endswith(".csv") and may_hold_labels(tree, file)
        return ListFinding() if is_unreadable else None
    if "submission" in stem(file).lower():  # a contest's sample, whose labels are made up
        return ListFinding("is named as a file of answers")
    columns = take_label_columns(table, is_single_label=True)
    objection = _find_objection(table, columns)
    return ListFinding(objection, not objection and _has_tags(columns))


def _has_tags(columns: LabelColumns) -> bool:
    if columns.runs_on and not Parts(columns.names[-1].values).lead_cells():  # those cells may be other columns
        return False
    flags_by_row = zip(*(column.truths for column in columns.flags), strict=True)
    is_multi_hot = any(sum(flags) + bool(columns.names) > 1 for flags in flags_by_row)
    return is_multi_hot or any(map(suggests_tags, columns.names))


def read_list(tree: FileTree, file: str, is_single_label: bool) -> Iterable[ImageEntry]:
    """Return an entry for each image, with the labels of all its rows."""
    num_faults = len(tree.faults)
    try:
        table, images = read_image_table(tree, file)
    except OtherFormatError as error:
        if len(tree.faults) == num_faults:
            tree.report(file, f"this is no list of images and their labels: {error}")
        return []
    columns = take_label_columns(table, is_single_label)
    if is_single_label and (objection := _find_objection(table, columns)):
        tree.report(file, f"this is no list of classes: it {objection}")
        return []
    if not (columns.names or columns.flags):
        table.refuse(f"it isn't clear which column has the labels. {table.ask_for_labels(table.spare)}")
        return []
    labels = _read_labels(table, images, columns, is_single_label)
    table.settle_spare(SpareColumns(table, images, columns, labels, is_single_label).find_risk)
    entries = _make_entries(table, images, columns, labels, is_single_label)
    return _keep_single_labels(table, columns, entries) if is_single_label else [entry for _, entry in entries]


def _find_objection(table: Table, columns: LabelColumns) -> str:
    """Return why a list of images doesn't give their classes, as words that follow its name, or '' if it may."""
    header = {
        column_name(column.name) for column in [*table.spare, *columns.names, *columns.flags] if not column.stated
    }
    for names in SHAPE_COLUMNS:
        if names <= header:
            return f"has columns of shapes ({', '.join(sorted(names))}); for boxes, use xmin, ymin, xmax and ymax"
    if any(column.stated or column.family in (*CLASS_ALIASES, *LIST_ALIASES) for column in columns.names):
        return ""
    if 2 * sum(column.is_flags for column in columns.flags) > len(columns.flags):
        return ""
    candidates = columns.names or columns.flags or table.spare
    if not candidates:
        return "gives only the split of each image"
    objection = _object_to_cells(candidates)
    if objection and table.width and len(candidates) > 1:
        return f"doesn't show which column has the labels. {table.ask_for_labels(candidates)}"
    return objection


def _object_to_cells(candidates: list[Column]) -> str:
    texts = [" ".join(filter(None, cells)) for cells in zip(*(column.cells for column in candidates), strict=True)]
    texts = list(filter(None, texts))
    if 2 * sum(sum(map(is_number, re.split(r"[\s,]+", text))) > 1 for text in texts) > len(texts):
        return "has several numbers for each image, as shapes would; a box's row is file, x1, y1, x2, y2, class"
    if all(map(is_image, texts)):
        return "pairs images with other pictures; for masks, put those in a folder named masks"
    if all(re.fullmatch(r"-?\d+\.\d+", text) for text in texts) and any(float(text) % 1 for text in texts):
        return "has fractions for labels, which are no classes"
    if len(set(texts)) == len(texts) >= MIN_CAPTIONS and all(" " in text for text in texts):
        return "has another text for each image, which is no class"
    return ""


def _read_labels(table: Table, images: Column, columns: LabelColumns, is_single_label: bool) -> list[list[str]]:
    """Return each row's labels."""
    labels: list[list[str]] = [[] for _ in table.lines]
    for column in columns.names:
        is_list = holds_plain_lists(column) if is_single_label else column.stated != "label"
        if is_list or (columns.runs_on and column is columns.names[-1]):
            has_row_per_tag = len(images.values) < len(images.cells)
            lists = _read_lists(table, column, find_mark(column, has_row_per_tag) if len(columns.names) == 1 else "")
        else:
            lists = [[" ".join(cell.split())] if cell else [] for cell in column.cells]
            if not column.stated and (suggests_tags(column) or Parts(column.values, " ").stand_alone()):
                table.note(f"each cell of {column.title} is taken for one class; if they are lists, use --task tags")
        for own, names in zip(labels, lists, strict=True):
            own += names
    if not is_single_label:
        table.tree.metadata.add_classes(column.name for column in columns.flags)
    for column in filter(None, [*columns.flags, columns.present]):
        if not column.is_flags and column.values:
            row = next(row for row, cell in enumerate(column.cells) if cell and parse_flag(cell) is None)
            advice = f"such a column holds 0 or 1. To leave it out: {table.option({column.key: None})}"
            table.refuse(f"{column.name} is {column.cells[row][:40]!r}, but {advice}", table.lines[row])
    for column in columns.flags:
        for own, is_set in zip(labels, column.truths, strict=True):
            own += [column.name] * is_set
    return labels


def _read_lists(table: Table, column: Column, mark: str) -> list[list[str]]:
    """Return the names in each of a column's cells."""
    as_label, as_tags = (table.option({column.key: meaning}) for meaning in ("label", "tags"))
    if mark and not column.stated:
        marks = "spaces" if mark == " " else f"the marks {mark}"
        table.note(f"{marks} part its tags, since its words recombine. If not: {as_label}")
    elif not (column.stated or has_separators(column)) and any(" " in value for value in column.values):
        table.note(f"spaces are taken to lie inside its tags. If they part them: {as_tags}")
    parsed: dict[str, list[str]] = {}
    for line, cell in zip(table.lines, column.cells, strict=True):
        if cell not in parsed:
            parsed[cell] = []
            try:
                parsed[cell] = split_names(cell, mark)
            except LabelError as error:
                table.refuse(f"{error}. If each cell is one name: {as_label}", line)
    lists = [names for names in parsed.values() if names]
    is_multi_hot = all(re.fullmatch(r"(?i)-?[01](\.0*)?|true|false", name) for names in lists for name in names)
    if is_multi_hot and len(set(map(len, lists))) == 1 and len(lists[0]) > 1:
        table.refuse("its rows of 0 and 1 need a column for each tag, and a first line that names them", table.lines[0])
    if any(len(names) > 1 for names in lists):
        if empty := EMPTY_CELLS.intersection(parsed):
            parsed |= {cell: [] for cell in empty}
            table.note(f"a cell that is only {' or '.join(sorted(empty))} is taken to list no tags")
        if not column.stated and all(NAME_AND_SCORE.fullmatch(name) for names in parsed.values() for name in names):
            advice = f"give each tag a column of 0 and 1. If the numbers belong to the names: {as_tags}"
            table.refuse(f"its tags have scores, as in {lists[0][0][:40]}; {advice}", table.lines[0])
    return [parsed[cell] for cell in column.cells]


def _make_entries(
    table: Table, images: Column, columns: LabelColumns, labels: list[list[str]], is_single_label: bool
) -> list[tuple[int, ImageEntry]]:
    """Return each image's entry, with the line of its first row."""
    tree, file = table.tree, table.file
    class_names = {} if file.lower().endswith(".csv") else _read_class_names(tree, file)
    entries: dict[tuple[object, ...], tuple[int, ImageEntry]] = {}
    row_splits, first_names = table.read_splits(columns.split), dict[str, str]()
    for row, (line, name, names) in enumerate(zip(table.lines, images.cells, labels, strict=True)):
        with report_faults(tree, file, "not a row of this table", line=line):
            if not name and columns.flags:
                raise LabelError("the row names no image")
            if not name or (is_single_label and not names and not columns.flags):
                raise LabelError(f"expected an image's file and its label, got {name[:80]!r}")
            if (image := find_image(tree, file, name)) is None:
                raise LabelError(f"there is no image {name[:200]} (paths start at the list's folder)")
            if (first := first_names.setdefault(image, name)) != name and not _is_same_path(first, name):
                raise LabelError(f"both {first[:200]} and {name[:200]} would be {image}; write each image's own path")
            split = row_splits[row]
            splits = (split,) if split else tree.split_from_name(file) or tree.split_from_folder(image)
            _, entry = entries.setdefault((image, *splits), (line, ImageEntry(image, file, splits)))
            if not columns.present or columns.present.truths[row]:
                entry.labels = list(dict.fromkeys([*entry.labels, *(_name_class(n, class_names) for n in names)]))
    return list(entries.values())


def _is_same_path(*paths: str) -> bool:
    """Return whether one path only has more folders before the other."""
    short, long = sorted((posixpath.normpath("/" + path.replace("\\", "/").lstrip("/")) for path in paths), key=len)
    return long.endswith(short)


def _read_class_names(tree: FileTree, file: str) -> dict[str, str]:
    """Return the name of each class id in lines of `path label`, if a file gives the names."""
    names_file = next((other for other in tree.files if CLASS_NAMES_FILE.search(other) and other != file), None)
    names = tree.read_names(names_file) if names_file else []
    tree.metadata.add_classes(names)
    return {str(class_id): name for class_id, name in enumerate(names)}


def _name_class(label: str, class_names: dict[str, str]) -> str:
    if not (class_names and label.isdecimal()):
        return label
    if str(int(label)) not in class_names:
        raise LabelError(f"class id {label} has no class: ids count from 0, and {len(class_names)} classes are named")
    return class_names[str(int(label))]


def _keep_single_labels(
    table: Table, columns: LabelColumns, entries: list[tuple[int, ImageEntry]]
) -> Iterator[ImageEntry]:
    advice = ""
    if len(columns.names) == 1 and not columns.runs_on and any(map(SEPARATOR.search, columns.names[0].values)):
        advice = f". If each cell is one class: {table.option({columns.names[0].key: 'label'})}"
    for line, entry in entries:
        if len(entry.labels) == 1:
            yield entry
        elif entry.labels:
            table.refuse(f"{entry.image} has the classes {', '.join(entry.labels)}; {ONE_OR_SEVERAL}{advice}", line)
        else:
            table.note(f"{entry.image} has no class", line)
