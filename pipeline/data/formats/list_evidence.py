"""Whether a column's cells are lists, or names such as "apple pie" and "bread, white" that only look like them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from pipeline.data.formats.image_table import LIST_ALIASES
from pipeline.data.formats.table import Column
from pipeline.data.formats.tag_cells import SEPARATOR, is_literal


class Parts:
    """The distinct cells of a column, cut at a mark or else at the separators. Each test is of most of the lists."""

    def __init__(self, cells: Iterable[str], mark: str = "") -> None:
        cut = (cell.split(mark) if mark else SEPARATOR.split(cell) for cell in cells)
        self.cells = {tuple(filter(None, map(str.strip, parts))) for parts in cut} - {()}
        self.lists = [parts for parts in self.cells if len(parts) > 1]
        self.counts = Counter(part for parts in self.cells for part in parts)

    def _most(self, test: Callable[[tuple[str, ...]], bool]) -> bool:
        return 2 * sum(map(test, self.lists)) >= len(self.lists) > 0

    def are_ids(self) -> bool:
        return self._most(lambda parts: all(map(str.isdecimal, parts)))

    def recur(self) -> bool:
        return self._most(lambda parts: all(self.counts[part] > 1 for part in parts))

    def stand_alone(self) -> bool:
        return self._most(lambda parts: all((part,) in self.cells for part in parts))

    def lead_cells(self) -> bool:
        """Return whether a later part starts another cell, which "white" of "bread, white" doesn't."""
        firsts = {parts[0] for parts in self.cells}
        return self._most(lambda parts: not firsts.isdisjoint(parts[1:]))

    def mix_freely(self) -> bool:
        """Return whether parts change places between lists, or make far more lists than names would."""
        firsts = {parts[0] for parts in self.lists}
        num_moved = sum(not firsts.isdisjoint(parts[1:]) for parts in self.lists)
        return self.recur() and (3 * num_moved >= len(self.lists) or len(self.lists) >= 2 * len(self.counts))


def has_separators(column: Column) -> bool:
    return any(SEPARATOR.search(value) or is_literal(value) for value in column.values)


def holds_plain_lists(column: Column) -> bool:
    """Return whether the cells are lists beyond doubt, so that not even a classifier may take them for names."""
    if column.stated:
        return column.stated == "tags"
    return any(map(is_literal, column.values)) or _cut_unless_prose(column).lead_cells()


def suggests_tags(column: Column) -> bool:
    """Return whether the cells are likelier lists than classes. A name such as `labels` is part of the evidence."""
    if column.stated or holds_plain_lists(column):
        return column.stated != "label"
    is_named_so = column.family in LIST_ALIASES
    if has_separators(column):
        parts = Parts(column.values)
        return is_named_so or _cut_unless_prose(column).recur() or (parts.recur() and parts.lead_cells())
    words = Parts(column.values, _likeliest_mark(column))
    if is_named_so:
        return (
            words.are_ids() or words.stand_alone() or (words.recur() if column.family == "tags" else words.mix_freely())
        )
    return words.are_ids() or (words.stand_alone() and (len(words.lists) > 2 or words.mix_freely()))


def find_mark(column: Column, has_row_per_tag: bool) -> str:
    """Return the space, slash or plus that parts a column of tags which has no separators, or '' if none does."""
    if has_separators(column):
        return ""
    mark = _likeliest_mark(column)
    words = Parts(column.values, mark)
    may_be_lists = not has_row_per_tag and (column.is_named or words.mix_freely())
    recombine = words.are_ids() or words.stand_alone() or (may_be_lists and (words.recur() or words.lead_cells()))
    return mark if column.stated or recombine else ""


def _cut_unless_prose(column: Column) -> Parts:
    """Cut the cells that have no space after a comma, as a name would."""
    return Parts(value for value in column.values if not re.search("[,;] ", value))


def _likeliest_mark(column: Column) -> str:
    for mark in "/+":
        parts = Parts(column.values, mark)
        if parts.recur() and parts.lead_cells():
            return mark
    return " "
