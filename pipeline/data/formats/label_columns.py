"""What each column in a list of images means: their labels, a tag's 0 and 1, their split, or nothing to us."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from pipeline.data.folder.names import canonical_split
from pipeline.data.formats.image_table import CLASS_ALIASES, FILE_ALIASES, LIST_ALIASES
from pipeline.data.formats.parsing import column_name
from pipeline.data.formats.table import Column, Table, parse_flag
from pipeline.data.formats.tag_cells import is_literal

SPLIT_ALIASES = ("split", "set", "subset")
PRESENT_ALIASES = ("present", "confidence")  # the latter is Open Images'
SHARE = re.compile(r"0?[.,]\d+")


@dataclass
class LabelColumns:
    names: list[Column] = field(default_factory=list)  # whose cells hold a label, or a list of them
    flags: list[Column] = field(default_factory=list)  # each named for a label, and saying which images have it
    split: Column | None = None
    present: Column | None = None  # whether the image has the row's label, or lacks it
    runs_on: bool = False  # whether the last of `names` goes on into cells that have no header


def take_label_columns(table: Table, is_single_label: bool) -> LabelColumns:
    """Take the columns that have a meaning from a table, whose column of images is taken already."""
    columns = LabelColumns(table.take_stated("label", "tags"), table.take_stated("flag"))
    if not columns.names:
        aliases = (*CLASS_ALIASES, *LIST_ALIASES) if is_single_label else (*LIST_ALIASES, *CLASS_ALIASES)
        columns.names = table.take(_find_by_name(table, aliases))
    columns.split = table.take_one("split", SPLIT_ALIASES, lambda column: not column.is_flags) or _take_splits(table)
    if not (columns.names or columns.flags):
        _take_by_content(table, columns, is_single_label)
    if columns.names:
        columns.present = table.take_one("present", PRESENT_ALIASES, lambda column: column.is_flags)
        _join_run_on(table, columns)
    return columns


def _find_by_name(table: Table, aliases: Collection[str]) -> list[Column]:
    """Return the columns of the first alias that is there, with its numbered ones such as `label 2`."""
    for alias in aliases:
        family = [column for column in table.unstated if column.family == alias]
        if family and not (len(family) > 1 and all(column.is_flags for column in family)):
            return family
    return []


def _take_splits(table: Table) -> Column | None:
    """Take a column of any name whose cells are the names of splits."""
    for column in table.unstated:
        names = set(map(canonical_split, column.values))
        splits = names & table.tree.split_names
        fills_column = bool(splits) and splits == names and "" not in column.cells
        if (fills_column and len(table.spare) > 1) or (len(splits) > 1 and 2 * len(splits) > len(names)):
            return table.take([column])[0]
    return None


def _take_by_content(table: Table, columns: LabelColumns, is_single_label: bool) -> None:
    """Take the labels where no name shows them: from the one column that could hold them, or from columns of flags."""
    if not table.width:
        columns.names = table.take(table.unstated[:1])
        return
    candidates = [column for column in table.unstated if column.is_named and column.values]
    if len(candidates) > 1:
        candidates = [column for column in candidates if not is_identifier(column)]
    flags = [column for column in candidates if _is_meant_as_flags(column)]
    if not all(column_name(column.name).startswith("is") for column in flags):  # as in is_car, is_train
        flags = [column for column in flags if not table.marked_split(column)]
    lists = [column for column in candidates if any(map(is_literal, column.values))]
    if len(lists) == 1:
        columns.names = table.take(lists)
    elif len(candidates) == 1 and (is_single_label or not candidates[0].is_flags):
        columns.names = table.take(candidates)
    elif (len(flags) > 1 or len(candidates) == 1) and any(column.is_flags for column in flags):
        columns.flags = table.take(flags)


def is_identifier(column: Column) -> bool:
    """Return whether a column only numbers its rows, or names them again."""
    if column.is_flags:
        return column_name(column.name) in FILE_ALIASES
    is_unique = len(column.values) == len(column.cells)
    return is_unique and len(column.cells) > 2 and all(map(str.isdecimal, column.values))


def _is_meant_as_flags(column: Column) -> bool:
    """Return whether a column has mostly flags, or scores that stand in for them."""
    cells = list(filter(None, column.cells))
    num_flags = sum(parse_flag(cell) is not None or bool(SHARE.fullmatch(cell)) for cell in cells)
    return 2 * num_flags >= len(cells)


def _join_run_on(table: Table, columns: LabelColumns) -> None:
    """Join the cells past the header to a list in the last column, which had no quotes around its commas."""
    last = columns.names[-1]
    overflow = [column for column in table.unstated if column.number > max(table.width, last.number)]
    if overflow and last.number >= table.width:
        rows = zip(last.cells, *(column.cells for column in table.take(overflow)), strict=True)
        columns.names[-1] = replace(last, cells=[",".join(filter(None, cells)) for cells in rows])
        columns.runs_on = True
