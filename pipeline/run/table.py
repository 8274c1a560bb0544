"""The rows that `eval_step` collects and `eval` reads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pipeline.tasks.decoder import Decoder


class Table:
    """Rows that all have the same fields. Iterating gives each as a dict.

    Args:
        field_names: The fields. Without them, the first row must be a dict, which names them.
    """

    def __init__(self, field_names: Iterable[str] | None = None) -> None:
        self.field_names = None if field_names is None else list(field_names)
        self.decoder: Decoder | None = None  # of the task whose rows these are, while its `eval` runs
        self._rows: list[dict[str, Any]] = []

    def add(self, row: Sequence[object] | Mapping[str, object]) -> None:
        """Add a row: a dict, or the values in the order of the fields."""
        if not isinstance(row, Mapping):
            if self.field_names is None:
                raise ValueError("a row given as a list needs Table(field_names=...); or give a dict")
            if len(row) != len(self.field_names):
                raise ValueError(f"the row has {len(row)} values, but the fields are {self.field_names}")
            row = dict(zip(self.field_names, row, strict=True))
        if self.field_names is None:
            self.field_names = list(row)
        if row.keys() != set(self.field_names):
            raise ValueError(f"the row has the fields {list(row)}, but the table's are {self.field_names}")
        self._rows.append({name: row[name] for name in self.field_names})

    def clear(self) -> None:
        self._rows = []

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._rows)
