"""What the readers share: files within limits, and faults reported with their place."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

from pipeline.data.folder.tree import BadLineError, Tree, numbers

MAX_JSON_BYTES = 1_000_000_000
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


@contextmanager
def reporting(tree: Tree, file: str, otherwise: str, place: str = "", line: int | None = None) -> Iterator[None]:
    """Report a fault in the block, and go on after it. `otherwise` says what a fault with no message of ours means."""
    try:
        yield
    except ElementTree.ParseError as error:
        tree.report(file, error.position[0], f"broken XML: {str(error).partition(':')[0]}")
    except (*MALFORMED, csv.Error) as error:
        tree.report(file, getattr(error, "lineno", line), place + cause(error, otherwise))


def cause(error: BaseException, otherwise: str) -> str:
    if isinstance(error, json.JSONDecodeError | RecursionError):
        return f"broken JSON: {getattr(error, 'msg', 'nested too deeply')}"
    if isinstance(error, KeyError):
        return f"{otherwise}: {error} is missing"
    return str(error) if isinstance(error, BadLineError) else f"{otherwise} ({error})"


def read_json(tree: Tree, file: str, without: str = "", limit: int = MAX_JSON_BYTES) -> Any:
    """`without` is a key that holds most of a real file's memory. Only its value's type is kept, if it has a value."""

    def slim(row: dict[str, Any]) -> dict[str, Any]:
        if row.get(without):
            row[without] = type(row[without])
        return row

    return json.loads(tree.read(file, limit), object_hook=slim if without else None)


def parse_xml(data: bytes) -> ElementTree.Element:
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise BadLineError("XML entities are not allowed")
    return ElementTree.fromstring(data)


def csv_rows(tree: Tree, file: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that aren't blank, with their line numbers. Commas, semicolons or tabs may part the cells."""
    text = tree.text(file)
    unquoted = re.sub(r'"[^"\n]*"', "", text[:20_000]).splitlines()[:20]
    delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in unquoted))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [" ".join(cell.split()) if "\xa0" in cell else cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        tree.report(file, reader.line_num, f"broken CSV: {error}")


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def label_text(value: Any) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise BadLineError(f"expected a class's name, got {str(value)[:40]!r}")
    return str(value)


def stated_size(height: Any, width: Any) -> tuple[int, int] | None:
    height, width = numbers([height or 0, width or 0])
    return (int(height), int(width)) if 1 <= height < 1e7 and 1 <= width < 1e7 else None


def numeric_words(head: bytes) -> list[bool]:
    """For each word in the first row of a text file, whether it is a number."""
    row = next((line.split() for line in head.splitlines() if line.strip()), [])
    return [bool(re.fullmatch(rb"[-+]?[\d.,]+(e[-+]?\d+)?", word, re.IGNORECASE)) for word in row]
