"""YOLO's format: a text file for each image, with a class id and a box in shares of the image's size on each row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pipeline import DataError, UsageError

from ._folder.index import Entry
from ._folder.tree import BadLineError, Tree, numbers, stem
from ._formats.parsing import around, corners
from ._formats.yolo_settings import Names, Settings, label_places
from ._samples.detection import DetectionDataset

__all__ = ["YoloDataset"]

MAX_UNNAMED_ID = 9999
POSE_SLACK = 0.6  # of a box's side: how far from its centre a keypoint of its own may lie
POSE_SPREAD = 0.3  # and how much of the box its keypoints span


class YoloDataset(DetectionDataset):
    FORMAT = "yolo"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        return read(tree)


def read(tree: Tree) -> Iterator[Entry]:
    settings = Settings(tree)
    splits, rows = settings.splits(), Rows(tree, settings)
    given = {name for names in splits.values() for name in names}
    others = {*settings.lists, *settings.names_files}
    texts = {file for file in tree.ending(".txt") if file not in others and not stem(file).lower().startswith("readme")}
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
    tree.count([image for image, label in pairs if not label], "images have no label file and count as background")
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
        self.tree, self.settings, self.shape = tree, settings, settings.point_shape()
        self.are_polygons = settings.yamls.get(settings.main, {}).get("task") in ("segment", "obb")
        # Of the rows that are read as polygons: their lengths, and the first that could be a box with points.
        self.lengths, self.polygons, self.like_poses = set[int](), 0, list[tuple[str, int]]()

    def name(self, number: int, names: Names) -> str:
        """DATA.CLASS_MAP may know a class by its id."""
        name = names.get(number, str(number))
        return str(number) if str(number) in self.tree.class_map and name not in self.tree.class_map else name

    def fill(self, entry: Entry) -> None:
        tree, names = self.tree, self.settings.names_for(entry.label_file)
        is_plain = tree.wanted == "boxes" and not tree.class_map
        for line, text in enumerate(tree.text(entry.label_file).splitlines(), 1):
            try:
                if not (words := text.split()):
                    continue
                number, *values = numbers(words)
                if is_plain and len(values) == 4 and number in names and max(values) <= 2:  # nearly every row
                    entry.add(names[number], _box(values), line)  # type: ignore[index]
                else:
                    self.add(entry, self.label(number, names), values, line)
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

    def add(self, entry: Entry, label: str, values: list[float], line: int) -> None:
        points = self.points(values)
        is_polygon = points is None and len(values) >= 6 and len(values) % 2 == 0
        if not is_polygon and points is None and len(values) not in (4, 5):
            raise BadLineError(
                f"a row is `class x y width height` or a polygon, but this has {len(values) + 1} columns"
            )
        if max(values if is_polygon else values[:4] + (points or [])[::3] + (points or [])[1::3]) > 2:
            raise BadLineError("these look like pixels; YOLO rows are shares of the image's size, from 0 to 1")
        if is_polygon:
            self.lengths.add(len(values))
            self.polygons += 1
            self.like_poses += [(entry.label_file, line)] * (not self.are_polygons and _like_a_pose(values))
        if self.tree.wanted == "points":
            entry.points.append(points or [0, 0, 0] * len(self.tree.legend.points))
        elif self.tree.wanted == "outline":
            entry.outlines.append([values if is_polygon else corners(_box(values))])
        entry.add(label, around(values) if is_polygon else _box(values), line)

    def points(self, values: list[float]) -> list[float] | None:
        """A row's keypoints as x, y and visibility; None if it has none."""
        if len(values) <= 5:
            return None
        if self.shape is None:  # no polygon has a 2, or an odd number of values
            has_flags = (len(values) - 4) % 3 == 0 and set(values[6::3]) <= {0, 1, 2}
            return values[4:] if has_flags and (len(values) % 2 or 2 in values[6::3]) else None
        count, each = self.shape
        if len(values) - 4 - count * each not in (0, 1):
            raise BadLineError(
                f"with kpt_shape {list(self.shape)} a row has {5 + count * each} columns, not {len(values) + 1}"
            )
        own = values[4 : 4 + count * each]
        if each == 3:
            return own
        return [
            v for x, y in zip(own[::2], own[1::2], strict=True) for v in (x, y, 2 * (min(x, y) >= 0 and max(x, y) > 0))
        ]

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
