"""Serialising results, and writing them atomically, so that a crash or a full disk never leaves half a file."""

import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from pipeline.errors import RunError
from pipeline.runtime.spreadsheet import csv_line


def cache_folder() -> Path:
    """Return the folder for what all of a user's runs share, and what can be made again."""
    return Path(os.environ.get("EDGEPIPE_CACHE") or "~/.cache/edgepipe").expanduser()


def partial_path(path: Path) -> Path:
    """Return where a file lies until it is whole. The name is cut, since the file's own may be at the limit."""
    return path.with_name(f".{os.fsencode(path.name)[:200].decode(errors='ignore')}.partial")


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole."""
    partial = partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"could not write {path}: {error.strerror or error}") from error
    finally:
        if os.path.isfile(partial):
            partial.unlink()


def as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, default=lambda array: array.tolist())


def stream_json_list(items: Iterable[object]) -> Iterator[str]:
    """Yield the text of a list with an item on each line, in pieces, so that the items are never all held."""
    yield "["
    for count, item in enumerate(items):
        yield ("," if count else "") + "\n" + as_json(item)
    yield "\n]\n"


def non_finite_to_none(values: Mapping[str, float]) -> dict[str, float | None]:
    """Replace NaN and infinity with None, since JSON has neither."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    return csv_line(names) + "".join(csv_line(row.get(name, "") for name in names) for row in rows)


def as_npz(**arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()
