"""A table by its columns, each of which a reader must take for a meaning, or name as unused, or refuse."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.parsing import CsvRow, column_name

FLAG_WORDS = dict.fromkeys(("true", "yes", "y", "x", "✓", "✔"), True) | dict.fromkeys(("false", "no", "n"), False)
FLAG_NUMBERS: dict[float, bool] = {1: True, 0: False, -1: False}
NO_NAME = re.compile(r"Unnamed: \d+")  # as pandas saves a column that had none


def parse_flag(cell: str) -> bool | None:
    """Return what a cell says, or None if it is no flag."""
    try:
        return FLAG_NUMBERS.get(float(cell))
    except ValueError:
        return FLAG_WORDS.get(cell.lower())


@dataclass(eq=False)
class Column:
    number: int  # from 1
    name: str
    cells: list[str]
    stated: str | None = ""  # its meaning in DATA.COLUMNS, where None leaves it out

    @property
    def title(self) -> str:
        return f"`{self.name}`" if self.name else f"column {self.number}"

    @property
    def family(self) -> str:
        """Its name without spelling and number, which `label`, `Label 2` and `label.1` share."""
        return column_name(self.name).rstrip("0123456789")

    @property
    def is_named(self) -> bool:
        return bool(self.name) and not NO_NAME.fullmatch(self.name)

    @cached_property
    def values(self) -> set[str]:
        return set(self.cells) - {""}

    @cached_property
    def is_flags(self) -> bool:
        return bool(self.values) and None not in map(parse_flag, self.values)

    @cached_property
    def truths(self) -> list[bool]:
        true_values = set(filter(parse_flag, self.values))
        return [cell in true_values for cell in self.cells]

    def follows(self, other: Sequence[object]) -> bool:
        """Return whether its cells are equal wherever the other column's are."""
        return len(set(zip(other, self.cells, strict=True))) == len(set(other))

    def setting(self, meaning: str) -> str:
        """Return the entry of DATA.COLUMNS that gives it a meaning."""
        key = self.name if re.fullmatch(r"[^\W\d][\w ]*", self.name) else self.number
        return f"DATA.COLUMNS: {{{key}: {meaning}}}"


class Table:
    """A file's rows. `spare` has the columns that a reader has yet to take."""

    def __init__(self, tree: FileTree, file: str, header: CsvRow | None, rows: Sequence[CsvRow]) -> None:
        self.tree, self.file = tree, file
        self.header_line = header[0] if header else None
        names = header[1] if header else []
        self.lines = [line for line, _ in rows]
        self.width = max((number for number, name in enumerate(names, 1) if name), default=0)  # of the header
        stated = {column_name(key): meaning for key, meaning in tree.columns.items()}
        self.spare: list[Column] = []
        for index in range(max([self.width, *(len(cells) for _, cells in rows)])):
            name = names[index] if index < self.width else ""
            meaning = stated.get(column_name(name), stated.get(str(index + 1), ""))
            column = Column(index + 1, name, [cells[index] if index < len(cells) else "" for _, cells in rows], meaning)
            if meaning is not None and (name or column.values):
                self.spare.append(column)

    @property
    def unstated(self) -> list[Column]:
        return [column for column in self.spare if not column.stated]

    def take(self, columns: Collection[Column]) -> list[Column]:
        self.spare = [column for column in self.spare if column not in columns]
        return list(columns)

    def take_stated(self, *meanings: str) -> list[Column]:
        return self.take([column for column in self.spare if column.stated in meanings])

    def take_one(self, meaning: str, aliases: Sequence[str], fits: Callable[[Column], bool] = bool) -> Column | None:
        """Take the column that DATA.COLUMNS gives the meaning, or else the first of the aliases that is there."""
        stated = [column for column in self.spare if column.stated == meaning]
        named = [column for alias in aliases for column in self.unstated if column_name(column.name) == alias]
        return next(iter(self.take([*stated, *filter(fits, named)][:1])), None)

    def refuse(self, message: str, line: int | None = None) -> None:
        self.tree.report(self.file, message, line or self.header_line)

    def note(self, message: str, line: int | None = None) -> None:
        self.tree.report(self.file, message, line or self.header_line, fatal=False)

    def settle_spare(self, find_risk: Callable[[Column], str]) -> None:
        """Refuse each column left over for which `find_risk` says how it could change the labels, and name the rest."""
        unused = []
        for column in self.take(self.spare):
            if risk := find_risk(column):
                self.refuse(f"{column.title} {risk}; {column.setting('null')} leaves it out")
            else:
                unused.append(column.title)
        if unused:
            self.note(f"these columns are not used: {', '.join(unused)}")
