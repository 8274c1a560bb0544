"""The rows of YOLO's label files, whose numbers may be a box, keypoints, a polygon or a rotated box's corners."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.formats import shapes
from pipeline.data.formats.parsing import OtherFormatError, is_number, parse_floats
from pipeline.data.formats.shapes import BOX, ImageEntry, Keypoints, Shape, cxcywh_to_xyxy
from pipeline.data.formats.yolo_settings import ClassNames, YoloSettings

MAX_UNNAMED_ID = 9999
MAX_NORMALISED = 2  # a larger coordinate is taken for pixels
MAX_KEYPOINT_OFFSET = 0.6  # from the centre of its box, as a share of the box's side
MIN_KEYPOINT_SPREAD = 0.3  # the share of its box that an object's keypoints span
UNTRACKED = "-1"  # the track id of an object that has none
ROUND_DEGREES = 15


class _SixthColumn(NamedTuple):
    file: str
    line: int
    class_id: str
    word: str
    box: Sequence[float]  # its centre and its size


class YoloRowParser:
    """Parses rows of a class id and then a box, a box and a track id, a box and keypoints, or a polygon."""

    def __init__(self, tree: FileTree, settings: YoloSettings) -> None:
        self.tree, self.settings = tree, settings
        self.keypoint_names, self.keypoint_dims = settings.read_keypoint_shape()
        self.task = settings.main.get("task")
        self.polygon_lengths: list[int] = []
        self.ambiguous_rows: list[tuple[str, int]] = []  # the file and line of polygons that could be poses
        self.sixth_columns: list[_SixthColumn] = []

    def class_name(self, class_id: int, names: ClassNames) -> str:
        """Return a class's name, or its id if DATA.CLASS_MAP knows it only by that."""
        name = names.get(class_id, str(class_id))
        return str(class_id) if str(class_id) in self.tree.class_map and name not in self.tree.class_map else name

    def add_row(self, names: ClassNames, entry: ImageEntry, text: str, line: int) -> None:
        words = text.split()
        if len(words) < 5:
            raise OtherFormatError(_describe_length(len(words)))
        try:
            class_id, *values = parse_floats(words)
        except LabelError as error:
            if is_number(words[0]) and sum(map(is_number, words)) >= 4:
                raise
            raise OtherFormatError(error) from None
        if len(values) == 4 and class_id in names and max(values) <= MAX_NORMALISED and not self.tree.class_map:
            entry.shapes.append(Shape(BOX, names[int(class_id)], cxcywh_to_xyxy(*values), line))  # nearly every row
            return
        entry.shapes.append(self._parse_shape(self._parse_label(class_id, names), values, entry.label_file, line))
        if len(values) == 5:
            self.sixth_columns.append(_SixthColumn(entry.label_file, line, words[0], words[5], values[:4]))

    def report_ambiguous_rows(self) -> None:
        """Report a sixth column that could be an angle, and polygons of one length that could be poses."""
        tree, is_turned = self.tree, any(float(cell.word) for cell in self.sixth_columns)
        if is_turned and tree.columns.get("6", "") is not None:
            first = next(cell for cell in self.sixth_columns if float(cell.word))
            if tree.needs_outlines or not _are_track_ids(self.sixth_columns):
                message = (
                    f"the sixth column, {first.word}, could be an angle, whose unit and direction YOLO doesn't fix; "
                    "a rotated box's row is its class and four corners. "
                    "If it is a track id or a score, --opts DATA.COLUMNS='{6: null}' leaves it out"
                )
                tree.report(first.file, message, first.line)
            else:
                tree.report(first.file, "the sixth column is taken for a track id, and is not used", first.line, False)
        if len(set(self.polygon_lengths)) == 1 and len(self.ambiguous_rows) >= 0.9 * len(self.polygon_lengths):
            message = (
                "these rows could be polygons, or boxes with keypoints; "
                "say which in data.yaml, with `task: segment` or with `kpt_shape: [points, values for each]`"
            )
            file, line = self.ambiguous_rows[0]
            tree.report(file, message, line)

    def _parse_label(self, class_id: float, names: ClassNames) -> str:
        is_id = class_id.is_integer() and 0 <= class_id <= MAX_UNNAMED_ID
        if class_id in names or (is_id and (not names or {f"{class_id:g}", "*"} & self.tree.class_map.keys())):
            return self.class_name(int(class_id), names)
        known = f"{len(names)} classes are named" if names else f"the most is {MAX_UNNAMED_ID}"
        message = f"class id {class_id:g} has no class: ids count from 0, and {known}"
        if names and is_id:
            message += f". --classes {class_id:g}=NAME names it, and --classes {class_id:g}= drops it"
        raise LabelError(message)

    def _parse_shape(self, label: str, values: list[float], file: str, line: int) -> Shape:
        keypoints = self._parse_keypoints(values)
        if keypoints is not None or len(values) in (4, 5):
            labelled = (max(x, y) for x, y, visibility in (keypoints or {}).values() if visibility)
            _check_normalised([*values[:4], *labelled])
            return Shape(BOX, label, cxcywh_to_xyxy(*values[:4]), line, keypoints=keypoints)
        if len(values) < 6 or len(values) % 2:
            raise LabelError(_describe_length(len(values) + 1))
        _check_normalised(values)
        self.polygon_lengths.append(len(values))
        if self.task not in ("segment", "obb") and _looks_like_pose(values):
            self.ambiguous_rows.append((file, line))
        if len(values) == 8 and self.task != "segment":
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


def _describe_length(num_columns: int) -> str:
    return f"a row is `class x y width height` or a polygon, but this has {num_columns} columns"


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


def _are_track_ids(cells: Sequence[_SixthColumn]) -> bool:
    """Return whether the cells are what a tracker counts up, rather than angles, even in whole degrees."""
    tracked = [cell for cell in cells if cell.word != UNTRACKED]
    if not all(cell.word.isdecimal() for cell in tracked):
        return False
    ids = {int(cell.word) for cell in tracked}
    if not any(ids) or max(ids) > 360:
        return True
    are_unique = len({(cell.file, cell.class_id, cell.word) for cell in tracked}) == len(tracked)
    have_few_gaps = 2 * len(ids) > max(ids) - min(ids)
    have_odd_values = any(number % ROUND_DEGREES for number in ids)
    return are_unique and have_odd_values and (have_few_gaps or _follow_moving_boxes(tracked))


def _follow_moving_boxes(cells: Sequence[_SixthColumn]) -> bool:
    """Return whether most numbers come again on a box that has moved a little, as in a video's next frame."""
    last_boxes: dict[str, Sequence[float]] = {}
    num_moves = 0
    for cell in cells:
        if last := last_boxes.get(cell.word):
            num_moves += 0 < math.dist(last[:2], cell.box[:2]) < max(last[2:])
        last_boxes[cell.word] = cell.box
    return 2 * num_moves > len(cells)
