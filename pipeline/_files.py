"""Writing results so that a crash or a full disk never leaves half a file."""

import csv
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ._errors import RunError


@contextmanager
def replacing(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open(mode) if "b" in mode else partial.open(mode, encoding="utf-8", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"could not write {path}: {error.strerror or error}") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def write_json_list(path: Path, items: Iterable[Any]) -> None:
    """Write an item a line, without holding them all."""
    with replacing(path) as file:
        file.write("[")
        for count, item in enumerate(items):
            file.write(("," if count else "") + "\n" + json.dumps(item, default=lambda array: array.tolist()))
        file.write("\n]\n")


def finite(values: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no NaN, so such a figure becomes null."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


def write_csv(path: Path, rows: list[dict[str, float]]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    with replacing(path) as file:
        writer = csv.writer(file)
        # The apostrophe keeps a spreadsheet from running a class name such as =1+1.
        writer.writerow("'" + name if name.startswith(tuple("=+-@\t\r")) else name for name in names)
        writer.writerows([row.get(name, "") for name in names] for row in rows)
