"""Lists of images with a class or tags for each: CSV files, or lines of `path label`."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import CLASS_NAMES_FILE, canonical_split, is_image
from pipeline.data.formats.format import may_hold_labels, sample_files
from pipeline.data.formats.image_table import CLASS_ALIASES, LIST_ALIASES, find_image, read_image_table
from pipeline.data.formats.label_columns import LabelColumns, find_risk, take_label_columns
from pipeline.data.formats.parsing import OtherFormatError, column_name, is_number, report_faults
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.formats.table import Column, Table, parse_flag
from pipeline.data.formats.tag_cells import (
    SEPARATOR,
    do_parts_recombine,
    do_words_mix_freely,
    do_words_stand_alone,
    is_literal,
    split_names,
)
from pipeline.data.formats.trial_tree import TrialTree

SHAPE_COLUMNS = ({"x", "y"}, {"x1", "y1"}, {"left", "top"}, {"cx", "cy"}, {"xcenter", "ycenter"}, {"bbox"},
                 {"bboxx", "bboxy"}, {"encodedpixels"}, {"segmentation"}, {"regionshapeattributes"})  # fmt: skip
MIN_CAPTIONS = 20  # if that many rows all have another text, those are captions
MAX_LIST_DEPTH = 2  # folders below the root
ONE_OR_SEVERAL = "a classifier learns one, and --task tags several"


class ListFinding(NamedTuple):
    """What trying the reader on a list of images showed."""

    objection: str = ""  # why it gives no classes, as words that follow its name
    has_tags: bool = False  # whether its cells are lists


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
    columns = take_label_columns(table, is_single_label=True)
    objection = _find_objection(table, columns)
    return ListFinding(objection, not objection and any(_holds_lists(column, True) for column in columns.names))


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
        example = f", as in {table.spare[-1].setting('label')}" if table.spare else ""
        table.refuse(f"it isn't clear which column has the labels; name it `label`, or say so{example}")
        return []
    labels = _read_labels(table, images, columns, is_single_label)
    table.settle_spare(
        partial(find_risk, table=table, images=images, columns=columns, labels=labels, is_single_label=is_single_label)
    )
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


def _holds_lists(column: Column, is_single_label: bool) -> bool:
    """Return whether a column's cells are lists. Where a class is expected, that takes evidence."""
    if column.stated:
        return column.stated == "tags"
    if not is_single_label or any(map(is_literal, column.values)) or do_words_stand_alone(column.values):
        return True
    if column.family in LIST_ALIASES:
        return _has_separators(column) or do_words_mix_freely(column.values)
    return do_parts_recombine(re.split(r"\s*[,;|]\s*", value) for value in column.values)


def _has_separators(column: Column) -> bool:
    return any(SEPARATOR.search(value) or is_literal(value) for value in column.values)


def _is_parted_by_spaces(column: Column, images: Column) -> bool:
    if _has_separators(column):
        return False
    if column.stated:
        return column.stated == "tags"
    has_row_per_tag = len(images.values) < len(images.cells)
    may_be_lists = not has_row_per_tag and (column.is_named or do_words_mix_freely(column.values))
    return do_words_stand_alone(column.values) or (may_be_lists and do_parts_recombine(map(str.split, column.values)))


def _read_labels(table: Table, images: Column, columns: LabelColumns, is_single_label: bool) -> list[list[str]]:
    """Return each row's labels."""
    labels: list[list[str]] = [[] for _ in table.lines]
    for column in columns.names:
        if _holds_lists(column, is_single_label) or (columns.runs_on and column is columns.names[-1]):
            lists = _read_lists(table, column, len(columns.names) == 1 and _is_parted_by_spaces(column, images))
        else:
            lists = [[" ".join(cell.split())] if cell else [] for cell in column.cells]
        for row, names in zip(labels, lists, strict=True):
            row += names
    if not is_single_label:
        table.tree.metadata.add_classes(column.name for column in columns.flags)
    for column in filter(None, [*columns.flags, columns.present]):
        for line, cell in zip(table.lines, column.cells, strict=True):
            if cell and not column.is_flags and parse_flag(cell) is None:
                advice = f"such a column holds 0 or 1; {column.setting('null')} leaves it out"
                table.refuse(f"{column.name} is {cell[:40]!r}, but {advice}", line)
    for column in columns.flags:
        for row, is_set in zip(labels, column.truths, strict=True):
            row += [column.name] * is_set
    return labels


def _read_lists(table: Table, column: Column, at_spaces: bool) -> list[list[str]]:
    """Return the names in each of a column's cells."""
    if not column.stated and any(" " in value for value in column.values):
        if at_spaces:
            table.note(f"spaces part its tags, since its words recombine; if not, set {column.setting('label')}")
        elif not _has_separators(column):
            table.note(f"spaces are taken to lie inside its tags; if they part them, set {column.setting('tags')}")
    parsed: dict[str, list[str]] = {}
    for line, cell in zip(table.lines, column.cells, strict=True):
        if cell not in parsed:
            parsed[cell] = []
            try:
                parsed[cell] = split_names(cell, at_spaces)
            except LabelError as error:
                table.refuse(f"{error}. If each cell is one name, set {column.setting('label')}", line)
    lists = [names for names in parsed.values() if names]
    is_multi_hot = all(re.fullmatch(r"(?i)[01](\.0*)?|true|false", name) for names in lists for name in names)
    if is_multi_hot and len(set(map(len, lists))) == 1 and len(lists[0]) > 1:
        table.refuse("its rows of 0 and 1 need a column for each tag, and a first line that names them", table.lines[0])
    return [parsed[cell] for cell in column.cells]


def _make_entries(
    table: Table, images: Column, columns: LabelColumns, labels: list[list[str]], is_single_label: bool
) -> list[tuple[int, ImageEntry]]:
    """Return each image's entry, with the line of its first row."""
    tree, file = table.tree, table.file
    class_names = {} if file.lower().endswith(".csv") else _read_class_names(tree, file)
    entries: dict[tuple[object, ...], tuple[int, ImageEntry]] = {}
    for row, (line, name, names) in enumerate(zip(table.lines, images.cells, labels, strict=True)):
        with report_faults(tree, file, "not a row of this table", line=line):
            if not name and columns.flags:
                raise LabelError("the row names no image")
            if not name or (is_single_label and not names and not columns.flags):
                raise LabelError(f"expected an image's file and its label, got {name[:80]!r}")
            if (image := find_image(tree, file, name)) is None:
                raise LabelError(f"there is no image {name[:200]} (paths start at the list's folder)")
            split = columns.split.cells[row] if columns.split else ""
            splits = (canonical_split(split),) if split else tree.split_from_name(file) or tree.split_from_folder(image)
            _, entry = entries.setdefault((image, *splits), (line, ImageEntry(image, file, splits)))
            if not columns.present or columns.present.truths[row]:
                entry.labels = list(dict.fromkeys([*entry.labels, *(_name_class(n, class_names) for n in names)]))
    return list(entries.values())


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
        advice = f". If each cell is one class, set {columns.names[0].setting('label')}"
    for line, entry in entries:
        if len(entry.labels) == 1:
            yield entry
        elif entry.labels:
            table.refuse(f"{entry.image} has the classes {', '.join(entry.labels)}; {ONE_OR_SEVERAL}{advice}", line)
        else:
            table.note(f"{entry.image} has no class", line)
