"""Masks as pictures: of class numbers, or of the colours in a table."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np
from PIL import Image

from pipeline.data.folder.names import folder_of
from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.parsing import column_name, csv_rows, label_text, reporting
from pipeline.data.formats.shapes import IGNORE, IGNORED_LABEL
from pipeline.data.formats.yolo_settings import NAMES_FILE, names_of, read_yamls
from pipeline.errors import DataError, Problem
from pipeline.imaging.images import image_size

COLOUR_COLUMNS = (("name", "class", "classname", "classnames", "label", "labelname", "category"),
                  ("r", "red"), ("g", "green"), ("b", "blue"))  # fmt: skip
MOST_UNNAMED = 64  # levels; more than that in a set with no names are a blurred edge, not classes
DARK = 16  # a level under this is about black
EDGE_WIDTH, ON_EDGES = 7, 0.9  # the window, in pixels, where black and white meet; the share of greys that lie in one
OF_OBJECTS = re.compile(r"(?i)(^|/)(Segmentation(Object\w*|\w*Visualization)|instances?(_\w+)?)/")


@dataclass
class Palette:
    """What the values in the masks mean."""

    names: dict[int, str] = field(default_factory=dict)  # by number
    colours: dict[int, int] = field(default_factory=dict)  # the number of each 0xRRGGBB
    soft_edges: bool = False  # whether the masks are black and white, with greys only where the two meet

    def read(self, path: str) -> np.ndarray:
        """Each pixel's number. Raises ValueError with the cause."""
        values = self._written(path)
        return np.where(values > IGNORE // 2, IGNORE, 0).astype(np.uint8) if self.soft_edges else values

    def _written(self, path: str) -> np.ndarray:
        with warnings.catch_warnings(), Image.open(path) as image:
            warnings.simplefilter("ignore")  # its size has been checked against our own limit
            if image.format in ("JPEG", "MPO"):
                raise ValueError("a JPEG mask has blurred class numbers; export the masks as PNG")
            values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
            alpha = np.asarray(image.getchannel("A")) if "A" in image.getbands() else None
        if alpha is not None and self._is_painted_in_alpha(values, alpha):
            return np.where(alpha > alpha.max() // 2, IGNORE, 0).astype(np.uint8)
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

    def _is_painted_in_alpha(self, rgb: np.ndarray, alpha: np.ndarray) -> bool:
        """Whether some of it is clear, and its colours say nothing more than that."""
        if alpha.min() > 0:
            return False
        if (rgb == rgb[0, 0]).all():
            return True
        shown = rgb[alpha > 0]
        is_one_colour = bool((shown == shown[:1]).all())
        return is_one_colour and not self.colours and not (rgb == rgb[..., :1]).all()


def read(tree: Tree, max_megapixels: float) -> tuple[Palette, list[Entry]]:
    palette, found, taken = _palette(tree), list[tuple[Entry, list[int]]](), dict[str, str]()
    if faults := [problem for problem in tree.problems if problem.fatal]:
        raise DataError(faults)
    greys = np.zeros(2, int)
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
        if len(palette.names) <= 2 and not palette.colours:
            greys += _count_greys(pixels, found[-1][1])
    palette.soft_edges = greys[0] > 0 and greys[1] >= ON_EDGES * greys[0]
    if palette.soft_edges:
        soft = [entry.mask for entry, values in found if not set(values) <= {0, IGNORE}]
        tree.count(soft, "masks have grey pixels at their edges, which count as black or white")
        found = [(entry, sorted({IGNORE if value > IGNORE // 2 else 0 for value in values})) for entry, values in found]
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
    tree.count_unlabelled(bare, len(taken), "have no mask and are not used", "give each an empty mask")
    tree.legend.declare(palette.names.values())
    return palette, [entry for entry, _ in found]


def names_classes(tree: Tree) -> bool:
    """Whether some file says which class each value of the masks is."""
    return len(_palette(tree).names) > 1


def _count_greys(pixels: np.ndarray, values: list[int]) -> tuple[int, int]:
    """The pixels that are neither about black nor about white, and those of them that lie where the two meet."""
    if not any(DARK <= value <= IGNORE - DARK for value in values):
        return 0, 0
    grey = (pixels >= DARK) & (pixels <= IGNORE - DARK)
    window = np.ones((EDGE_WIDTH, EDGE_WIDTH), np.uint8)
    on_edge = (cv2.erode(pixels, window) < DARK) & (cv2.dilate(pixels, window) > IGNORE - DARK)
    return int(grey.sum()), int((grey & on_edge).sum())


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
        rows = _name_first(rows)
    else:
        files = [file for file in ending("") if NAMES_FILE.search(file)]
        yamls = [
            names for file, settings in read_yamls(tree).items() if (names := names_of(tree, file, settings, files))
        ]
        listed = [name for file in files[:1] for _, name in tree.lines(file)]
        if listed[:1] == [IGNORED_LABEL]:  # LabelMe's list starts at -1
            del listed[0]
        return Palette(yamls[0] if yamls else dict(enumerate(listed)))
    palette = Palette()
    for number, (line, (name, *colour)) in enumerate(rows):
        with reporting(tree, files[0], "expected a name, then red, green and blue", line=line):
            palette.names[number] = label_text(name)
            if colour:
                red, green, blue = map(int, numbers(colour[:3]))
                if number >= IGNORE or palette.colours.setdefault(red << 16 | green << 8 | blue, number) != number:
                    raise BadLineError(f"each class needs a colour of its own, and there may be {IGNORE} classes")
    return palette


def _name_first(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """A table's rows of colours as name, red, green and blue: by its header or, with none, by which cell is text."""
    for number, (_, row) in enumerate(rows):
        header = list(map(column_name, row))
        places = [next((header.index(name) for name in names if name in header), -1) for names in COLOUR_COLUMNS]
        if min(places[1:]) >= 0:
            if places[0] < 0:
                places[0] = min(set(range(4)) - set(places))
            padded = ((line, cells + [""] * len(row)) for line, cells in rows[number + 1 :])
            return [(line, [cells[place] for place in places]) for line, cells in padded]
    coloured = [(line, row) for line, row in rows if any(map(_is_number, row[1:]))]
    is_last = all(len(row) == 4 and _is_number(row[0]) and not _is_number(row[3]) for _, row in coloured)
    return [(line, [row[3], *row[:3]] if is_last else row) for line, row in coloured]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\d+(\.0*)?", cell))
