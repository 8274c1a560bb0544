"""The names that results give their points and their masks' numbers, matched with the data's for --mode score."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipeline.errors import UsageError
from pipeline.results.names import POINT_NAMES

CLASSES_CHUNK = "classes"  # the text in a mask's PNG file that names its numbers, as a JSON list
IGNORE = 255


def point_order(source: Path, wanted: Sequence[str]) -> list[int]:
    """Where each of the data's points stands in the results. Points that either side only numbers go by their place."""
    file, places = source.with_name(POINT_NAMES), list(range(len(wanted)))
    numbers = list(map(str, places))
    names = _names(file.read_bytes(), file) if file.is_file() else numbers
    if numbers in (names, list(wanted)):
        return places
    if sorted(names) != sorted(wanted):
        raise UsageError(f"{file} names the points {', '.join(names)}, but the data's are {', '.join(wanted)}")
    return [names.index(name) for name in wanted]


def mask_numbers(png: Image.Image, file: Path, source: Path, classes: Sequence[str]) -> np.ndarray:
    """Each pixel's place among those classes, by the names in the file or in a classes.txt of its folder, if any."""
    listing = source / "classes.txt"
    if CLASSES_CHUNK in png.info:
        names = _names(png.info[CLASSES_CHUNK], file)
    elif listing.is_file():
        names = [line.strip() for line in listing.read_text("utf-8-sig").splitlines() if line.strip()]
    else:
        return np.asarray(png)
    if set(names).isdisjoint(classes):
        raise ValueError(f"its classes are {', '.join(names)}, and the data's {', '.join(classes)}")
    table = np.full(IGNORE + 1, IGNORE, np.uint8)  # a class that the data lacks is right for no pixel
    for number, name in enumerate(names[:IGNORE]):
        if name in classes:
            table[number] = classes.index(name)
    return table[np.asarray(png)]


def _names(text: Any, file: Path) -> list[str]:
    try:
        names = json.loads(text)
    except (ValueError, RecursionError):
        names = None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise UsageError(f"the names in {file} must be a JSON list of texts")
    return names
