"""Whether a column that is left over in a list of images could change their labels."""

import re
from dataclasses import dataclass

from pipeline.data.formats.image_table import LIST_ALIASES
from pipeline.data.formats.label_columns import LabelColumns, is_identifier
from pipeline.data.formats.parsing import column_name, is_number
from pipeline.data.formats.table import Column, Table
from pipeline.data.formats.tag_cells import SEPARATOR

PRESENCE = re.compile(r"presen[tc]|absen[tc]|exist|^value$")


@dataclass
class SpareColumns:
    table: Table
    images: Column
    columns: LabelColumns
    labels: list[list[str]]  # of each row
    is_single_label: bool

    def __post_init__(self) -> None:
        self.known = {label for row in self.labels for label in row}
        self.others = list(self.table.spare)
        self.flags = [column for column in self.others if self._could_be_a_tag(column)]

    def find_risk(self, column: Column) -> str:
        """Return how the column could change the labels, and the option that would use it; or ''."""
        if column.number > self.table.width:
            line = next(line for line, cell in zip(self.table.lines, column.cells, strict=True) if cell)
            return f"has no header, but line {line} has a cell there; put quotes around a cell with commas"
        if len(set(column.cells)) == 1 or not column.is_named or is_identifier(column):
            return ""
        return self._beside_names(column) if self.columns.names else self._beside_flags(column)

    def _beside_flags(self, column: Column) -> str:
        if self.table.marked_split(column):
            return f"could be a tag or the split. For the split: {self.table.option({column.key: 'split'})}"
        if column.is_flags or {"0", "1"} <= column.values:
            return "could be one more label, whose cells must be 0 or 1, with the meaning `flag`"
        may_be_classes = "" not in column.cells and not column.is_numbers and len(column.values) < len(column.cells)
        if may_be_classes:
            return f"could hold the labels, rather than the columns of flags. {self.table.ask_for_labels(self.others)}"
        return ""

    def _beside_names(self, column: Column) -> str:
        first, option = self.columns.names[0], self.table.option
        speaks_of_presence = any(PRESENCE.search(column_name(text)) for text in (column.name, *column.values))
        differs_by_row = not column.follows(self.images.cells) and not self._restates_labels(column)
        if column.is_flags and (speaks_of_presence or differs_by_row):
            return f"could say whether an image has its row's label. If so: {option({column.key: 'present'})}"
        if not self.is_single_label and column in self.flags and len(self.flags) > 1:
            return f"could be a tag. If so: {option({other.key: 'flag' for other in self.flags})}"
        if not self.is_single_label and self._adds_labels(column):
            return f"could hold labels too. To use both: {option({first.key: 'tags', column.key: 'tags'})}"
        return "differs between one image's rows, so it could say which of them hold" if differs_by_row else ""

    def _could_be_a_tag(self, column: Column) -> bool:
        if not column.is_flags or len(set(column.cells)) == 1 or self.table.marked_split(column):
            return False
        return column.truths != [column.name in row for row in self.labels]

    def _restates_labels(self, column: Column) -> bool:
        """Return whether the labels settle its cells, as they do a class's id. Flags can number only two classes."""
        return column.follows(list(map(tuple, self.labels))) and (not column.is_flags or len(self.known) == 2)

    def _adds_labels(self, column: Column) -> bool:
        """Return whether it is named as labels are, or most of its cells are other rows' labels."""
        if {self.columns.names[0].family, *LIST_ALIASES}.intersection(re.split(r"[\W_\d]+", column.name.lower())):
            return not self._restates_labels(column)
        names = {label for label in self.known if not is_number(label)}
        cells = [{word.strip(" '\"[]") for word in SEPARATOR.split(cell)} - {""} for cell in column.cells]
        adds = [
            words <= names and not words <= set(row) for words, row in zip(cells, self.labels, strict=True) if words
        ]
        return 2 * sum(adds) >= len(adds) > 0
