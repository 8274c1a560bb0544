"""YOLO's format: a text file for each image, with a class id and a box in shares of the image's size on each row."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import yaml

from pipeline.data.folder.names import stem
from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Draft, Format, Save, Writer
from pipeline.data.formats.parsing import numeric_words
from pipeline.data.formats.shapes import (
    BOX,
    POINT,
    POLYGON,
    ROTATED,
    SKELETON,
    Points,
    Shape,
    around,
    named_points,
    numbered,
    polygon,
    rotated,
)
from pipeline.data.formats.yolo_settings import POINT_NAMES, Names, Settings, label_places
from pipeline.errors import DataError, UsageError

MAX_UNNAMED_ID = 9999
POSE_SLACK = 0.6  # of a box's side: how far from its centre a keypoint of its own may lie
POSE_SPREAD = 0.3  # and how much of the box its keypoints span


class YoloWriter(Writer):
    """In the layout that both Ultralytics and CVAT open."""

    def __init__(self, classes: Sequence[str], points: Sequence[str], save: Save) -> None:
        super().__init__(classes, points, save)
        self.splits: dict[str, str] = {}  # the folder of each

    def add(self, draft: Draft) -> None:
        split = draft.split or "train"
        self.splits[split] = f"images/{split}"
        # A label file's path is its image's, with the last `images` folder changed.
        name = re.sub(r"(^|/)(images|JPEGImages)(?=/)", r"\1\2_", draft.stem)
        self.save(f"images/{split}/{name}{draft.suffix}", draft.content)
        self.save(f"labels/{split}/{name}.txt", label_rows(draft.shapes, draft.size, self.classes))

    def finish(self) -> None:
        first = next(iter(self.splits.values()), "images/train")
        settings: dict[str, Any] = {"train": first, "val": first, **self.splits, "names": dict(enumerate(self.classes))}
        if self.points:
            settings["kpt_shape"] = [len(self.points), 3]
            self.save(POINT_NAMES, json.dumps(self.points))  # CVAT would take a key kpt_names for a subset
        self.save("data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))
        for split in self.splits or ["train"]:
            self.save(f"labels/{split}/classes.txt", "".join(f"{name}\n" for name in self.classes))


class Yolo(Format):
    name = "yolo"
    title = "YOLO"
    suffix = ".txt"
    shares_suffix = False
    holds = (BOX, ROTATED, POLYGON, SKELETON)
    writer = YoloWriter
    writes = (BOX, POINT, ROTATED, POLYGON)

    def recognises(self, head: bytes) -> bool:
        numeric = numeric_words(head)
        return len(numeric) >= 5 and numeric[0] and sum(numeric) >= 4

    def kinds_in(self, tree: Tree, files: list[str]) -> set[str]:
        settings = b"".join(tree.head(file, 65536) for file in tree.ending(".yaml", ".yml"))
        if re.search(rb"(?m)^kpt_shape\s*:", settings):
            return {BOX, SKELETON}
        rows = [row for file in files for row in _first_rows(tree, file)]
        long_rows = [row for row in rows if len(row) > 5]
        if long_rows and all(map(_has_flags, long_rows)) and any(map(_is_no_polygon, long_rows)):
            return {BOX, SKELETON}
        if {len(row) for row in rows} == {8}:
            return {ROTATED}
        return {POLYGON if len(row) > 5 else BOX for row in rows}

    def usual_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        if SKELETON in kinds:
            return ["keypoints"]
        return ["masks" if set(kinds) == {POLYGON} else "boxes"]

    def read(self, tree: Tree, files: list[str]) -> Iterator[Entry]:
        return _read(tree, files)


YOLO = Yolo()


def _first_rows(tree: Tree, file: str) -> Iterator[list[float]]:
    """The values after the class id, in the rows of numbers that lie whole in a file's first bytes."""
    head = tree.head(file)
    lines = head.splitlines()
    for line in lines[:-1] if len(head) > 4000 and len(lines) > 1 else lines:
        with suppress(BadLineError):
            if words := line.split():
                yield numbers(words)[1:]


def _has_flags(values: list[float]) -> bool:
    """Whether a box could be followed by x, y and visibility for each of some points."""
    return (len(values) - 4) % 3 == 0 and set(values[6::3]) <= {0, 1, 2}


def _is_no_polygon(values: list[float]) -> bool:
    """No polygon has a 2, or an odd number of values."""
    return len(values) % 2 == 1 or 2 in values[6::3]


def _read(tree: Tree, files: list[str]) -> Iterator[Entry]:
    settings = Settings(tree)
    splits, rows = settings.splits(), Rows(tree, settings)
    given = {name for names in splits.values() for name in names}
    others = {*settings.lists, *settings.names_files}
    texts = {file for file in files if file not in others and not stem(file).lower().startswith("readme")}
    pairs = list(_pairs(tree, texts))
    labels = {label for _, label in pairs if label}
    if not labels:
        raise UsageError(f"no image in {tree.root} has a YOLO label file (images/x.jpg goes with labels/x.txt)")
    for folder in ["", *sorted({label.rpartition("/")[0] for label in labels})]:
        tree.legend.declare(rows.name(number, names) for names in [settings.names_in(folder)] for number in names)
    if faults := [problem for problem in tree.problems if problem.fatal]:
        raise DataError(faults)  # without the names, every row would be a fault too
    for image, label in pairs:
        entry = Entry(image, label or image, splits.get(image) or [s for s in tree.split_of(image) if s not in given])
        entry.relative = True
        if label:
            rows.fill(entry)
        yield entry
    rows.refuse_doubtful()
    bare = [image for image, label in pairs if not label]
    tree.count_unlabelled(bare, len(labels), "have no label file and count as background")
    tree.count(sorted(texts - labels), "label files have no image and are not used")


def _pairs(tree: Tree, texts: set[str]) -> Iterator[tuple[str, str | None]]:
    by_stem, taken = defaultdict(list), set()
    for text in texts:
        by_stem[stem(text)].append(text)
    for image in tree.photos():
        label = next(filter(texts.__contains__, label_places(image)), None)
        if label is None and len(tree.images[stem(image)]) == len(by_stem[stem(image)]) == 1:
            label = by_stem[stem(image)][0]
        if label and label in taken:
            tree.report(label, None, f"two images have this label file, one being {image}; remove or rename one")
        taken.add(label)
        yield image, label


class Rows:
    """A row is a class id and then a box, a box and a track id, a box and keypoints, or a polygon."""

    def __init__(self, tree: Tree, settings: Settings) -> None:
        self.tree, self.settings = tree, settings
        self.point_names, self.point_values = settings.keypoints()
        self.task = settings.yamls.get(settings.main, {}).get("task")
        # Of the rows that are read as polygons: their lengths, and the first that could be a box with points.
        self.lengths, self.polygons, self.like_poses = set[int](), 0, list[tuple[str, int]]()

    def name(self, number: int, names: Names) -> str:
        """DATA.CLASS_MAP may know a class by its id."""
        name = names.get(number, str(number))
        return str(number) if str(number) in self.tree.class_map and name not in self.tree.class_map else name

    def fill(self, entry: Entry) -> None:
        tree, names = self.tree, self.settings.names_for(entry.label_file)
        for line, text in enumerate(tree.text(entry.label_file).splitlines(), 1):
            try:
                if not (words := text.split()):
                    continue
                number, *values = numbers(words)
                if len(values) == 4 and number in names and max(values) <= 2 and not tree.class_map:  # nearly every row
                    entry.shapes.append(Shape(BOX, names[number], _box(values), line))  # type: ignore[index]
                else:
                    entry.shapes.append(self.shape(self.label(number, names), values, entry.label_file, line))
            except BadLineError as error:
                tree.report(entry.label_file, line, str(error))

    def label(self, number: float, names: Names) -> str:
        is_id = number.is_integer() and 0 <= number <= MAX_UNNAMED_ID
        if number in names or (is_id and (not names or {f"{number:g}", "*"} & self.tree.class_map.keys())):
            return self.name(int(number), names)
        known = f"{len(names)} classes are named" if names else f"the most is {MAX_UNNAMED_ID}"
        advice = (
            f". DATA.CLASS_MAP can name it, as in {{{number:g}: {next(iter(names.values()))}}}"
            if names and is_id
            else ""
        )
        raise BadLineError(f"class id {number:g} has no class: ids count from 0, and {known}{advice}")

    def shape(self, label: str, values: list[float], file: str, line: int) -> Shape:
        if (points := self.points(values)) is not None:
            _require_shares([*values[:4], *(max(x, y) for x, y, visibility in points.values() if visibility)])
            return Shape(BOX, label, _box(values), line, points=points)
        if len(values) in (4, 5):
            _require_shares(values[:4])
            return Shape(BOX, label, _box(values), line)
        if len(values) < 6 or len(values) % 2:
            columns = len(values) + 1
            raise BadLineError(f"a row is `class x y width height` or a polygon, but this has {columns} columns")
        _require_shares(values)
        self.lengths.add(len(values))
        self.polygons += 1
        if self.task not in ("segment", "obb") and _like_a_pose(values):
            self.like_poses.append((file, line))
        is_rotated = len(values) == 8 and self.task != "segment" and _is_parallelogram(values)
        return rotated(label, values, line) if is_rotated else polygon(label, values, line)

    def points(self, values: list[float]) -> Points | None:
        """A row's keypoints; None if it has none."""
        count, each = len(self.point_names), self.point_values
        if len(values) <= 5:
            return None
        if not count:
            is_pose = _has_flags(values) and _is_no_polygon(values)
            return named_points(numbered((len(values) - 4) // 3), values[4:]) if is_pose else None
        if len(values) - 4 - count * each not in (0, 1):
            columns = f"{5 + count * each} columns, not {len(values) + 1}"
            raise BadLineError(f"with kpt_shape {[count, each]} a row has {columns}")
        own = values[4 : 4 + count * each]
        if each == 2:  # a point at 0, 0 or with a negative place has no label
            pairs = zip(own[::2], own[1::2], strict=True)
            own = [value for x, y in pairs for value in (x, y, 2 if min(x, y) >= 0 and max(x, y) > 0 else 0)]
        return named_points(self.point_names, own)

    def refuse_doubtful(self) -> None:
        if len(self.lengths) == 1 and len(self.like_poses) >= 0.9 * self.polygons:
            message = (
                "these rows could be polygons, or boxes with keypoints; "
                "say which in data.yaml, with `task: segment` or with `kpt_shape: [points, values for each]`"
            )
            self.tree.report(*self.like_poses[0], message)


def _box(values: list[float]) -> tuple[float, ...]:
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _like_a_pose(values: list[float]) -> bool:
    """Whether the first four values make a box inside the image, with the rest spread over it."""
    x, y, width, height, *rest = values
    step = 3 if len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1} else 2
    points = [point for point in zip(rest[::step], rest[1::step], strict=True) if max(point) > 0]
    if not points or not all(-0.01 <= side <= 1.01 for side in _box(values)):
        return False
    offsets = [(abs(px - x) / max(width, 1e-9), abs(py - y) / max(height, 1e-9)) for px, py in points]
    x1, y1, x2, y2 = around([value for point in points * 2 for value in point])
    is_spread = len(points) > 1 and min((x2 - x1) / max(width, 1e-9), (y2 - y1) / max(height, 1e-9)) >= POSE_SPREAD
    return max(map(max, offsets)) <= POSE_SLACK and (is_spread or step == 3)


def _require_shares(values: Sequence[float]) -> None:
    if max(values) > 2:
        raise BadLineError("these look like pixels; YOLO rows are shares of the image's size, from 0 to 1")


def _is_parallelogram(values: list[float]) -> bool:
    """Which is what a rotated box becomes in shares of the image's size."""
    return all(abs(values[n] + values[n + 4] - values[n + 2] - values[n + 6]) < 2e-3 for n in (0, 1))


def _one_ring(pieces: Sequence[Sequence[float]]) -> np.ndarray:
    """A row holds one polygon, so further pieces hang on the first one's start, by a line that is drawn both ways."""
    first, *others = (np.reshape(piece, (-1, 2)) for piece in pieces)
    return np.concatenate([first, *(part for other in others for part in (first[:1], other, other[:1]))])


def label_rows(shapes: Sequence[Shape], size: Sequence[int], classes: Sequence[str]) -> str:
    """The text of a label file, for boxes in the pixels of an image of that (height, width)."""
    height, width = size[:2]
    rows = []
    for shape in shapes:
        x1, y1, x2, y2 = np.divide(shape.box, [width, height, width, height])
        words = [str(classes.index(shape.label))]
        values = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        if shape.kind in (ROTATED, POLYGON):
            values = (_one_ring(shape.outline) / [width, height]).ravel().tolist()
        words += [f"{value:.6f}" for value in values]
        words += [f"{x / width:.6f} {y / height:.6f} {seen:.0f}" for x, y, seen in (shape.points or {}).values()]
        rows.append(" ".join(words) + "\n")
    return "".join(rows)
