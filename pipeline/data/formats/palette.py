"""Which class each value or colour of a mask is, and the files that say so."""

import re
import warnings
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import CLASS_NAMES_FILE
from pipeline.data.formats import parsing
from pipeline.data.formats.parsing import CsvRow
from pipeline.data.formats.shapes import IGNORE_INDEX, IGNORED_LABEL
from pipeline.data.formats.yolo_settings import parse_class_names, read_data_yamls

WHITE = 255
NAME_COLUMN = {"name": ("name", "class", "classname", "classnames", "label", "labelname", "category")}
RGB_COLUMNS = {"red": ("r", "red"), "green": ("g", "green"), "blue": ("b", "blue")}
LABELMAP_LINE = re.compile(r"(.*?):\s*(\d+),\s*(\d+),\s*(\d+)|(.*)")  # CVAT's name:r,g,b:parts:actions, or a name


@dataclass
class Palette:
    """What the values in a dataset's masks mean."""

    names: dict[int, str] = field(default_factory=dict)  # by class id
    colours: dict[int, int] = field(default_factory=dict)  # the class id of each 0xRRGGBB
    soft_edges: bool = False  # whether the masks are black and white, with greys only where the two meet

    def read(self, path: str) -> np.ndarray:
        """Return the class id of each pixel in a mask file, or raise ValueError."""
        with warnings.catch_warnings(), Image.open(path) as image:
            warnings.simplefilter("ignore")  # its size has been checked against our own limit
            if image.format in ("JPEG", "MPO"):
                raise ValueError("a JPEG mask has blurred class numbers; export the masks as PNG")
            pixels = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
            alpha = np.asarray(image.getchannel("A")) if "A" in image.getbands() else None
        if alpha is not None and self._is_painted_in_alpha(pixels, alpha):
            pixels = alpha > alpha.max() // 2
        if pixels.ndim == 3:
            pixels = self._colours_to_ids(pixels)
        elif pixels.dtype != bool and pixels.max() > IGNORE_INDEX:
            raise ValueError(f"it has the class number {pixels.max()}, and the most is {IGNORE_INDEX - 1}")
        class_ids = pixels.astype(np.uint8) * np.uint8(WHITE if pixels.dtype == bool else 1)
        return np.where(class_ids > WHITE // 2, WHITE, 0).astype(np.uint8) if self.soft_edges else class_ids

    def _colours_to_ids(self, rgb: np.ndarray) -> np.ndarray:
        if not self.colours:
            if not _is_grey(rgb):
                raise ValueError("a mask in colours needs a labelmap.txt or a class_dict.csv that names them")
            return rgb[..., 0]
        packed = rgb @ np.array([1 << 16, 1 << 8, 1], np.int32)
        listed = np.array(sorted(self.colours))
        positions = np.searchsorted(listed, packed).clip(max=len(listed) - 1)
        is_unlisted = listed[positions] != packed
        if is_unlisted.any():
            first = ",".join(map(str, rgb[is_unlisted][0]))
            raise ValueError(f"{is_unlisted.sum()} pixels have colours that the table doesn't list, such as {first}")
        return np.array([self.colours[colour] for colour in listed.tolist()], np.uint8)[positions]

    def _is_painted_in_alpha(self, rgb: np.ndarray, alpha: np.ndarray) -> bool:
        """Return whether part of the mask is transparent, and its colours say nothing more than that."""
        if alpha.min() > 0:
            return False
        if (rgb == rgb[0, 0]).all():
            return True
        visible = rgb[alpha > 0]
        return bool((visible == visible[:1]).all()) and not self.colours and not _is_grey(rgb)


def read_palette(tree: FileTree) -> Palette:
    """Return the palette in the dataset's table of colours or list of classes. It is empty if there is neither."""
    files = sorted(tree.files, key=lambda file: file.count("/"))  # the shallowest is used
    if table := next((file for file in files if file.lower().endswith("labelmap.txt")), None):
        matches = ((line, LABELMAP_LINE.match(text)) for line, text in tree.lines(table) if text[0] != "#")
        rows = [(line, list(filter(None, match.groups()))) for line, match in matches if match]
        return _parse_colour_table(tree, table, rows)
    if table := next((file for file in files if file.lower().endswith(("class_dict.csv", "_classes.csv"))), None):
        rows = list(parsing.read_csv_rows(tree, table))
        if rows and parsing.column_name(rows[0][1][0]) == "pixelvalue":  # Roboflow's
            return Palette({int(row[0]): row[1] for _, row in rows if row[0].isdecimal() and len(row) > 1})
        return _parse_colour_table(tree, table, _order_as_name_and_rgb(rows))
    files = list(filter(CLASS_NAMES_FILE.search, files))
    from_yamls = [parse_class_names(tree, file, content, files) for file, content in read_data_yamls(tree).items()]
    names = tree.read_names(files[0]) if files else []
    if names[:1] == [IGNORED_LABEL]:  # LabelMe's list starts at -1
        del names[0]
    return Palette(next(filter(None, from_yamls), dict(enumerate(names))))


def _parse_colour_table(tree: FileTree, file: str, rows: list[CsvRow]) -> Palette:
    palette = Palette()
    for class_id, (line, (name, *rgb)) in enumerate(rows):
        with parsing.report_faults(tree, file, "expected a name, then red, green and blue", line=line):
            palette.names[class_id] = parsing.parse_label(name)
            if rgb:
                red, green, blue = map(int, parsing.parse_floats(rgb[:3]))
                colour = red << 16 | green << 8 | blue
                if class_id >= IGNORE_INDEX or colour in palette.colours:
                    raise LabelError(f"each class needs a colour of its own, and there may be {IGNORE_INDEX} classes")
                palette.colours[colour] = class_id
    return palette


def _order_as_name_and_rgb(rows: list[CsvRow]) -> list[CsvRow]:
    """Return a table's rows as name, red, green and blue: by its header or, with none, by which cell is text."""
    for number, (_, header) in enumerate(rows):
        rgb_columns = list(parsing.find_columns(header, RGB_COLUMNS).values())
        if len(rgb_columns) == 3:
            name_column = parsing.find_columns(header, NAME_COLUMN).get("name", min({0, 1, 2, 3} - set(rgb_columns)))
            padded = ((line, cells + [""] * len(header)) for line, cells in rows[number + 1 :])
            return [(line, [cells[column] for column in (name_column, *rgb_columns)]) for line, cells in padded]
    rows = [(line, cells) for line, cells in rows if any(map(_is_number, cells[1:]))]
    if all(len(cells) == 4 and _is_number(cells[0]) and not _is_number(cells[3]) for _, cells in rows):
        return [(line, [cells[3], *cells[:3]]) for line, cells in rows]
    return rows


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\d+(\.0*)?", cell))


def _is_grey(rgb: np.ndarray) -> bool:
    return bool((rgb == rgb[..., :1]).all())
