"""What the readers share: files within limits, faults reported with their place, and boxes around other shapes."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import numpy as np

from .._folder.index import Entry
from .._folder.layout import TITLES, label_files
from .._folder.tree import BadLineError, Tree, numbers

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
    """`without` is a key to drop while parsing, since it holds most of a real file's memory."""

    def slim(row: dict[str, Any]) -> dict[str, Any]:
        row.pop(without, None)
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


def around(points: Sequence[float]) -> list[float]:
    """The upright box of x, y, x, y and so on."""
    if len(points) < 4 or len(points) % 2:
        raise BadLineError("a shape needs two points at least, each an x and a y")
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]


def corners(box: Sequence[float], degrees: float = 0.0, pivot: Sequence[float] = ()) -> list[float]:
    """A box's four corners, turned clockwise about the pivot or about its centre."""
    x1, y1, x2, y2 = box
    centre = np.array(pivot or [(x1 + x2) / 2, (y1 + y2) / 2])
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (([[x1, y1], [x2, y1], [x2, y2], [x1, y2]] - centre) @ [[cos, sin], [-sin, cos]] + centre).ravel().tolist()


def turned(box: Sequence[float], degrees: float, pivot: Sequence[float] = ()) -> Sequence[float]:
    return around(corners(box, degrees, pivot)) if degrees else box


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0.0) -> list[float]:
    """As a polygon, from its centre and its two radii."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    points = (across * np.cos(angles) + 1j * down * np.sin(angles)) * np.exp(1j * np.radians(degrees))
    return np.column_stack([points.real + x, points.imag + y]).ravel().tolist()


def from_listings(tree: Tree, form: str, read: Callable[[Tree, str], Iterable[Entry]]) -> Iterator[Entry]:
    """For a format whose files each label many images."""
    for file in label_files(tree, form):
        entries: list[Entry] = []
        with reporting(tree, file, f"not a {TITLES[form]} file"):
            entries = list(read(tree, file))
        yield from with_found_images(tree, file, entries)


def with_found_images(tree: Tree, file: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    """For a file that labels many images: find each by the name that its entry has."""
    missing, strays, total = [], [], 0
    for entry in entries:
        name, total = entry.image.replace("\\", "/"), total + 1
        image = tree.image_for("/".join([*entry.splits, file]), name)
        if image and _of_another_split(tree, image, name, entry.splits):
            strays.append(f"{name} is missing from {entry.splits[0]}; {image} is another split's")
        elif image is None and tree.needs_images:
            missing.append(name)
        else:
            entry.image, entry.absent = image or name, image is None
            entry.splits = entry.splits or tree.split_of(entry.image)
            yield entry
    for stray in strays:
        tree.report(file, None, stray)
    if missing:
        message = f"{len(missing)} of its {total} images are missing, such as {missing[0]}"
        tree.report(file, None, message, fatal=False)


def _of_another_split(tree: Tree, image: str, name: str, splits: Sequence[str]) -> bool:
    """Splits may well share one folder, so this holds only where the image's own split has a folder too."""
    lies_in = tree.split_of(image)
    if not (splits and lies_in) or lies_in[0] == splits[0] or ("/" in name and f"/{image}".endswith(f"/{name}")):
        return False
    return splits[0] in tree.split_folders
