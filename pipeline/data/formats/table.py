"""A table by its columns, each of which a reader must take for a meaning, or name as unused, or refuse."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import canonical_split
from pipeline.data.formats.parsing import CsvRow, column_name, is_number

TRUE_WORDS, FALSE_WORDS = ("true", "t", "yes", "y", "present", "x", "✓", "✔"), ("false", "f", "no", "n", "absent")
FLAG_WORDS = dict.fromkeys(TRUE_WORDS, True) | dict.fromkeys(FALSE_WORDS, False)
FLAG_NUMBERS: dict[float, bool] = {1: True, 0: False, -1: False}
NO_NAME = re.compile(r"Unnamed: \d+")  # as pandas saves a column that had none
PLAIN_KEY = re.compile(r"\w[\w ]*")  # which needs no quotes in YAML
MAX_SHOWN_COLUMNS = 20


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
    def key(self) -> str:
        """How DATA.COLUMNS can name it."""
        return self.name if PLAIN_KEY.fullmatch(self.name) else str(self.number)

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
    def is_numbers(self) -> bool:
        return bool(self.values) and all(map(is_number, self.values))

    @cached_property
    def truths(self) -> list[bool]:
        true_values = set(filter(parse_flag, self.values))
        return [cell in true_values for cell in self.cells]

    def follows(self, other: Sequence[object]) -> bool:
        """Return whether its cells are equal wherever the other column's are."""
        return len(set(zip(other, self.cells, strict=True))) == len(set(other))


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

    def marked_split(self, column: Column) -> str:
        """Return the split that a column of flags is named for, as fastai's `is_valid` is, or ''."""
        name = column_name(column.name)
        return "".join(self.tree.first_split([name[2:]])) if column.is_flags and name.startswith("is") else ""

    def read_splits(self, column: Column | None) -> list[str]:
        """Return each row's split, or ''. Flags mark the split that their column is named for, or else `val`."""
        if not column:
            return [""] * len(self.lines)
        if not column.is_flags or column.values & self.tree.split_names:
            return list(map(canonical_split, column.cells))
        marked = self.marked_split(column) or "".join(self.tree.first_split([column.name])) or "val"
        return [marked if is_set else "val" if marked == "train" else "train" for is_set in column.truths]

    def option(self, meanings: Mapping[str, str | None]) -> str:
        """Return the option, ready to paste, that adds those meanings to DATA.COLUMNS."""
        entries = [
            f"{key if PLAIN_KEY.fullmatch(key) else json.dumps(key)}: {meaning or 'null'}"
            for key, meaning in {**self.tree.columns, **meanings}.items()
        ]
        return "--opts DATA.COLUMNS=" + shlex.quote("{" + ", ".join(entries) + "}")

    def ask_for_labels(self, columns: Collection[Column]) -> str:
        """Return a sentence that shows a cell of each column, and how to choose one."""
        shown = [f"{column.title} ({max(column.cells[:5], key=len)[:30]})" for column in columns if column.values]
        cells = ", ".join(shown[:MAX_SHOWN_COLUMNS]) + ", ..." * (len(shown) > MAX_SHOWN_COLUMNS)
        return f"Choose among {cells} with {self.option({'NAME': 'label'})}, or `tags` in place of `label` for lists"

    def refuse(self, message: str, line: int | None = None) -> None:
        self.tree.report(self.file, message, line or self.header_line)

    def note(self, message: str, line: int | None = None) -> None:
        self.tree.report(self.file, message, line or self.header_line, fatal=False)

    def settle_spare(self, find_risk: Callable[[Column], str]) -> None:
        """Refuse each column left over for which `find_risk` says how it could change the labels, and name the rest."""
        risks = {column: find_risk(column) for column in self.take(self.spare)}
        left_out = {column.key: None for column, risk in risks.items() if risk}
        for column, risk in risks.items():
            if risk:
                self.refuse(f"{column.title} {risk}. To leave it out: {self.option(left_out)}")
        if unused := [column for column, risk in risks.items() if not risk]:
            splits = [
                f". If {c.title} is the split: {self.option({c.key: 'split'})}" for c in unused if self.marked_split(c)
            ]
            self.note(f"these columns are not used: {', '.join(column.title for column in unused)}{''.join(splits)}")
