"""Masks as pictures: of class numbers, or of the colours in a table."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from pipeline import DataError, Problem, image_size

from .._folder.index import Entry
from .._folder.tree import BadLineError, Tree, folder_of, numbers
from .._samples.canvas import IGNORE
from .parsing import column_name, csv_rows, reporting
from .yolo_settings import NAMES_FILE, names_of, read_yamls

MOST_UNNAMED = 64  # levels; more than that in a set with no names are a blurred edge, not classes
OF_OBJECTS = re.compile(r"(?i)(^|/)(Segmentation(Object\w*|\w*Visualization)|instances?(_\w+)?)/")


@dataclass
class Palette:
    """What the values in the masks mean."""

    names: dict[int, str] = field(default_factory=dict)  # by number
    colours: dict[int, int] = field(default_factory=dict)  # the number of each 0xRRGGBB

    def read(self, path: str) -> np.ndarray:
        """Each pixel's number. Raises ValueError with the cause."""
        with warnings.catch_warnings(), Image.open(path) as image:
            warnings.simplefilter("ignore")  # its size has been checked against our own limit
            if image.format in ("JPEG", "MPO"):
                raise ValueError("a JPEG mask has blurred class numbers; export the masks as PNG")
            values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
        if values.ndim == 2:
            if values.dtype != bool and values.max() > IGNORE:
                raise ValueError(f"it has the class number {values.max()}, and the most is {IGNORE - 1}")
            return values.astype(np.uint8) * np.uint8(IGNORE if values.dtype == bool else 1)
        is_grey = (values == values[..., :1]).all()
        packed = values @ np.array([1 << 16, 1 << 8, 1], np.int32)
        known = np.array(sorted(self.colours) or [-1])
        places = np.searchsorted(known, packed).clip(max=len(known) - 1)
        unlisted = known[places] != packed
        if not unlisted.any():
            return np.array([self.colours[colour] for colour in known.tolist()], np.uint8)[places]
        if is_grey and not self.colours:
            return values[..., 0].copy()
        if not self.colours:
            raise ValueError("a mask in colours needs a labelmap.txt or a class_dict.csv that names them")
        first = ",".join(map(str, values[unlisted][0]))
        raise ValueError(f"{unlisted.sum()} pixels have colours that the table doesn't list, such as {first}")


def read(tree: Tree, max_megapixels: float) -> tuple[Palette, list[Entry]]:
    palette, found, taken = _palette(tree), list[tuple[Entry, list[int]]](), dict[str, str]()
    if faults := [problem for problem in tree.problems if problem.fatal]:
        raise DataError(faults)
    for mask, image in _pairs(tree):
        if (first := taken.setdefault(image, mask)) != mask:
            tree.report(mask, None, f"{first} is a mask of {image} too; remove one")
        try:
            image_size(tree.path(mask), max_megapixels)
            pixels = palette.read(tree.path(mask))
        except (ValueError, OSError, Image.DecompressionBombError) as error:
            tree.report(mask, None, str(error))
            continue
        entry = Entry(image, mask, tree.listed_splits(image) or tree.split_of(mask), size=pixels.shape, mask=mask)
        found.append((entry, np.flatnonzero(np.bincount(pixels.ravel())).tolist()))
    _complete(palette, {value for _, values in found for value in values}, tree)
    for entry, values in found:
        entry.labels = [palette.names[value] for value in values if value in palette.names]
        if unknown := [value for value in values if value not in palette.names and value != IGNORE]:
            advice = f"DATA.CLASS_MAP can name it or, as in {{{unknown[0]}: null}}, ignore it"
            tree.report(
                entry.mask, None, f"class number {unknown[0]} has no name among the {len(palette.names)}; {advice}"
            )
    folders = {folder_of(image) for image in taken}
    bare = [file for file in tree.photos() if file not in taken and folder_of(file) in folders]
    tree.count(bare, "images have no mask and are not used")
    tree.legend.declare(palette.names.values())
    return palette, [entry for entry, _ in found]


def _pairs(tree: Tree) -> Iterator[tuple[str, str]]:
    masks = {mask: name for mask, name in tree.masks.items() if not OF_OBJECTS.search(mask)}
    folders = set(map(folder_of, masks))
    for mask, name in masks.items():
        if image := tree.image_for(f"{folder_of(mask)}/{name}.png".lstrip("/")):
            yield mask, image
    photos = {folder_of(file) for name in masks.values() for file in tree.images[name]}
    tree.count([f for f in tree.photos() if folder_of(f) in folders - photos], "masks have no image and are not used")


def _complete(palette: Palette, values: set[int], tree: Tree) -> None:
    """Name the numbers that no file names."""
    named = list(palette.names.values())
    if values <= {0, IGNORE} and IGNORE in values and len(named) <= 2:
        palette.names = dict(zip((0, IGNORE), ["background", *(named or ["foreground"])][-2:], strict=True))
    elif not named and len(values) > MOST_UNNAMED and IGNORE in values:
        message = f"the masks have {len(values)} levels, as if they were blurred; if all are classes, add a classes.txt"
        raise DataError([Problem(str(tree.root), None, message)])
    for value in sorted(values - {IGNORE}):
        if not named or (value not in palette.names and {str(value), "*"} & tree.class_map.keys()):
            palette.names.setdefault(value, str(value))


def _palette(tree: Tree) -> Palette:
    def ending(*names: str) -> list[str]:
        return sorted((file for file in tree.files if file.lower().endswith(names)), key=lambda file: file.count("/"))

    rows: list[tuple[int, list[str]]]
    if files := ending("labelmap.txt"):  # CVAT's: name:r,g,b:parts:actions
        lines = ((n, re.match(r"(.*?):\s*(\d+),\s*(\d+),\s*(\d+)|(.*)", line)) for n, line in tree.lines(files[0]))
        rows = [(n, list(filter(None, match.groups()))) for n, match in lines if match and match[0][0] != "#"]
    elif files := ending("class_dict.csv", "_classes.csv"):
        rows = list(csv_rows(tree, files[0]))
        if rows and column_name(rows[0][1][0]) == "pixelvalue":  # Roboflow's
            return Palette({int(row[0]): row[1] for _, row in rows if row[0].isdecimal() and row[1:]})
        rows = [(line, row) for line, row in rows if any(cell.isdecimal() for cell in row[1:])]
    else:
        files = [file for file in ending("") if NAMES_FILE.search(file)]
        yamls = [
            names for file, settings in read_yamls(tree).items() if (names := names_of(tree, file, settings, files))
        ]
        return Palette(yamls[0] if yamls else dict(enumerate(name for f in files[:1] for _, name in tree.lines(f))))
    palette = Palette()
    for number, (line, (name, *colour)) in enumerate(rows):
        with reporting(tree, files[0], "expected a name, then red, green and blue", line=line):
            palette.names[number] = name
            if colour:
                red, green, blue = map(int, numbers(colour[:3]))
                if number >= IGNORE or palette.colours.setdefault(red << 16 | green << 8 | blue, number) != number:
                    raise BadLineError(f"each class needs a colour of its own, and there may be {IGNORE} classes")
    return palette
