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
NUMBER = re.compile(r"(?i)[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?")
CsvRow = tuple[int, list[str]]  # a line's number, and its cells


class OtherFormatError(LabelError):
    """A file or a row that lacks a format's very outline, as opposed to one that has it and is faulty."""


class UnreadableError(LabelError):
    """A file that can't be parsed at all, so that its format can't be told."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.lineno = line


@contextmanager
def report_faults(tree: FileTree, file: str, summary: str, prefix: str = "", line: int | None = None) -> Iterator[None]:
    """Report a fault in the block, and go on after it. `summary` explains a fault that has no message of ours."""
    try:
        yield
    except MALFORMED_ERRORS as error:
        tree.report(file, prefix + describe_fault(error, summary), getattr(error, "lineno", line))


def describe_fault(error: BaseException, summary: str) -> str:
    if isinstance(error, KeyError):
        return f"{summary}: {error} is missing"
    return str(error) if isinstance(error, LabelError) else f"{summary} ({error})"


def parse_score(value: object) -> float | None:
    """Return a model's score. It only orders a review, so anything else is passed over."""
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else None


def read_json(tree: FileTree, file: str, skip_key: str = "", max_bytes: int = MAX_JSON_BYTES) -> Any:
    """Parse a JSON file. To save memory, each non-empty value of `skip_key` is replaced by its type."""

    def drop_value(item: dict[str, object]) -> dict[str, object]:
        if item.get(skip_key):
            item[skip_key] = type(item[skip_key])
        return item

    try:
        return json.loads(tree.read_bytes(file, max_bytes), object_hook=drop_value if skip_key else None)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and error.doc[error.pos] == "{":
            raise OtherFormatError("it has several JSON values, as JSON Lines does") from None
        raise UnreadableError(f"broken JSON: {error.msg}", error.lineno) from None
    except RecursionError:
        raise UnreadableError("broken JSON: nested too deeply") from None
    except ValueError as error:
        raise UnreadableError(str(error) if isinstance(error, LabelError) else f"broken JSON: {error}") from None


def read_json_items(tree: FileTree, file: str, skip_key: str = "") -> list[Any]:
    """Parse a JSON file that is a list of objects, or raise OtherFormatError."""
    is_object = tree.head(file).lstrip().startswith(b"{")  # which spares parsing a large COCO file
    items = None if is_object else read_json(tree, file, skip_key)
    if not (isinstance(items, list) and items and isinstance(items[0], dict)):
        raise OtherFormatError("expected a JSON list of objects")
    return items


def read_xml(tree: FileTree, file: str, root_tag: str, max_bytes: int) -> tuple[ElementTree.Element, bytes]:
    """Return an XML file's root and its bytes, or raise OtherFormatError if the root has another tag."""
    try:
        content = tree.read_bytes(file, max_bytes)
        if b"<!ENTITY" in content.replace(b"\0", b""):
            raise LabelError("XML entities are not allowed")
        root = ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise UnreadableError(f"broken XML: {str(error).partition(':')[0]}", error.position[0]) from None
    except (ValueError, LookupError) as error:
        raise UnreadableError(str(error) if isinstance(error, LabelError) else f"broken XML: {error}") from None
    if root.tag != root_tag:
        raise OtherFormatError(f"expected <{root_tag}>, not <{root.tag}>")
    return root, content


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


def is_number(word: str) -> bool:
    """Return whether a word is meant as a number, also if it has a decimal comma."""
    return bool(NUMBER.fullmatch(word))


def split_words(text: str, num_numbers: int) -> list[str]:
    """Split a row that starts with that many numbers at its spaces, semicolons or commas. Decimal commas stay."""
    words = text.replace(";", " ").replace('"', " ").split()
    is_spaced = len(words) >= num_numbers and not any(word.strip(",") != word for word in words[: num_numbers - 1])
    if not is_spaced and re.match(r"[^\s,]*\s*,", text):
        return " ".join(words).replace(",", " ").split()
    return words[:num_numbers] + [part for word in words[num_numbers:] for part in _split_unless_number(word)]


def _split_unless_number(word: str) -> list[str]:
    return [word] if is_number(word) else word.replace(",", " ").split()
