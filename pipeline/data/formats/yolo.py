"""YOLO's format: a text file for each image, with a class id and a normalised box or polygon on each row."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import yaml

from pipeline.data.folder.file_tree import FULL_HEAD_BYTES, FileTree, LabelError
from pipeline.data.folder.names import folder_of, stem
from pipeline.data.formats import shapes
from pipeline.data.formats.format import Draft, DraftWriter, LabelFormat
from pipeline.data.formats.parsing import find_numeric_words, parse_floats
from pipeline.data.formats.shapes import (
    BOX,
    KEYPOINT,
    POLYGON,
    ROTATED,
    SKELETON,
    ImageEntry,
    Keypoints,
    Shape,
    cxcywh_to_xyxy,
)
from pipeline.data.formats.yolo_settings import KEYPOINT_NAMES_FILE, ClassNames, YoloSettings, labels_folder
from pipeline.errors import DataError, UsageError

MAX_UNNAMED_ID = 9999
MAX_NORMALISED = 2  # a larger coordinate is taken for pixels
MAX_KEYPOINT_OFFSET = 0.6  # from the centre of its box, as a share of the box's side
MIN_KEYPOINT_SPREAD = 0.3  # the share of its box that an object's keypoints span


@dataclass
class YoloWriter(DraftWriter):
    """Writes the layout that both Ultralytics and CVAT open."""

    image_folders: dict[str, str] = field(default_factory=dict)  # by split

    def add(self, draft: Draft) -> None:
        split = draft.split or "train"
        self.image_folders[split] = f"images/{split}"
        # A label file's path is its image's, with the last `images` folder changed.
        name = re.sub(r"(^|/)(images|JPEGImages)(?=/)", r"\1\2_", draft.stem)
        self.save(f"images/{split}/{name}{draft.suffix}", draft.content)
        self.save(f"labels/{split}/{name}.txt", "".join(self._format_row(shape, *draft.size) for shape in draft.shapes))

    def finish(self) -> None:
        first = next(iter(self.image_folders.values()), "images/train")
        settings = {"train": first, "val": first, **self.image_folders, "names": dict(enumerate(self.classes))}
        if self.keypoint_names:
            settings["kpt_shape"] = [len(self.keypoint_names), 3]
            self.save(KEYPOINT_NAMES_FILE, json.dumps(self.keypoint_names))  # CVAT takes a key kpt_names for a subset
        self.save("data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))
        for split in self.image_folders or ["train"]:
            self.save(f"labels/{split}/classes.txt", "".join(f"{name}\n" for name in self.classes))

    def _format_row(self, shape: Shape, height: int, width: int) -> str:
        if isinstance(shape.outline, Sequence):
            values = (_join_polygons(shape.outline) / [width, height]).ravel().tolist()
        else:
            x1, y1, x2, y2 = np.divide(shape.box, [width, height, width, height])
            values = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        words = [str(self.classes.index(shape.label)), *(f"{value:.6f}" for value in values)]
        for x, y, visibility in (shape.keypoints or {}).values():
            words.append(f"{x / width:.6f} {y / height:.6f} {visibility:.0f}")
        return " ".join(words) + "\n"


class Yolo(LabelFormat):
    name = "yolo"
    title = "YOLO"
    suffix = ".txt"
    picks_its_files = True
    readable_kinds = (BOX, ROTATED, POLYGON, SKELETON)
    writer = YoloWriter
    writable_kinds = (BOX, KEYPOINT, ROTATED, POLYGON)

    def recognises(self, head: bytes) -> bool:
        is_numeric = find_numeric_words(head)
        return len(is_numeric) >= 5 and is_numeric[0] and sum(is_numeric) >= 4

    def detect_kinds(self, tree: FileTree, files: list[str]) -> set[str]:
        yamls = b"".join(tree.head(file, 65536) for file in tree.files_ending(".yaml", ".yml"))
        if re.search(rb"(?m)^kpt_shape\s*:", yamls):
            return {BOX, SKELETON}
        rows = [row for file in files for row in _peek_rows(tree, file)]
        long_rows = [row for row in rows if len(row) > 5]
        if all(map(_could_have_keypoints, long_rows)) and any(map(_cannot_be_polygon, long_rows)):
            return {BOX, SKELETON}
        if {len(row) for row in rows} == {8}:
            return {ROTATED}
        return {POLYGON if len(row) > 5 else BOX for row in rows}

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        if SKELETON in kinds:
            return ["keypoints"]
        return ["masks" if set(kinds) == {POLYGON} else "boxes"]

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        settings = YoloSettings(tree)
        splits = settings.read_splits()
        stated_splits = set().union(*splits.values())
        parser = _RowParser(tree, settings)
        not_labels = {*settings.split_lists, *settings.names_files}
        texts = {file for file in files if file not in not_labels and not stem(file).lower().startswith("readme")}
        pairs = list(_pair_label_files(tree, texts))
        label_files = {file for _, file in pairs if file}
        if not label_files:
            raise UsageError(f"no image in {tree.root} has a YOLO label file (images/x.jpg goes with labels/x.txt)")
        for folder in ["", *sorted(set(map(folder_of, label_files)))]:
            names = settings.class_names_in(folder)
            tree.metadata.add_classes(parser.class_name(class_id, names) for class_id in names)
        if tree.faults:
            raise DataError(tree.faults)  # without the names, every row would be a fault too
        for image, file in pairs:
            image_splits = splits.get(image) or [s for s in tree.split_from_folder(image) if s not in stated_splits]
            entry = ImageEntry(image, file or image, image_splits, normalised=True)
            if file:
                parser.fill_entry(entry)
            yield entry
        parser.report_ambiguous_rows()
        unlabelled = [image for image, file in pairs if not file]
        tree.warn_unlabelled(unlabelled, len(label_files), "have no label file and count as background")
        tree.warn_files(sorted(texts - label_files), "label files have no image and are not used")


def _peek_rows(tree: FileTree, file: str) -> Iterator[list[float]]:
    """Yield the values after the class id, for the rows of numbers that lie whole in a file's head."""
    head = tree.head(file)
    lines = head.splitlines()
    if len(head) > FULL_HEAD_BYTES and len(lines) > 1:
        lines.pop()
    for line in lines:
        with suppress(LabelError):
            if words := line.split():
                yield parse_floats(words)[1:]


def _pair_label_files(tree: FileTree, texts: set[str]) -> Iterator[tuple[str, str | None]]:
    texts_by_stem = defaultdict(list)
    for text in texts:
        texts_by_stem[stem(text)].append(text)
    paired = set()
    for image in tree.photos():
        folder, slash, name = image.rpartition("/")
        name = f"{name.rpartition('.')[0]}.txt"
        file = next(filter(texts.__contains__, [labels_folder(folder + slash) + name, folder + slash + name]), None)
        if file is None and len(tree.photos_by_stem[stem(image)]) == len(texts_by_stem[stem(image)]) == 1:
            file = texts_by_stem[stem(image)][0]
        if file and file in paired:
            tree.report(file, f"two images have this label file, one being {image}; remove or rename one")
        paired.add(file)
        yield image, file


class _RowParser:
    """Parses rows of a class id and then a box, a box and a track id, a box and keypoints, or a polygon."""

    def __init__(self, tree: FileTree, settings: YoloSettings) -> None:
        self.tree, self.settings = tree, settings
        self.keypoint_names, self.keypoint_dims = settings.read_keypoint_shape()
        self.task = settings.main.get("task")
        self.polygon_lengths: list[int] = []
        self.ambiguous_rows: list[tuple[str, int]] = []  # the file and line of polygons that could be poses

    def class_name(self, class_id: int, names: ClassNames) -> str:
        """Return a class's name, or its id if DATA.CLASS_MAP knows it only by that."""
        name = names.get(class_id, str(class_id))
        return str(class_id) if str(class_id) in self.tree.class_map and name not in self.tree.class_map else name

    def fill_entry(self, entry: ImageEntry) -> None:
        tree, file = self.tree, entry.label_file
        names = self.settings.class_names_in(folder_of(file))
        for line, text in enumerate(tree.read_text(file).splitlines(), 1):
            if not (words := text.split()):
                continue
            try:
                class_id, *values = parse_floats(words)
                if len(values) == 4 and class_id in names and max(values) <= MAX_NORMALISED and not tree.class_map:
                    shape = Shape(BOX, names[int(class_id)], cxcywh_to_xyxy(*values), line)  # nearly every row
                else:
                    shape = self._parse_shape(self._parse_label(class_id, names), values, file, line)
                entry.shapes.append(shape)
            except LabelError as error:
                tree.report(file, str(error), line)

    def report_ambiguous_rows(self) -> None:
        """Report a fault if the polygons all have one length, and nearly all could be boxes with keypoints."""
        if len(set(self.polygon_lengths)) == 1 and len(self.ambiguous_rows) >= 0.9 * len(self.polygon_lengths):
            message = (
                "these rows could be polygons, or boxes with keypoints; "
                "say which in data.yaml, with `task: segment` or with `kpt_shape: [points, values for each]`"
            )
            file, line = self.ambiguous_rows[0]
            self.tree.report(file, message, line)

    def _parse_label(self, class_id: float, names: ClassNames) -> str:
        is_id = class_id.is_integer() and 0 <= class_id <= MAX_UNNAMED_ID
        if class_id in names or (is_id and (not names or {f"{class_id:g}", "*"} & self.tree.class_map.keys())):
            return self.class_name(int(class_id), names)
        known = f"{len(names)} classes are named" if names else f"the most is {MAX_UNNAMED_ID}"
        message = f"class id {class_id:g} has no class: ids count from 0, and {known}"
        if names and is_id:
            message += f". DATA.CLASS_MAP can name it, as in {{{class_id:g}: {next(iter(names.values()))}}}"
        raise LabelError(message)

    def _parse_shape(self, label: str, values: list[float], file: str, line: int) -> Shape:
        keypoints = self._parse_keypoints(values)
        if keypoints is not None or len(values) in (4, 5):
            labelled = (max(x, y) for x, y, visibility in (keypoints or {}).values() if visibility)
            _check_normalised([*values[:4], *labelled])
            return Shape(BOX, label, cxcywh_to_xyxy(*values[:4]), line, keypoints=keypoints)
        if len(values) < 6 or len(values) % 2:
            raise LabelError(f"a row is `class x y width height` or a polygon, but this has {len(values) + 1} columns")
        _check_normalised(values)
        self.polygon_lengths.append(len(values))
        if self.task not in ("segment", "obb") and _looks_like_pose(values):
            self.ambiguous_rows.append((file, line))
        if len(values) == 8 and self.task != "segment" and _is_parallelogram(values):
            return Shape.from_corners(label, values, line)
        return Shape.from_polygon(label, values, line)

    def _parse_keypoints(self, values: list[float]) -> Keypoints | None:
        count, dims = len(self.keypoint_names), self.keypoint_dims
        if len(values) <= 5:
            return None
        if not count:
            if _could_have_keypoints(values) and _cannot_be_polygon(values):
                return shapes.name_keypoints(shapes.numbered_names((len(values) - 4) // 3), values[4:])
            return None
        end = 4 + count * dims
        if len(values) not in (end, end + 1):  # a track id may follow
            raise LabelError(f"with kpt_shape {[count, dims]} a row has {end + 1} columns, not {len(values) + 1}")
        flat = values[4:end]
        if dims == 2:  # a keypoint at 0, 0 or with a negative coordinate has no label
            pairs = zip(flat[::2], flat[1::2], strict=True)
            flat = [value for x, y in pairs for value in (x, y, 2 if min(x, y) >= 0 and max(x, y) > 0 else 0)]
        return shapes.name_keypoints(self.keypoint_names, flat)


def _could_have_keypoints(values: list[float]) -> bool:
    """Return whether the values could be a box, and then x, y and visibility for each of some keypoints."""
    return (len(values) - 4) % 3 == 0 and set(values[6::3]) <= {0, 1, 2}


def _cannot_be_polygon(values: list[float]) -> bool:
    return len(values) % 2 == 1 or 2 in values[6::3]  # 2 is a visibility, never a coordinate


def _looks_like_pose(values: list[float]) -> bool:
    """Return whether the first four values make a box inside the image, with the rest spread over it."""
    x, y, width, height, *rest = values
    dims = 3 if len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1} else 2
    keypoints = [xy for xy in zip(rest[::dims], rest[1::dims], strict=True) if max(xy) > 0]
    if not keypoints or not all(-0.01 <= edge <= 1.01 for edge in cxcywh_to_xyxy(x, y, width, height)):
        return False
    xs, ys = zip(*keypoints, strict=True)
    width, height = max(width, 1e-9), max(height, 1e-9)
    offset = max(max(abs(px - x) / width, abs(py - y) / height) for px, py in keypoints)
    spread = min((max(xs) - min(xs)) / width, (max(ys) - min(ys)) / height)
    return offset <= MAX_KEYPOINT_OFFSET and (spread >= MIN_KEYPOINT_SPREAD or dims == 3)


def _check_normalised(values: Sequence[float]) -> None:
    if max(values) > MAX_NORMALISED:
        raise LabelError("these look like pixels; YOLO rows are shares of the image's size, from 0 to 1")


def _is_parallelogram(coords: list[float]) -> bool:
    """Return whether four corners make a parallelogram, which a rotated box becomes when it is normalised."""
    return all(abs(coords[n] + coords[n + 4] - coords[n + 2] - coords[n + 6]) < 2e-3 for n in (0, 1))


def _join_polygons(polygons: Sequence[Sequence[float]]) -> np.ndarray:
    """Join polygons into the one that a row can hold: each hangs on the first one's start by a line drawn both ways."""
    first, *others = (np.reshape(polygon, (-1, 2)) for polygon in polygons)
    return np.concatenate([first, *(part for other in others for part in (first[:1], other, other[:1]))])
