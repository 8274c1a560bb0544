"""What the readers share: parsing files within limits, and reporting faults with their place."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.types import Size

MAX_JSON_BYTES = 1_000_000_000
MALFORMED_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
CsvRow = tuple[int, list[str]]  # a line's number, and its cells


class OtherFormatError(LabelError):
    """A file or a row that lacks a format's very outline, as opposed to one that has it and is faulty."""


@contextmanager
def report_faults(tree: FileTree, file: str, summary: str, prefix: str = "", line: int | None = None) -> Iterator[None]:
    """Report a fault in the block, and go on after it. `summary` explains a fault that has no message of ours."""
    try:
        yield
    except ElementTree.ParseError as error:
        tree.report(file, f"broken XML: {str(error).partition(':')[0]}", error.position[0])
    except (*MALFORMED_ERRORS, csv.Error) as error:
        tree.report(file, prefix + describe_fault(error, summary), getattr(error, "lineno", line))


def describe_fault(error: BaseException, summary: str) -> str:
    if isinstance(error, json.JSONDecodeError | RecursionError):
        return f"broken JSON: {getattr(error, 'msg', 'nested too deeply')}"
    if isinstance(error, KeyError):
        return f"{summary}: {error} is missing"
    return str(error) if isinstance(error, LabelError) else f"{summary} ({error})"


def read_json(tree: FileTree, file: str, skip_key: str = "", max_bytes: int = MAX_JSON_BYTES) -> Any:
    """Parse a JSON file. To save memory, each non-empty value of `skip_key` is replaced by its type."""

    def drop_value(item: dict[str, object]) -> dict[str, object]:
        if item.get(skip_key):
            item[skip_key] = type(item[skip_key])
        return item

    return json.loads(tree.read_bytes(file, max_bytes), object_hook=drop_value if skip_key else None)


def parse_xml(content: bytes) -> ElementTree.Element:
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise LabelError("XML entities are not allowed")
    return ElementTree.fromstring(content)


def read_csv_rows(tree: FileTree, file: str) -> Iterator[CsvRow]:
    """Yield the rows that aren't blank. Commas, semicolons or tabs may part the cells."""
    text = tree.read_text(file)
    unquoted = re.sub(r'"[^"\n]*"', "", text[:20_000]).splitlines()[:20]
    delimiter = max("\t;,", key=lambda candidate: sum(candidate in line for line in unquoted))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [" ".join(cell.split()) if "\xa0" in cell else cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        tree.report(file, f"broken CSV: {error}", reader.line_num)


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def find_columns(header: list[str], aliases: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the position of each column that the header has, under the first of its aliases that is there."""
    names = list(map(column_name, header))
    present = {column: [name for name in options if name in names] for column, options in aliases.items()}
    return {column: names.index(options[0]) for column, options in present.items() if options}


def parse_floats(words: Sequence[Any]) -> list[float]:
    """Return the values as finite floats, or raise LabelError."""
    try:
        values = list(map(float, words))
        if math.isfinite(sum(values)):
            return values
    except (ValueError, TypeError, OverflowError):
        pass
    text = " ".join(map(str, words))[:120]
    advice = "; write decimals with a point, not a comma" if re.search(r"\d,\d", text) else ""
    raise LabelError(f"expected finite numbers, got {text!r}{advice}")


def parse_label(value: object) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise LabelError(f"expected a class's name, got {str(value)[:40]!r}")
    return str(value)


def parse_size(height: object, width: object) -> Size | None:
    """Return the image size that a label file states, or None if it states none that could be true."""
    rows, columns = parse_floats([height or 0, width or 0])
    return (int(rows), int(columns)) if 1 <= rows < 1e7 and 1 <= columns < 1e7 else None


def find_numeric_words(head: bytes) -> list[bool]:
    """Return, for each word in the first row of a text file, whether it is a number."""
    row = next((line.split() for line in head.splitlines() if line.strip()), [])
    return [bool(re.fullmatch(rb"[-+]?[\d.,]+(e[-+]?\d+)?", word, re.IGNORECASE)) for word in row]
