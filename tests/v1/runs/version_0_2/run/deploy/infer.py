"""Run an edgepipe bundle. Needs only the bundle's runtime, numpy and OpenCV.

    python infer.py IMAGE...        prints the answers as JSON
    python infer.py VIDEO --line door=0,200,640,200     counts in a file, a camera or a stream
    python infer.py --self-test     checks this device against the proven results

    from infer import Model
    answer = Model("path/to/bundle")("photo.jpg")

Training and testing call the reading, resizing and decoding below too, so the two cannot drift apart.
"""

from __future__ import annotations

import argparse
import atexit
import colorsys
import contextlib
import copy
import cv2
import hashlib
import importlib.util
import io
import itertools
import json
import math
import numpy as np
import os
import queue
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

__all__ = [
    "BundleError",
    "Counter",
    "Frame",
    "Model",
    "Tracker",
    "decode",
    "main",
    "preprocess",
    "read_image",
    "self_test",
]


# ------------------------------------------------------------------------------
# Reading an image, and making the network's input from it.


Spec = dict[str, Any]  # a section of the manifest
Size = tuple[int, int]  # height, width


def read_image(source: str | Path | bytes) -> np.ndarray:
    """A file, or its bytes, as upright 8-bit RGB."""
    data = np.frombuffer(source, np.uint8) if isinstance(source, bytes) else np.fromfile(source, np.uint8)
    quarters, mirror = avif_turns(data[:65536].tobytes())
    is_turned = bool(quarters) or mirror is not None
    flags = cv2.IMREAD_COLOR | (cv2.IMREAD_IGNORE_ORIENTATION if is_turned else 0)
    image = cv2.imdecode(data, flags) if data.size else None
    if image is None:
        raise ValueError("not a readable image")
    upright = np.rot90(image, quarters)
    return cv2.cvtColor(upright if mirror is None else np.flip(upright, mirror), cv2.COLOR_BGR2RGB)


def avif_turns(head: bytes) -> tuple[int, int | None]:
    """An AVIF file's quarter turns anticlockwise, and the axis that is then mirrored. OpenCV applies neither."""
    if head[4:8] != b"ftyp":
        return 0, None
    header = head.partition(b"mdat")[0]
    turn, mirror = (header.partition(b"\0\0\0\x09" + box)[2] for box in (b"irot", b"imir"))  # each of 9 bytes
    return turn[0] & 3 if turn else 0, mirror[0] & 1 if mirror else None


def scaled_size(size: Sequence[int], spec: Spec) -> Size:
    """The size that an image is resized to, before it is padded or cropped."""
    height, width = spec["shape"][:2]
    if spec["resize"] == "stretch":
        return height, width
    ratios = height / size[0], width / size[1]
    scale = min(ratios) if spec["resize"] == "letterbox" else max(ratios) / spec["crop"]
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    shrinks = size[0] <= image.shape[0] and size[1] <= image.shape[1]
    times = image.shape[0] // size[0]
    if 3 <= times <= 16 and image.dtype == np.uint8 and image.shape == (times * size[0], times * size[1], 3):
        return _block_means(image, times)
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _block_means(image: np.ndarray, side: int) -> np.ndarray:
    """What INTER_AREA gives for a whole ratio, as a camera's frames often have, in half of its time."""
    for _ in ("down", "across"):
        sums = image.reshape(len(image) // side, side, -1).sum(1, dtype=np.uint16)
        image = cv2.transpose(sums.reshape(len(sums), -1, 3))
    return cv2.convertScaleAbs(image, alpha=1 / side**2)


def corner(scaled: Sequence[int], spec: Spec) -> Size:
    """Where the resized image's top left corner lies in the input; negative when it is cropped."""
    return (spec["shape"][0] - scaled[0]) // 2, (spec["shape"][1] - scaled[1]) // 2


def place(resized: np.ndarray, spec: Spec) -> np.ndarray:
    """Centre a resized image in the input, padding or cropping it."""
    height, width = spec["shape"][:2]
    top, left = corner(resized.shape, spec)
    part = resized[max(-top, 0) :, max(-left, 0) :][:height, :width]
    top, left = max(top, 0), max(left, 0)
    borders = top, height - top - part.shape[0], left, width - left - part.shape[1]
    return cv2.copyMakeBorder(part, *borders, cv2.BORDER_CONSTANT, value=[spec["pad"]] * 3)


def normalize(rgb: np.ndarray, spec: Spec) -> np.ndarray:
    """(pixel - mean) * scale in the model's colour order, as float32 CHW."""
    conversion = {"BGR": cv2.COLOR_RGB2BGR, "GRAY": cv2.COLOR_RGB2GRAY}.get(spec["color"])
    pixels = rgb if conversion is None else cv2.cvtColor(rgb, conversion)
    table = (np.arange(256)[:, None, None] - np.array(spec["mean"])) * np.array(spec["scale"])
    return cv2.LUT(pixels, table.astype(np.float32)).reshape(*rgb.shape[:2], -1).transpose(2, 0, 1)


def preprocess(rgb: np.ndarray, spec: Spec) -> np.ndarray:
    return network_input(rgb, spec, bgr=False)


def network_input(image: np.ndarray, spec: Spec, bgr: bool) -> np.ndarray:
    """The channels are swapped only once the image is small."""
    placed = place(resize(image, scaled_size(image.shape, spec)), spec)
    return normalize(cv2.cvtColor(placed, cv2.COLOR_BGR2RGB) if bgr else placed, spec)


class Frame(NamedTuple):
    """A photo's (height, width), and how it was made into the network's input."""

    size: Sequence[int]
    spec: Spec

    @property
    def input_size(self) -> Size:
        return self.spec["shape"][0], self.spec["shape"][1]

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        """Any array of x, y pairs, from the input's pixels to the photo's."""
        scaled = scaled_size(self.size, self.spec)
        placed = np.reshape(points, (-1, 2)) - corner(scaled, self.spec)[::-1]
        return (placed * [self.size[1] / scaled[1], self.size[0] / scaled[0]]).reshape(np.shape(points))


# ------------------------------------------------------------------------------
# A bundle's manifest, and the files that it vouches for.


FORMAT_VERSION = 1


class BundleError(Exception):
    """The bundle, or what it was given, can't be used."""


def find_manifest(place: Path, suffixes: Sequence[str]) -> Path:
    """In a folder, the manifest has the name of the one model file, which ends in one of those suffixes."""
    if place.is_file():
        return place
    named = {path.with_suffix(".json") for suffix in suffixes for path in place.glob(f"*{suffix}")}
    manifests = list(filter(Path.is_file, named)) or list(named)
    if len(manifests) != 1:
        raise BundleError(f"{place} holds {len(manifests)} {' or '.join(suffixes)} files; give the manifest's path")
    return manifests[0]


class Manifest:
    """`network` and `post` are its two stages: the model with its inputs, and the decoding."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        try:
            self.network, self.post = json.loads(path.read_bytes())
            version = self.network["format_version"]
            if version > FORMAT_VERSION:
                raise BundleError(f"{path} has the newer format {version}; use the infer.py that came with it")
            self.task = self.post["task"]
            self.runtime = self.network.get("runtime", "ncnn")  # the first bundles don't say
            self.image = self.network["inputs"][0]
            self.files = self.network["files"]
            self.options = self.network["options"]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise BundleError(f"{path} is missing, cut or not a manifest: {error!r}") from None

    def file(self, kind: str) -> Path:
        """One of the bundle's files, checked, because a runtime may load a wrong one without complaint."""
        if kind not in self.files:
            raise BundleError(f"the manifest in {self.folder} lists no {kind} file")
        entry = self.files[kind]
        path = self.folder / Path(entry["name"]).name
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != entry["sha256"]:
            raise BundleError(f"{path} is missing, cut or from another model: it doesn't have the manifest's checksum")
        return path


# ------------------------------------------------------------------------------
# How boxes overlap. A box is x1, y1, x2, y2 along an array's last axis, and the other axes broadcast.


def box_intersection(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The box that both cover. It has no area where they don't meet."""
    start = np.maximum(one[..., :2], other[..., :2])
    end = np.minimum(one[..., 2:], other[..., 2:])
    return np.concatenate([start, end], -1)


def box_area(boxes: np.ndarray) -> np.ndarray:
    """In square pixels. A box whose corners are the wrong way round has none."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def box_iou(one: np.ndarray, other: np.ndarray, crowd: bool = False) -> np.ndarray:
    """Intersection over union or, where `one` marks a crowd, the share of `other` that lies inside it."""
    shared = box_area(box_intersection(one, other))
    whole = box_area(other) if crowd else box_area(one) + box_area(other) - shared
    return shared / np.maximum(whole, 1e-12)


def rotated_area(corners: np.ndarray) -> np.ndarray:
    """A rotated box is four x, y along an array's last two axes, in their order around it."""
    along, across = corners[..., 1, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 0, :]
    return np.abs(along[..., 0] * across[..., 1] - along[..., 1] * across[..., 0])


def rotated_intersection(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The area that both cover.

    Seen along the sides of `other`, that is the unit square. The area under each edge of `one`, within the square,
    has a closed form, so edges that touch or coincide are no special case.
    """
    along, across = (other[..., None, corner, :] - other[..., None, 0, :] for corner in (1, 3))
    area = along[..., 0] * across[..., 1] - along[..., 1] * across[..., 0]
    safe_area, offset = np.where(area == 0, 1, area), one - other[..., None, 0, :]
    x = (offset[..., 0] * across[..., 1] - offset[..., 1] * across[..., 0]) / safe_area
    y = (along[..., 0] * offset[..., 1] - along[..., 1] * offset[..., 0]) / safe_area
    next_x, next_y = x[..., [1, 2, 3, 0]], y[..., [1, 2, 3, 0]]
    left, right = x.clip(0, 1), next_x.clip(0, 1)
    slope = (next_y - y) / np.where(left == right, np.inf, next_x - x)
    heights = _mean_height(y + slope * (left - x), y + slope * (right - x))
    return np.abs(((right - left) * heights).sum(-1) * area[..., 0])


def _mean_height(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Of a straight line from one height to another, held between 0 and 1."""
    low, high = start.clip(0, 1), end.clip(0, 1)
    below = (high - low) * (high + low) / 2 + np.maximum(end, 1) - np.maximum(start, 1)
    is_level = np.abs(end - start) < 1e-9
    return np.where(is_level, low, below / np.where(is_level, 1, end - start))


def rotated_iou(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Intersection over union of rotated boxes, each four x, y in their order around it. Other axes broadcast."""
    shared = rotated_intersection(one, other)
    return shared / np.maximum(rotated_area(one) + rotated_area(other) - shared, 1e-12)


# ------------------------------------------------------------------------------
# Where tracks are expected, and how well a detection fits one. All times are in seconds.
#
# A place is a box's centre and the logarithms of its width and height. Each of the four has a Kalman filter of its
# own, with a steady speed. Noise grows with the box, so nothing depends on the frame's resolution.


# Standard deviations, for the centre in box sizes and for the sides as shares.
JITTER = np.array([0.14, 0.08, 0.25, 0.1])  # of a detection
FIRST_SPEED = np.array([2.0, 2.0, 0.25, 0.25])  # in a second, before a track has shown its own
SPEED_CHANGE = np.array([0.35, 0.12, 0.07, 0.07])  # after a second
WANDER = np.array([0.08, 0.08, 0.08, 0.08])  # after a second, beside its speed
BRAKING = 0.3  # further change of the centre's speed after a second, as a share of that speed
# A place times one of these is the logarithm of each of its four parts' squared unit.
TO_SQUARED_SIDES = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [2, 0, 0, 0], [0, 2, 0, 0]], float)
TO_AREA = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0], [1, 1, 0, 0]], float)
FEW_PAIRS = 2000  # up to here, it is quicker to try them all
MOTION_FIELDS = [(name, "f8", 4) for name in ("place", "last", "speed", "variance", "covariance", "speed_variance")]


def places_of(boxes: np.ndarray) -> np.ndarray:
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-6)
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, np.log(sides)], 1)


def jitter_variance(places: np.ndarray) -> np.ndarray:
    """A detection's centre is as unsure as its box is wide or high."""
    return np.exp(places @ TO_SQUARED_SIDES) * JITTER**2


def _squared_sizes(places: np.ndarray) -> np.ndarray:
    return np.exp(places @ TO_AREA)


def start_motion(tracks: np.ndarray, places: np.ndarray) -> None:
    tracks["place"] = tracks["last"] = places
    tracks["speed"] = tracks["covariance"] = 0
    tracks["variance"] = jitter_variance(places)
    tracks["speed_variance"] = FIRST_SPEED**2 * _squared_sizes(places)


def predict_motion(tracks: np.ndarray, elapsed: float) -> None:
    sizes = _squared_sizes(tracks["place"])
    change = SPEED_CHANGE**2 * sizes * elapsed
    change[:, :2] += BRAKING**2 * elapsed * (tracks["speed"][:, :2] ** 2).sum(1, keepdims=True)
    covariance, speed_variance = tracks["covariance"], tracks["speed_variance"]
    tracks["place"] += tracks["speed"] * elapsed
    tracks["variance"] += elapsed * (2 * covariance + elapsed * (speed_variance + change / 3) + WANDER**2 * sizes)
    covariance += elapsed * (speed_variance + change / 2)
    speed_variance += change


def correct_motion(tracks: np.ndarray, rows: np.ndarray, places: np.ndarray) -> None:
    """Moves those tracks towards the places where they were seen."""
    place, variance, covariance = tracks["place"][rows], tracks["variance"][rows], tracks["covariance"][rows]
    spread = variance + jitter_variance(place)
    gain, speed_gain = variance / spread, covariance / spread
    tracks["last"][rows] = places
    tracks["place"][rows] = place + gain * (places - place)
    tracks["speed"][rows] += speed_gain * (places - place)
    tracks["variance"][rows] = variance * (1 - gain)
    tracks["covariance"][rows] = covariance * (1 - gain)
    tracks["speed_variance"][rows] -= speed_gain * covariance


def pairs_within(centres: np.ndarray, reach: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each centre and each other that is no further than its reach, in x and in y.

    Only a strip around each is looked at, so a crowd doesn't cost the square of its number.
    """
    if len(centres) * len(others) <= FEW_PAIRS:
        is_near = np.abs(centres[:, None, :2] - others[:, :2]) <= reach[:, None, :2]
        rows, columns = (is_near[..., 0] & is_near[..., 1]).nonzero()
        return rows, columns
    order = np.argsort(others[:, 0], kind="stable")
    across = others[order, 0]
    starts = np.searchsorted(across, centres[:, 0] - reach[:, 0])
    counts = np.searchsorted(across, centres[:, 0] + reach[:, 0], "right") - starts
    rows = np.repeat(np.arange(len(centres)), counts)
    columns = order[np.arange(len(rows)) + np.repeat(starts - np.cumsum(counts) + counts, counts)]
    is_near = np.abs(centres[rows, 1] - others[columns, 1]) <= reach[rows, 1]
    return rows[is_near], columns[is_near]


def fitting_pairs(tracks: np.ndarray, places: np.ndarray, gate: float) -> tuple[np.ndarray, ...]:
    """The tracks and places that may lie within the gate: their rows, their distance, and the track's vagueness.

    The distance is squared, in standard deviations. With the vagueness, it makes twice the negative log likelihood.
    """
    jitter = jitter_variance(tracks["place"])
    spread = tracks["variance"] + jitter
    rows, columns = pairs_within(tracks["place"], np.sqrt(gate * spread), places)
    distances = ((places[columns] - tracks["place"][rows]) ** 2 / spread[rows]).sum(1)
    return rows, columns, distances, np.log((spread / jitter).prod(1))[rows]


# ------------------------------------------------------------------------------
# The geometry of lines and zones, in a frame's pixels.


Point = Sequence[float]


class Line(NamedTuple):
    """The side that is "in" lies to the right of someone who walks from its start to its end, as the frame is seen."""

    x1: float
    y1: float
    x2: float
    y2: float

    def inwards(self) -> tuple[float, float]:
        """The direction, as a step of one pixel."""
        length = math.hypot(self.x2 - self.x1, self.y2 - self.y1)
        return (self.y1 - self.y2) / length, (self.x2 - self.x1) / length

    def depth(self, point: Point) -> float:
        """How far a point lies on the side that is "in"; negative on the other."""
        across, down = self.inwards()
        return (point[0] - self.x1) * across + (point[1] - self.y1) * down

    def share(self, point: Point) -> float:
        """Where along it a point lies: 0 level with its start, and 1 with its end."""
        across, down = self.x2 - self.x1, self.y2 - self.y1
        return ((point[0] - self.x1) * across + (point[1] - self.y1) * down) / (across**2 + down**2)

    def crossing(self, start: Point, end: Point) -> int:
        """1 for a straight step that goes in between the line's ends, -1 for one that goes out, and otherwise 0."""
        before, after = self.depth(start), self.depth(end)
        if (before > 0) == (after > 0):
            return 0
        share = (self.share(start) * after - self.share(end) * before) / (after - before)
        return (1 if after > 0 else -1) if 0 <= share <= 1 else 0

    def distance(self, point: Point) -> float:
        share = min(max(self.share(point), 0), 1)
        nearest = self.x1 + share * (self.x2 - self.x1), self.y1 + share * (self.y2 - self.y1)
        return math.dist(point, nearest)


class Zone(NamedTuple):
    edges: list[Line]

    def holds(self, point: Point) -> bool:
        """A ray from a point inside meets an odd number of edges."""
        x, y = point
        level = (edge for edge in self.edges if (edge.y1 > y) != (edge.y2 > y))
        return sum(x < x1 + (y - y1) * (x2 - x1) / (y2 - y1) for x1, y1, x2, y2 in level) % 2 == 1

    def distance(self, point: Point) -> float:
        return min(edge.distance(point) for edge in self.edges)


def _points(name: str, given: Any) -> list[list[float]]:
    try:
        points = np.array(given, float).reshape(-1, 2)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be pairs of x and y, not {given!r}") from None
    if not np.isfinite(points).all():
        raise ValueError(f"{name} must be finite numbers, not {given!r}")
    return points.tolist()


def make_line(name: str, given: Any) -> Line:
    points = _points(f"the line {name}", given)
    if len(points) != 2 or points[0] == points[1]:
        raise ValueError(f"the line {name} needs two different ends, as x1, y1, x2, y2; it has {given!r}")
    return Line(*points[0], *points[1])


def make_zone(name: str, given: Any) -> Zone:
    points = _points(f"the zone {name}", given)
    edges = [Line(*start, *end) for start, end in zip(points, points[1:] + points[:1]) if start != end]
    if not edges or all(abs(edges[0].depth(point)) < 1e-9 for point in points):
        raise ValueError(f"the zone {name} needs three or more corners around an area; it has {given!r}")
    return Zone(edges)


def parse_figures(given: Sequence[str] | Mapping[str, Any] | str | None) -> dict[str, Any]:
    """From the words of --line or --zone, each NAME=x,y,x,y,... A dict is passed on."""
    if isinstance(given, Mapping):
        return dict(given)
    figures: dict[str, Any] = {}
    for word in [given] if isinstance(given, str) else given or ():
        name, _, numbers = word.rpartition("=")
        if not name.strip() or name.strip() in figures:
            raise ValueError(f"each line and zone needs a name of its own, as in door=0,200,640,200; not {word!r}")
        try:
            figures[name.strip()] = [float(number) for number in numbers.split(",")]
        except ValueError:
            raise ValueError(f"{word!r} must have numbers between commas after its =, in pixels") from None
    return figures


# ------------------------------------------------------------------------------
# The frames of a video file, a camera or a network stream, decoded on a thread beside the caller's work.


VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".3gp",
                  ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".vob", ".h264", ".h265", ".hevc", ".mjpeg")  # fmt: skip
SCHEMES = ("rtsp", "rtsps", "http", "https")
URL = re.compile(r"(\w+)://(?:.*@)?([^?#]*)", re.DOTALL)  # a password may itself hold @, / or #
USUAL_RATE = 25.0  # frames a second, where a source states none
SILENT_MS = 5000  # a stream that sends nothing for this long has broken
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0  # seconds between tries to reconnect
POLL_SECONDS = 0.05


class Shot(NamedTuple):
    number: int  # from 0, counting dropped frames too
    seconds: float  # from the start
    bgr: np.ndarray


def is_video(source: str | Path | int) -> bool:
    """Whether it names a camera, a stream or a video file. A file's name comes first."""
    text = str(source)
    if os.path.isfile(text) or os.path.isdir(text):
        return os.path.isfile(text) and Path(text).suffix.lower() in VIDEO_SUFFIXES
    return text.isdecimal() or bool(URL.match(text)) or Path(text).is_char_device()


def public_name(source: str | Path | int) -> str:
    """For messages. Of a URL only its host, since cameras take passwords in its path and query too."""
    url = URL.match(str(source))
    if not url:
        return str(source)
    is_clear = not re.search("[/?#].*@", str(source).partition("://")[2])  # if not, the host may be a password's end
    return f"{url[1]}://{url[2].partition('/')[0] if is_clear else '...'}"


def for_opencv(path: Path) -> str:
    """It crashes on a name that isn't UTF-8, so it gets a link to such a file."""
    name = str(path.absolute())
    if name == name.encode(errors="replace").decode():
        return name
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    link = Path(folder, f"video{path.suffix}")
    link.symlink_to(name)
    return str(link)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


class Video:
    """A file gives every frame. A live source gives its newest, and is opened again whenever it breaks.

    It can be gone through once. `stop()` ends that at the next frame, also from a signal handler.
    """

    def __init__(self, source: str | Path | int, say: Callable[[str], None] = warn) -> None:
        self._source, self._say = source, say
        text = str(source)
        is_camera = isinstance(source, int) or (text.isdecimal() and not os.path.isfile(text))
        self._camera = int(text) if is_camera else None
        self._scheme = url[1].lower() if (url := URL.match(text)) else ""
        self.name = f"camera {source}" if is_camera else public_name(source)
        if self._scheme and self._scheme not in SCHEMES:
            raise BundleError(f"{self.name}: a stream's address starts with one of {', '.join(SCHEMES)}")
        if not (is_camera or self._scheme or os.path.exists(text)):
            raise BundleError(f"there is no {self.name}")
        self._capture = self._open()
        if not self._capture.isOpened():
            advice = "; check its address, user and password" if self._scheme else ""
            raise BundleError(f"nothing in {self.name} could be read{advice}")
        rate, count = (self._capture.get(field) for field in (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        is_download = self._scheme.startswith("http") and count > 0
        self.is_live = is_camera or not (is_download or os.path.isfile(text))
        self.rate = rate if 0 < rate <= 1000 else USUAL_RATE
        self.count = 0 if self.is_live else max(int(count), 0)  # the frames that it states
        self.dropped = 0
        self._is_stopped = False
        self._waiting: queue.Queue[Shot] = queue.Queue(1)
        self._failure: Exception | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __iter__(self) -> Iterator[Shot]:
        self._reader.start()
        atexit.register(self.close)  # Python may abort if it ends while OpenCV is reading
        try:
            while not self._is_stopped and (self._reader.is_alive() or not self._waiting.empty()):
                try:
                    shot = self._waiting.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    continue
                yield shot
        finally:
            self.close()
        if self._failure:
            raise BundleError(f"reading {self.name} failed: {type(self._failure).__name__}")

    def stop(self) -> None:
        self._is_stopped = True

    def close(self) -> None:
        self.stop()
        atexit.unregister(self.close)
        if self._reader.is_alive():
            self._reader.join()
        self._capture.release()

    def _open(self) -> cv2.VideoCapture:
        if self._camera is not None:
            return cv2.VideoCapture(self._camera)
        if self._scheme:  # only FFmpeg, since other readers print the whole address when they fail
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 2 * SILENT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, SILENT_MS]
            return cv2.VideoCapture(self._scheme + str(self._source)[len(self._scheme) :], cv2.CAP_FFMPEG, limits)
        capture = cv2.VideoCapture(for_opencv(Path(str(self._source))))
        # OpenCV 4.11 leaves a phone's upright video on its side otherwise.
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return capture

    def _read(self) -> None:
        try:
            if self.is_live:
                self._read_live()
            else:
                self._read_file()
        except Exception as error:  # for the caller's thread to raise
            self._failure = error

    def _read_file(self) -> None:
        number, seconds = 0, -1 / self.rate
        while not self._is_stopped and (frame := self._capture.read()[1]) is not None:
            stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000  # phones film at an uneven rate
            seconds = stamp if stamp > seconds else seconds + 1 / self.rate
            self._hand_over(Shot(number, seconds, frame))
            number += 1
        if number < self.count and not self._is_stopped:
            self._say(
                f"{self.name} seems to be cut short: {number} frames were read, of the {self.count} that it states"
            )

    def _hand_over(self, shot: Shot) -> None:
        while not self._is_stopped:
            with contextlib.suppress(queue.Full):
                return self._waiting.put(shot, timeout=POLL_SECONDS)

    def _read_live(self) -> None:
        number, start, pause = 0, time.monotonic(), 0.0
        while not self._is_stopped:
            if (frame := self._capture.read()[1]) is None:
                if not pause:
                    self._say(f"{self.name} has broken off; trying to reconnect")
                pause = min(2 * pause, LONGEST_PAUSE) or FIRST_PAUSE
                self._reconnect(pause)
                continue
            if pause:
                self._say(f"{self.name} is back")
            with contextlib.suppress(queue.Empty):
                self._waiting.get_nowait()
                self.dropped += 1
            self._waiting.put(Shot(number, time.monotonic() - start, frame))
            number, pause = number + 1, 0.0

    def _reconnect(self, pause: float) -> None:
        self._capture.release()
        until = time.monotonic() + pause
        while not self._is_stopped and time.monotonic() < until:
            time.sleep(POLL_SECONDS)
        if not self._is_stopped:
            self._capture = self._open()


# ------------------------------------------------------------------------------
# What each kind of answer declares.


Answer = dict[str, Any]


class Kind(NamedTuple):
    name: str  # of its module here too
    tasks: tuple[str, ...]  # the values of the manifest's `task` that it decodes
    decode: Callable[[Sequence[np.ndarray], Frame, Spec], Answer]
    cpp: str  # its C++ is the struct <Cpp>Kind in edgepipe_<cpp>.h
    object_fields: tuple[str, ...] = ()  # the answer's fields that hold numbers for each of its `labels`
    pictures: tuple[str, ...] = ()  # and those that are 8-bit images of the photo's size
    # Takes the answer for a whole photo, the photo, a function that answers for any part of it, and the decoding.
    look_closer: Callable[[Answer, np.ndarray, Callable[[np.ndarray], Answer], Spec], Answer] | None = None
    # For the test vectors: further numbers for each object, from what its `object_fields` don't show.
    fingerprints: Callable[[Answer], Sequence[Any]] | None = None
    # The score thresholds that the test vectors try, exact in float32. The first with a steady answer is used.
    thresholds: tuple[float, ...] = (0.0, 2**-6, 2**-4, 0.25, 0.5, 0.875)
    load_decoder: Callable[[Manifest], Any] | None = None  # for a bundle that brings its own code


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.astype(np.float64).clip(-500)))


# ------------------------------------------------------------------------------
# What a runtime must do for a bundle.


class Request(NamedTuple):
    """How the caller wants the network to be run: Model's arguments."""

    threads: int
    fp16: bool | None
    providers: Sequence[Any]


class Backend:
    """Runs the network. It imports its runtime only when it is made."""

    name: ClassVar[str]  # the manifest's `runtime`, and the name of its module here
    suffix: ClassVar[str]  # of its model file
    package: ClassVar[str]  # that pip installs its runtime from
    has_providers: ClassVar[bool] = False  # whether it can be asked to run on something other than the processor
    trials: ClassVar[dict[str, dict[str, Any]]] = {"network": {}}  # for each line of the self-test, Model's keywords
    net: Any  # the runtime's own object
    arithmetic: str  # which of the manifest's self_test_limits holds for it

    def __init__(self, manifest: Manifest, request: Request) -> None:
        raise NotImplementedError

    def run(self, inputs: Sequence[np.ndarray], inner: Sequence[str] = ()) -> list[np.ndarray]:
        """The outputs, or the inner tensors of those names. Inputs are contiguous float32, with no batch axis."""
        raise NotImplementedError

    def placement(self, inputs: Sequence[np.ndarray]) -> tuple[str, bool]:
        """What really runs the network, in words, and whether that is what was asked for. '' if there is no choice."""
        return "", True


def without_batch_axis(outputs: Iterable[np.ndarray], manifest: Manifest) -> list[np.ndarray]:
    """Copies, since a runtime may use its buffers again, as float32 in the manifest's shapes."""
    pairs = zip(outputs, manifest.post["outputs"])
    return [np.array(output, np.float32).reshape(entry["dims"]) for output, entry in pairs]


# ------------------------------------------------------------------------------
# Detection on overlapping tiles of a large photo. docs/manifest.md gives the steps.


SEAM = 0.02  # of a tile's size: a box that ends this near to its view's edge, or past it, is cut there
SAME_OBJECT = 0.5  # the IoU past which two views' boxes are twins
DOUBTFUL = 0.5  # what the score of a cut box is multiplied by
OUTWARDS = np.array([-1, -1, 1, 1])


def tile_spans(side: int, tile: int, overlap: float) -> list[tuple[int, int]]:
    """Where the tiles start and end along one side of the photo."""
    length = min(tile, side)
    steps = int(np.ceil((side - length) / (length * (1 - overlap))))
    starts = [step * (side - length) // max(steps, 1) for step in range(steps + 1)]
    return [(start, start + length) for start in starts]


def tiles(size: Sequence[int], post: Spec) -> list[tuple[int, int, int, int]]:
    """Overlapping rectangles, evenly spread over a photo, as x1, y1, x2, y2."""
    down, across = (tile_spans(side, tile, post["tile_overlap"]) for side, tile in zip(size, post["tile"]))
    return [(x1, y1, x2, y2) for y1, y2 in down for x1, x2 in across]


class Pieces:
    """The boxes of all the views, in the photo's pixels. View 0 is the whole photo, and the others are tiles."""

    def __init__(self, views: np.ndarray, answers: Sequence[Spec], classes: list[str]) -> None:
        self.tile_size = views[1, 2:] - views[1, :2]
        self.view = np.repeat(np.arange(len(answers)), [len(answer["labels"]) for answer in answers])
        self.labels = np.array([classes.index(label) for answer in answers for label in answer["labels"]], int)
        self.scores = np.array([score for answer in answers for score in answer["scores"]])
        self.seen = views[self.view]  # the part of the photo that each box's view covers
        boxes = np.reshape([box for answer in answers for box in answer["boxes"]], (-1, 4))
        self.boxes = boxes + np.tile(self.seen[:, :2], 2)
        at_edge = (self.seen - self.boxes) * OUTWARDS <= SEAM * np.tile(self.tile_size, 2)
        self.cut = at_edge & (self.seen != views[0])  # for each of a box's sides

    def ranked(self, overlap: float) -> np.ndarray:
        """The rows, most trusted first. An object small enough to lie whole in a tile is left to the tiles."""
        is_large = (self.boxes[:, 2:] - self.boxes[:, :2] > overlap * self.tile_size).any(1)
        rows = np.flatnonzero((self.view > 0) | is_large)
        trust = self.scores * np.where(self.cut.any(1) | (self.view == 0), DOUBTFUL, 1)
        return rows[np.argsort(-trust[rows], kind="stable")]

    def twins(self, own: int, others: np.ndarray) -> np.ndarray:
        """Those that show the same object from another view, judged only by what both views see."""
        box = self.boxes[own]
        near = others[(self.boxes[others, :2] < box[2:]).all(1) & (self.boxes[others, 2:] > box[:2]).all(1)]
        both = box_intersection(self.seen[own], self.seen[near])
        overlap = box_iou(box_intersection(box, both), box_intersection(self.boxes[near], both))
        return near[(overlap > SAME_OBJECT) & (self.view[near] != self.view[own])]

    def grow(self, own: int, twins: np.ndarray) -> bool:
        """Where a box is cut, it takes the side of a twin that sees further. Returns whether it took any."""
        if not self.cut[own].any():
            return False
        grown = False
        for twin in twins[self.scores[twins] >= DOUBTFUL**2 * self.scores[own]]:
            sides = self.cut[own] & ((self.seen[twin] - self.seen[own]) * OUTWARDS > 0)
            for values in (self.boxes, self.seen, self.cut):
                values[own, sides] = values[twin, sides]
            grown |= bool(sides.any())
        return grown

    def absorb(self, own: int, others: np.ndarray) -> np.ndarray:
        """Lets a box take in its twins, for as long as that makes it grow. Returns the rows that are left."""
        while True:
            twins = self.twins(own, others)
            others = np.setdiff1d(others, twins, assume_unique=True)
            if not self.grow(own, twins):
                return others


def with_tiles(whole: Spec, image: np.ndarray, look: Callable[[np.ndarray], Spec], post: Spec) -> Spec:
    """Joins the answer for a whole photo with those that `look` gives for its tiles, if it needs several."""
    parts = tiles(image.shape, post) if "tile" in post else []
    if len(parts) < 2:
        return whole
    answers = [whole, *(look(image[y1:y2, x1:x2]) for x1, y1, x2, y2 in parts)]
    views = np.array([(0, 0, image.shape[1], image.shape[0]), *parts], float)
    pieces = Pieces(views, answers, post["classes"])
    rows = pieces.ranked(post["tile_overlap"])
    kept = []
    for label in np.unique(pieces.labels):
        rest = rows[pieces.labels[rows] == label]
        while len(rest):
            kept.append(rest[0])
            rest = pieces.absorb(rest[0], rest[1:])
    scores = pieces.scores * np.where(pieces.cut.any(1), DOUBTFUL, 1)
    best = sorted((row for row in kept if scores[row] >= post["score_threshold"]), key=lambda row: (-scores[row], row))
    labels = [post["classes"][number] for number in pieces.labels[best]]
    return {"labels": labels, "scores": scores[best].tolist(), "boxes": pieces.boxes[best].tolist()}


# ------------------------------------------------------------------------------
# Following objects from frame to frame. cpp/edgepipe_tracker.h does the same, step for step.


WEAK_SHARE = 0.2  # of the threshold: the least score that can keep a track alive
# How far a detection may lie from its track, squared, in standard deviations.
GATE, WEAK_GATE, LOST_GATE = 13.0, 9.0, 4.0
RECENT_SECONDS = 0.42  # a track that has been missed for longer is lost: only a trusted detection nearby revives it
LOST_SECONDS = 2.0  # the longest occlusion that is bridged
UNCONFIRMED_SECONDS = 0.11  # and how long a track may be missed before it has an id
# An id takes two trusted detections and this long; longer, unless the scores add up to that much evidence.
QUICKEST_SECONDS, SLOWEST_SECONDS, ENOUGH_EVIDENCE = 0.09, 0.45, 0.9
OTHER_CLASS, UNCONFIRMED, DOUBT = 4.0, 9.0, 11.0  # added to a pair's cost; the last for a score of 0
SAME_OBJECT_IOU = 0.6  # a further box on a tracked object, as for another class, starts no track
TURN_GATE, TURN_GROWTH = 6.0, 0.3  # for a sudden turn: the gate, and how far the logarithm of a side may change
MOST_LEAD = 10.0  # the summed score by which a class can lead, so that a lasting change comes through
TRACK = np.dtype(
    [
        *MOTION_FIELDS,
        ("id", "i8"),  # 0 until it is confirmed
        ("label", "O"),
        *((name, "f8") for name in ("lead", "evidence", "born", "seen")),
        ("origin", "f8", 2),
    ]
)


class Tracker:
    """Gives each object an id that it keeps while it is in view.

    A detection with a score from `threshold` is trusted. Weaker ones, down to a fifth of it, only keep tracks alive.
    """

    def __init__(self, threshold: float = 0.5) -> None:
        if not 0 <= threshold <= 1:
            raise ValueError(f"the threshold must be a score from 0 to 1, not {threshold}")
        self.threshold = threshold
        self._tracks = np.zeros(0, TRACK)
        self._now = -math.inf
        self._last_id = 0

    def update(self, answer: Mapping[str, Any], seconds: float) -> dict[str, Any]:
        """The answer's confirmed objects, with their `ids`, and the centres where they first showed as `origins`.

        `seconds` is the frame's time on any clock. Each label is the one that its track has mostly had.
        """
        boxes, scores, labels = _detections(answer)
        if not (math.isfinite(seconds) and seconds >= self._now):
            raise ValueError(f"time must go on, but {seconds} seconds follows {self._now}")
        before, places = self._now, places_of(boxes)
        is_recent = self._advance(seconds)
        track_of = np.full(len(boxes), -1)  # each detection's row
        rows, columns = self._match(places, scores, labels, is_recent)
        track_of[columns], self._tracks["seen"][rows] = rows, seconds
        is_trusted = scores >= self.threshold
        rows, columns = self._recover(before, places, np.flatnonzero(is_trusted & (track_of < 0)))
        track_of[columns], self._tracks["seen"][rows] = rows, seconds
        columns = np.flatnonzero(track_of >= 0)
        rows = track_of[columns]
        correct_motion(self._tracks, rows, places[columns])
        self._vote(rows, labels[columns], scores[columns])
        self._confirm(rows, scores[columns])
        is_confirmed = self._tracks["id"][rows] > 0
        tracked = _tracked_answer(answer, columns[is_confirmed], self._tracks[rows[is_confirmed]])
        rank = np.where(track_of < 0, scores, math.inf)
        new = _newcomers(boxes, places, rank, np.flatnonzero(is_trusted & (track_of < 0)))
        if len(new):
            self._start(places[new], labels[new], scores[new])
        return tracked

    def _advance(self, seconds: float) -> np.ndarray:
        """Drops the tracks that are gone, and moves the others on. Returns which of those are not lost."""
        tracks = self._tracks
        missed_for = self._now - tracks["seen"]  # up to the frame before, so 0 however far apart the frames are
        is_kept = (tracks["id"] > 0) | (missed_for < UNCONFIRMED_SECONDS)
        is_kept &= seconds - tracks["seen"] <= LOST_SECONDS
        self._tracks = tracks if is_kept.all() else tracks[is_kept]
        predict_motion(self._tracks, min(seconds - self._now, LOST_SECONDS))
        self._now = seconds
        return missed_for[is_kept] < RECENT_SECONDS

    def _match(
        self, places: np.ndarray, scores: np.ndarray, labels: np.ndarray, is_recent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of tracks, and of their detections. Trusted ones go first, and of those the likeliest pair."""
        tracks = self._tracks
        usable = np.flatnonzero(scores >= WEAK_SHARE * self.threshold)
        rows, columns, distances, vagueness = fitting_pairs(tracks, places[usable], GATE)
        columns = usable[columns]
        is_weak, is_confirmed = scores[columns] < self.threshold, tracks["id"][rows] > 0
        is_allowed = distances <= np.where(is_weak, WEAK_GATE, np.where(is_recent[rows], GATE, LOST_GATE))
        is_allowed &= ~is_weak | (is_confirmed & is_recent[rows])
        costs = distances + vagueness + DOUBT * (1 - scores[columns])
        costs += OTHER_CLASS * (tracks["label"][rows] != labels[columns]) + UNCONFIRMED * ~is_confirmed
        allowed = np.flatnonzero(is_allowed)
        order = allowed[np.lexsort([key[allowed] for key in (columns, rows, costs, is_weak)])]
        return _first_come(rows[order], columns[order])

    def _recover(self, before: float, places: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Matches anew the tracks that were seen only in the frame before, as if their speed were unknown.

        So an object that suddenly stops, starts or turns keeps its id. Returns rows of tracks, and those of `free`.
        """
        idle = np.flatnonzero((self._tracks["seen"] == before) & (self._tracks["id"] > 0))
        if not (len(idle) and len(free) and before < self._now):
            return idle[:0], free[:0]
        anew = self._tracks[idle]
        start_motion(anew, anew["last"])
        predict_motion(anew, self._now - before)
        rows, columns, distances, _ = fitting_pairs(anew, places[free], TURN_GATE)
        growth = np.abs(places[free[columns], 2:] - self._tracks["place"][idle[rows], 2:]).max(1)
        allowed = np.flatnonzero((distances <= TURN_GATE) & (growth <= TURN_GROWTH))
        order = allowed[np.lexsort([key[allowed] for key in (columns, rows, distances)])]
        rows, columns = _first_come(rows[order], columns[order])
        self._tracks[idle[rows]] = anew[rows]
        return idle[rows], free[columns]

    def _vote(self, rows: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> None:
        """A track's label changes once others have outweighed it."""
        tracks = self._tracks
        lead = tracks["lead"][rows] + np.where(tracks["label"][rows] == labels, scores, -scores)
        tracks["label"][rows[lead < 0]] = labels[lead < 0]
        tracks["lead"][rows] = np.minimum(np.abs(lead), MOST_LEAD)

    def _evidence(self, scores: np.ndarray) -> np.ndarray:
        """From 0 at the threshold to 1."""
        return ((scores - self.threshold) / max(1 - self.threshold, 1e-9)) ** 2

    def _confirm(self, rows: np.ndarray, scores: np.ndarray) -> None:
        tracks = self._tracks
        is_waiting = tracks["id"][rows] == 0
        waiting = rows[is_waiting]
        if not len(waiting):
            return
        tracks["evidence"][waiting] += self._evidence(scores[is_waiting])
        needed = np.where(tracks["evidence"][waiting] >= ENOUGH_EVIDENCE, QUICKEST_SECONDS, SLOWEST_SECONDS)
        ready = waiting[self._now - tracks["born"][waiting] >= needed]
        tracks["id"][ready] = self._last_id + 1 + np.arange(len(ready))
        self._last_id += len(ready)

    def _start(self, places: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> None:
        old, self._tracks = self._tracks, np.zeros(len(self._tracks) + len(places), TRACK)
        self._tracks[: len(old)] = old  # np.concatenate is slow with named fields
        new = self._tracks[len(old) :]
        start_motion(new, places)
        new["label"], new["lead"] = labels, scores
        new["evidence"] = self._evidence(scores)
        new["origin"] = places[:, :2]
        new["born"] = new["seen"] = self._now


def _detections(answer: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not {"labels", "scores", "boxes"} <= answer.keys():
        raise ValueError(f"tracking needs labels, scores and boxes, but the answer has {list(answer)}")
    boxes, scores = np.asarray(answer["boxes"], float).reshape(-1, 4), np.asarray(answer["scores"], float)
    if not (len(boxes) == len(scores) == len(answer["labels"]) and np.isfinite(boxes.sum() + scores.sum())):
        raise ValueError("each object needs a label, a finite score, and a box of four finite numbers")
    return boxes, scores, np.array(answer["labels"], object)


def _first_come(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes each pair, in turn, whose track and detection are both still free."""
    track_of: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows.tolist(), columns.tolist()):
        if row not in taken and column not in track_of:
            track_of[column] = row
            taken.add(row)
    return np.array(list(track_of.values()), int), np.array(list(track_of), int)


def _newcomers(boxes: np.ndarray, places: np.ndarray, rank: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Those of the `free` detections that don't lie on one of a higher rank."""
    if not len(free):
        return free
    rows, others = pairs_within(places[free], np.exp(places[free, 2:]) / 2, places)
    own = free[rows]
    is_better = (rank[others] > rank[own]) | ((rank[others] == rank[own]) & (others < own))
    if not is_better.any():
        return free
    return np.delete(free, rows[is_better & (box_iou(boxes[own], boxes[others]) > SAME_OBJECT_IOU)])


def _tracked_answer(answer: Mapping[str, Any], kept: np.ndarray, tracks: np.ndarray) -> dict[str, Any]:
    """Any list or array with an entry for each object follows its objects. Other fields stay as they are."""
    tracked, count, numbers = dict(answer), len(answer["labels"]), kept.tolist()
    for name, value in answer.items():
        if isinstance(value, np.ndarray) and value.shape[:1] == (count,):
            tracked[name] = value[kept]
        elif isinstance(value, (list, tuple)) and len(value) == count:
            tracked[name] = [value[number] for number in numbers]
    own = {"labels": tracks["label"], "ids": tracks["id"], "origins": tracks["origin"]}
    return tracked | {name: values.tolist() for name, values in own.items()}


# ------------------------------------------------------------------------------
# Writing annotated frames as a video.


LIVE_RATE = 10.0  # frames a second
LONGEST_STILL = 20  # frames; of a longer break in a live source, the rest is left out


class Film:
    """An MP4 file with a frame for each of a file's, or one that runs in real time for a live source."""

    def __init__(self, path: Path, source: Video) -> None:
        self._path, self._is_live = path, source.is_live
        self._rate = LIVE_RATE if source.is_live else source.rate
        self._writer: cv2.VideoWriter | None = None
        self._size = 0, 0
        self._frames = 0
        self._tick = -1  # of the film's clock, at the last frame

    def add(self, bgr: np.ndarray, seconds: float) -> None:
        if self._writer is None:
            self._size = bgr.shape[1], bgr.shape[0]
            self._writer = cv2.VideoWriter(
                for_opencv(self._path), cv2.VideoWriter.fourcc(*"mp4v"), self._rate, self._size
            )
        if bgr.shape[1::-1] != self._size:  # a camera can come back in another resolution
            bgr = cv2.resize(bgr, self._size)
        tick = int(seconds * self._rate) if self._is_live else self._tick + 1
        for _ in range(min(tick - self._tick, LONGEST_STILL)):
            self._writer.write(bgr)
            self._frames += 1
        self._tick = tick

    def release(self) -> None:
        if self._writer:
            self._writer.release()

    def finish(self) -> None:
        """OpenCV says nothing when a write fails, so the file is read back."""
        self.release()
        if cv2.VideoCapture(for_opencv(self._path)).get(cv2.CAP_PROP_FRAME_COUNT) != self._frames:
            raise BundleError("could not write all of the video; is the disk full?")


# ------------------------------------------------------------------------------
# A segmenter's answers: a class for each pixel, and each class's share of the photo.


STRIP_PIXELS = 2**20  # a mask is made in strips, to bound the memory


def cells_around(frame: Frame, axis: int, cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the photo's pixels along an axis: the cells on either side of it, and the share of the second."""
    scaled, pixels = scaled_size(frame.size, frame.spec), frame.size[axis]
    placed = (np.arange(pixels) + 0.5) * scaled[axis] / pixels + corner(scaled, frame.spec)[axis]
    at = (placed * cells / frame.input_size[axis] - 0.5).clip(0, cells - 1)
    return at.astype(int), (at.astype(int) + 1).clip(max=cells - 1), (at % 1).astype(np.float32)


def class_of_each_pixel(logits: np.ndarray, labels: list[int], frame: Frame) -> np.ndarray:
    """Each pixel gets the one of those classes whose logits, interpolated, are the highest there."""
    above, below, down = cells_around(frame, 0, logits.shape[1])
    left, right, across = cells_around(frame, 1, logits.shape[2])
    mask = np.zeros((len(down), len(across)), np.uint8)
    rows = max(STRIP_PIXELS // len(across), 1)
    for top in range(0, len(mask), rows):
        strip = slice(top, top + rows)
        first = above[strip][0]
        highest = np.full(mask[strip].shape, -np.inf, np.float32)
        for label in labels:
            cells = logits[label, first : below[strip][-1] + 1]
            wide = cells.take(left, 1) * (1 - across) + cells.take(right, 1) * across
            plane = np.diff(wide, axis=0, append=wide[-1:])[above[strip] - first]
            plane *= down[strip, None]
            plane += wide[above[strip] - first]
            np.copyto(mask[strip], label, where=plane > highest)
            np.maximum(highest, plane, out=highest)
    return mask


def decode_mask(outputs: Sequence[np.ndarray], frame: Frame, post: Spec) -> Answer:
    logits = outputs[0]
    leading = np.flatnonzero((logits == logits.max(0)).any((1, 2)))  # only a class that wins some cell competes
    mask = class_of_each_pixel(logits, leading.tolist(), frame)
    shares = np.array([np.count_nonzero(mask == label) for label in leading.tolist()]) / mask.size
    order = [row for row in np.argsort(-shares, kind="stable") if shares[row]]
    labels = [post["classes"][number] for number in leading[order]]
    return {"labels": labels, "scores": shares[order].tolist(), "mask": mask}


MASKS = Kind("masks", ("segmentation",), decode_mask, cpp="masks", object_fields=("scores",), pictures=("mask",))


# ------------------------------------------------------------------------------
# A classifier's answers: the best classes, with their scores.


def class_scores(logits: np.ndarray, post: Spec) -> np.ndarray:
    """A classifier's score for each class. A binary logit is moved so that its threshold lies at 0.5."""
    logits = logits.astype(np.float64).ravel()
    if post["task"] == "binary":
        logits = np.array([np.log(post["threshold"] / (1 - post["threshold"])), logits[0]])
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def decode_classes(outputs: Sequence[np.ndarray], frame: Frame, post: Spec) -> Answer:
    scores = class_scores(outputs[0], post)
    best = np.argsort(-scores, kind="stable")[: post["top_k"]]
    return {"labels": [post["classes"][number] for number in best], "scores": scores[best].tolist()}


CLASSES = Kind("classes", ("classification", "binary"), decode_classes, cpp="classes", object_fields=("scores",))


# ------------------------------------------------------------------------------
# Answers from a user's own decoder, whose code the bundle carries.


def load_own_decoder(manifest: Manifest) -> Any:
    """Makes the decoder again from its class and its settings. Like this file, the bundle's decoder.py is code."""
    name, settings = manifest.post["class"], manifest.post["settings"]
    found: Any = importlib.util.spec_from_file_location("bundle_decoder", manifest.file("decoder"))
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    try:
        found.loader.exec_module(module)
        return getattr(module, name)(**settings)
    except Exception as error:  # a user's code can fail in any way
        raise BundleError(f"{name} can't be made from decoder.py and its settings alone: {error}") from error


def decode_without_decoder(outputs: Sequence[np.ndarray], frame: Frame, post: Spec) -> Answer:
    raise BundleError("the task 'custom' is decoded by the bundle's decoder.py; use Model.decode")


CUSTOM = Kind("custom", ("custom",), decode_without_decoder, cpp="raw", load_decoder=load_own_decoder)


# ------------------------------------------------------------------------------
# The outputs as they are, by name.


def decode_raw(outputs: Sequence[np.ndarray], frame: Frame, post: Spec) -> Answer:
    return {"outputs": {entry["name"]: output for entry, output in zip(post["outputs"], outputs)}}


RAW = Kind("raw", ("raw",), decode_raw, cpp="raw")


# ------------------------------------------------------------------------------
# Running the network with ncnn.


FP16_OPTIONS = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic")


class NcnnBackend(Backend):
    name = "ncnn"
    suffix = ".param"
    package = "ncnn"
    trials: ClassVar = {"fp16 off": {"fp16": False}, "fp16 on ": {"fp16": True}}

    def __init__(self, manifest: Manifest, request: Request) -> None:
        import ncnn

        self._network, self._mat = manifest.network, ncnn.Mat
        param, weights = manifest.file("param"), manifest.file("bin")
        options = manifest.options | ({} if request.fp16 is None else dict.fromkeys(FP16_OPTIONS, request.fp16))
        self.arithmetic = "fp16" if options.get("use_fp16_arithmetic") else "fp32"
        self.net = ncnn.Net()
        for name, value in options.items():
            setattr(self.net.opt, name, value)  # ncnn reads its options while loading
        if request.threads:
            self.net.opt.num_threads = request.threads
        if self.net.load_param(str(param)) or self.net.load_model(str(weights)):
            raise BundleError(f"ncnn could not load {param}")

    def run(self, inputs: Sequence[np.ndarray], inner: Sequence[str] = ()) -> list[np.ndarray]:
        with self.net.create_extractor() as extractor:
            if inner:
                extractor.set_light_mode(False)  # which would free each tensor once it has been used
            for entry, array in zip(self._network["inputs"], inputs):
                if extractor.input(entry["name"], self._mat(array).clone()):  # a Mat only borrows its array
                    raise BundleError(f"the model has no input {entry['name']}")
            outputs = []
            for name in inner or self._network["outputs"]:
                status, output = extractor.extract(name)
                if status or output.empty():
                    raise BundleError(f"ncnn could not compute {name}")
                outputs.append(np.array(output))
        return outputs


# ------------------------------------------------------------------------------
# A detector's answers: upright boxes, best first.


class Candidates(NamedTuple):
    """Pairs of cell and class that reach the score threshold, a row for each."""

    classes: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # in the input's pixels
    cells: np.ndarray  # level, row and column

    def take(self, rows: np.ndarray) -> Candidates:
        return Candidates(*(column[rows] for column in self))


def map_candidates(outputs: Sequence[np.ndarray], post: Spec) -> Candidates:
    """From a map for each stride: four distances in strides, then a logit for each class."""
    threshold = min(max(post["score_threshold"], 1e-30), 1 - 1e-9)
    least_logit = np.log(threshold / (1 - threshold))
    found = []
    for level, (output, stride) in enumerate(zip(outputs, post["strides"])):
        classes, rows, columns = np.nonzero(output[4:] >= least_logit)
        centres = np.stack([columns, rows, columns, rows], 1) + 0.5
        boxes = (centres + output[:4, rows, columns].T * [-1, -1, 1, 1]) * stride
        cells = np.stack([np.full_like(rows, level), rows, columns], 1)
        found.append((classes, sigmoid(output[4 + classes, rows, columns]), boxes, cells))
    return Candidates(*map(np.concatenate, zip(*found)))


def table_candidates(outputs: Sequence[np.ndarray], post: Spec) -> Candidates:
    """From one table, with a column for each cell: centre, size, then a score for each class."""
    table = outputs[0]
    classes, columns = np.nonzero(table[4:] >= post["score_threshold"])
    centres = table[:2, columns].T.astype(np.float64)
    halves = table[2:4, columns].T / 2
    boxes = np.hstack([centres - halves, centres + halves])
    return Candidates(classes, table[4 + classes, columns], boxes, np.outer(columns, [0, 0, 1]))


def suppress(classes: np.ndarray, boxes: np.ndarray, iou: float) -> np.ndarray:
    """The rows that NMS keeps, of boxes that come best first."""
    rectangles: Any = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    ranks: Any = np.arange(len(boxes), 0, -1, dtype=np.float32)  # so that equal scores keep their order
    groups = (np.flatnonzero(classes == label) for label in np.unique(classes))
    kept = [rows[np.ravel(cv2.dnn.NMSBoxes(rectangles[rows], ranks[rows], 0, iou))] for rows in groups]
    return np.sort(np.concatenate([np.zeros(0, int), *kept]))


def ranked_in_photo(candidates: Candidates, frame: Frame, post: Spec) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the best candidates that lie in the photo, best first, and their boxes there."""
    height, width = frame.size[:2]
    boxes = frame.to_photo(candidates.boxes).clip(0, [width, height, width, height])
    rows = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))
    rows = rows[np.argsort(-candidates.scores[rows], kind="stable")[: post["max_candidates"]]]
    return rows, boxes[rows]


def box_answer(kept: Candidates, boxes: np.ndarray, post: Spec) -> Answer:
    labels = [post["classes"][number] for number in kept.classes]
    return {"labels": labels, "scores": kept.scores.tolist(), "boxes": boxes.tolist()}


def best_boxes(candidates: Candidates, frame: Frame, post: Spec) -> tuple[Answer, Candidates]:
    """The answer that is left after clipping and NMS, and the candidate that each of its boxes came from."""
    rows, boxes = ranked_in_photo(candidates, frame, post)
    left = suppress(candidates.classes[rows], boxes, post["nms_iou"])[: post["max_detections"]]
    kept = candidates.take(rows[left])
    return box_answer(kept, boxes[left], post), kept


BOX_LAYOUTS = {"detection": map_candidates, "tiled_detection": map_candidates, "yolo_detection": table_candidates}


def decode_boxes(outputs: Sequence[np.ndarray], frame: Frame, post: Spec) -> Answer:
    candidates = BOX_LAYOUTS[post["task"]](outputs, post)
    return best_boxes(candidates, frame, post)[0]


BOXES = Kind(
    "boxes", tuple(BOX_LAYOUTS), decode_boxes, cpp="boxes", object_fields=("scores", "boxes"), look_closer=with_tiles
)


# ------------------------------------------------------------------------------
# Counting tracked objects at lines and in zones. cpp/edgepipe_counter.h does the same, step for step.


MARGIN = 0.35  # of its box: how far a centre must get past a line, or out of a zone, so that jitter counts nothing
REMEMBERED_SECONDS = 30.0  # how long an unseen object's side of each line is kept
Event = dict[str, Any]


class _Visitor:
    """What the counter remembers of one id."""

    def __init__(self, number: int, centre: Point, lines: Mapping[str, Line]) -> None:
        self.id, self.centre = number, centre
        self.label, self.seen = "", -math.inf
        self.is_in = {name: line.depth(centre) > 0 for name, line in lines.items()}  # where it last clearly was
        self.crossings = dict.fromkeys(lines, 0)  # since then: those that went in, less those that went out


class Counter:
    """Counts by the centres of boxes. A line is [x1, y1, x2, y2], and a zone [[x, y], ...], in the frame's pixels.

    "In" is to the right of someone who walks along a line from its first point: downwards, for one drawn from left
    to right. `counts` is {name: {label: {"in": n, "out": n}}}, and `inside` is {zone: {id: seconds so far}}.
    """

    def __init__(self, lines: Mapping[str, Any] | None = None, zones: Mapping[str, Any] | None = None) -> None:
        self._lines = {name: make_line(name, given) for name, given in (lines or {}).items()}
        self._zones = {name: make_zone(name, given) for name, given in (zones or {}).items()}
        if both := self._lines.keys() & self._zones.keys():
            raise ValueError(f"{min(both)} names both a line and a zone")
        self.counts: dict[str, dict[str, dict[str, int]]] = {name: {} for name in (*self._lines, *self._zones)}
        self._visitors: dict[int, _Visitor] = {}  # the one that was seen longest ago comes first
        self._stays: dict[str, dict[int, tuple[float, str]]] = {name: {} for name in self._zones}  # since, and label
        self._now = -math.inf

    @property
    def inside(self) -> dict[str, dict[int, float]]:
        stays = self._stays.items()
        return {name: {number: self._now - since for number, (since, _) in own.items()} for name, own in stays}

    def update(self, tracked: Mapping[str, Any], seconds: float) -> list[Event]:
        """The frame's events, each with `seconds`, `name`, `id`, `label` and `direction`.

        Leaving a zone has the seconds of the `stay` too. An object that is lost inside one has left it.
        """
        if "ids" not in tracked:
            raise ValueError("counting needs the ids that Tracker.update adds to an answer")
        if not (math.isfinite(seconds) and seconds >= self._now):
            raise ValueError(f"time must go on, but {seconds} seconds follows {self._now}")
        self._now = seconds
        events: list[Event] = []
        for row, (number, label, box) in enumerate(zip(tracked["ids"], tracked["labels"], tracked["boxes"])):
            x1, y1, x2, y2 = map(float, box)
            centre, sides = ((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1)
            # On a slow camera, an object may be over a line by the time that it gets its id.
            origin = tracked["origins"][row] if "origins" in tracked else centre
            visitor = self._visitors.pop(number, None) or _Visitor(number, origin, self._lines)
            self._visitors[number] = visitor
            visitor.label, visitor.seen = label, seconds
            for name, line in self._lines.items():
                events += self._pass_line(visitor, name, line, centre, sides)
            for name, zone in self._zones.items():
                events += self._pass_zone(visitor, name, zone, centre, sides)
            visitor.centre = centre
        return [*events, *self._drop_the_lost()]

    def _pass_line(self, visitor: _Visitor, name: str, line: Line, centre: Point, sides: Point) -> Sequence[Event]:
        visitor.crossings[name] += line.crossing(visitor.centre, centre)
        (across, down), depth = line.inwards(), line.depth(centre)
        if abs(depth) <= MARGIN * (abs(across) * sides[0] + abs(down) * sides[1]):
            return ()
        was_in, visitor.is_in[name] = visitor.is_in[name], depth > 0
        crossings, visitor.crossings[name] = visitor.crossings[name], 0
        if was_in == (depth > 0) or crossings * depth <= 0:  # it went back, or around an end
            return ()
        return [self._count(name, visitor.id, visitor.label, "in" if depth > 0 else "out")]

    def _pass_zone(self, visitor: _Visitor, name: str, zone: Zone, centre: Point, sides: Point) -> Sequence[Event]:
        stays, is_held = self._stays[name], zone.holds(centre)
        if is_held and visitor.id not in stays:
            stays[visitor.id] = self._now, visitor.label
            return [self._count(name, visitor.id, visitor.label, "in")]
        if not is_held and visitor.id in stays and zone.distance(centre) > MARGIN * min(sides):
            return [self._leave(name, visitor)]
        return ()

    def _leave(self, name: str, visitor: _Visitor) -> Event:
        """Under the label that it came with, so that the counts add up."""
        since, label = self._stays[name].pop(visitor.id)
        return self._count(name, visitor.id, label, "out") | {"stay": visitor.seen - since}

    def _drop_the_lost(self) -> Iterator[Event]:
        for name, stays in self._stays.items():
            lost = [number for number in stays if self._now - self._visitors[number].seen > LOST_SECONDS]
            yield from (self._leave(name, self._visitors[number]) for number in sorted(lost))
        while self._visitors and self._now - (oldest := next(iter(self._visitors.values()))).seen > REMEMBERED_SECONDS:
            del self._visitors[oldest.id]

    def _count(self, name: str, number: int, label: str, direction: str) -> Event:
        self.counts[name].setdefault(label, {"in": 0, "out": 0})[direction] += 1
        return {"seconds": self._now, "name": name, "id": number, "label": label, "direction": direction}


# ------------------------------------------------------------------------------
# The backends in this file.


BACKENDS = [NcnnBackend]


# ------------------------------------------------------------------------------
# Boxes with keypoints.


def decode_points(outputs: Sequence[np.ndarray], frame: Frame, post: Spec) -> Answer:
    """A detector's maps are followed by as many that hold two offsets and a logit for each point."""
    answer, kept = best_boxes(map_candidates(outputs, post), frame, post)
    point_maps = outputs[len(post["strides"]) :]
    values = [point_maps[level][:, row, column] for level, row, column in kept.cells.tolist()]
    points = np.reshape(values, (-1, len(post["points"]), 3))
    start, end = kept.boxes[:, None, :2], kept.boxes[:, None, 2:]
    places = frame.to_photo((start + end) / 2 + points[..., :2] * (end - start))
    return answer | {"keypoints": np.dstack([places, sigmoid(points[..., 2])]).tolist()}


POINTS = Kind("points", ("keypoints",), decode_points, cpp="points", object_fields=("scores", "boxes", "keypoints"))


# ------------------------------------------------------------------------------
# The test vectors' sequence: detections of a few seconds, with the ids and events that they must give.


def follow_sequence(case: Mapping[str, bytes]) -> dict[str, bytes]:
    """The records `tracks` and `events`, from `sequence`, `line` and `zone`. Labels and names are numbers here."""
    sequence, line, zone, about = (np.frombuffer(case[name], "<f4") for name in ("sequence", "line", "zone", "case"))
    rows = sequence.reshape(-1, 7).astype(float)  # seconds, label, score and box
    tracker, counter = Tracker(float(about[2])), Counter({"0": line}, {"1": zone})
    tracks: list[tuple[float, ...]] = []
    events = []
    for frame, seconds in enumerate(np.unique(rows[:, 0]).tolist()):
        own = np.flatnonzero(rows[:, 0] == seconds)
        answer = {"labels": rows[own, 1], "scores": rows[own, 2], "boxes": rows[own, 3:], "rows": own}
        tracked = tracker.update(answer, seconds)
        tracks += zip(tracked["rows"], tracked["ids"], tracked["labels"])
        for event in counter.update(tracked, seconds):
            events.append((frame, int(event["name"]), event["id"], event["label"], event["direction"] == "in"))
    return {"tracks": np.array(tracks, "<f4").tobytes(), "events": np.array(events, "<f4").tobytes()}


def replay_sequence(case: Mapping[str, bytes]) -> str:
    found = follow_sequence(case)
    if found["tracks"] != case["tracks"]:
        return "tracking gives other ids"
    return "" if found["events"] == case["events"] else "counting gives other events"


# ------------------------------------------------------------------------------
# Drawing ids, trails, lines, zones and running counts on a frame.


TRAIL_SECONDS = 2.0
FONT = cv2.FONT_HERSHEY_SIMPLEX
INK, PAPER = (0, 0, 0), (255, 255, 255)  # these and FIGURE are the same in RGB and in BGR
FIGURE = (255, 80, 255)
GOLDEN = 0.618  # of the colour wheel between one id and the next, so that neighbours differ
FAR = 1e5  # pixels; OpenCV draws only what fits an int


def _pixel(point: Any) -> tuple[int, int]:
    x, y = np.clip(point, -FAR, FAR).round().astype(int).tolist()
    return x, y


def _id_colour(number: int) -> list[int]:
    return [round(255 * part) for part in colorsys.hsv_to_rgb(number * GOLDEN % 1, 0.6, 1)]


class Overlay:
    def __init__(self, lines: Mapping[str, Line], zones: Mapping[str, Zone], counter: Counter) -> None:
        self.lines, self.zones, self.counter = lines, zones, counter
        self.recent: deque[tuple[float, dict[int, tuple[int, int]]]] = deque()  # each frame's time and centres
        self.unit = 1.0  # lines and text grow with the frame

    def draw(self, picture: np.ndarray, tracked: Mapping[str, Any], with_boxes: bool) -> None:
        """In place. Without boxes, for a picture that has them already, an id stands at its centre."""
        self.unit = max(1.0, max(picture.shape[:2]) / 800)
        for name, zone in self.zones.items():
            for edge in zone.edges:
                self._stroke(picture, edge[:2], edge[2:], FIGURE)
            self._write(picture, str(name), zone.edges[0][:2], FIGURE)
        for name, line in self.lines.items():
            self._draw_line(picture, name, line)
        self._draw_objects(picture, tracked, with_boxes)
        for row, text in enumerate(self._totals()):
            self._write(picture, text, (4, 4 + 20 * self.unit * row), PAPER)

    def _draw_line(self, picture: np.ndarray, name: str, line: Line) -> None:
        middle, inwards = np.add(line[:2], line[2:]) / 2, np.multiply(line.inwards(), self.unit)
        self._stroke(picture, line[:2], line[2:], FIGURE)
        width = round(2 * self.unit)
        cv2.arrowedLine(picture, _pixel(middle), _pixel(middle + 30 * inwards), FIGURE, width, cv2.LINE_AA, 0, 0.35)
        self._write(picture, "in", middle + 44 * inwards - 9 * self.unit, FIGURE)
        self._write(picture, str(name), line[:2], FIGURE)

    def _draw_objects(self, picture: np.ndarray, tracked: Mapping[str, Any], with_boxes: bool) -> None:
        boxes = np.reshape(tracked["boxes"], (-1, 2, 2))
        self.recent.append((tracked["seconds"], dict(zip(tracked["ids"], map(_pixel, boxes.mean(1))))))
        while tracked["seconds"] - self.recent[0][0] > TRAIL_SECONDS:
            self.recent.popleft()
        for number, label, (start, end) in zip(tracked["ids"], tracked["labels"], boxes):
            colour, width = _id_colour(number), round(2 * self.unit)
            trail = np.array([centres[number] for _, centres in self.recent if number in centres], np.int32)
            cv2.polylines(picture, [trail], False, colour, width, cv2.LINE_AA)
            if with_boxes:
                cv2.rectangle(picture, _pixel(start), _pixel(end), colour, width)
                self._write(picture, f"#{number} {label}", start, colour)
            else:
                self._write(picture, f"#{number}", trail[-1], colour)

    def _totals(self) -> list[str]:
        rows, inside = [], self.counter.inside
        for name, labels in self.counter.counts.items():
            now = f", {len(inside[name])} inside" if name in inside else ""
            totals = [sum(count[way] for count in labels.values()) for way in ("in", "out")]
            rows.append(f"{name}: {totals[0]} in, {totals[1]} out{now}")
            rows += [f"  {label}: {count['in']} in, {count['out']} out" for label, count in labels.items()]
        return rows

    def _stroke(self, picture: np.ndarray, start: Any, end: Any, colour: Sequence[int]) -> None:
        cv2.line(picture, _pixel(start), _pixel(end), colour, round(2 * self.unit), cv2.LINE_AA)

    def _write(self, picture: np.ndarray, text: str, corner: Any, colour: Sequence[int]) -> None:
        """On a patch of colour, which is moved to lie within the picture."""
        text, scale, weight = text.encode(errors="replace").decode(), 0.5 * self.unit, round(self.unit)
        size = np.array([cv2.getTextSize(text, FONT, scale, weight)[0][0] + 6 * self.unit, 18 * self.unit])
        corner = np.maximum(np.minimum(corner, picture.shape[1::-1] - size), 0)
        cv2.rectangle(picture, _pixel(corner), _pixel(corner + size), colour, cv2.FILLED)
        baseline = _pixel(corner + np.multiply([3, 14], self.unit))
        cv2.putText(picture, text, baseline, FONT, scale, INK, weight, cv2.LINE_AA)


# ------------------------------------------------------------------------------
# The kinds in this file.


KINDS = [RAW, CUSTOM, CLASSES, BOXES, POINTS, MASKS]


# ------------------------------------------------------------------------------
# All that follows one camera: its tracker, its counter, and the drawing of both.


class Scene:
    """`lines` and `zones` are dicts as Counter takes them, or the words of --line and --zone."""

    def __init__(self, threshold: float, lines: Any = None, zones: Any = None) -> None:
        lines, zones = parse_figures(lines), parse_figures(zones)
        self.least_score = WEAK_SHARE * threshold  # what the frames are to be decoded at
        self.tracker, self.counter = Tracker(threshold), Counter(lines, zones)
        self._figures = {name: np.reshape(points, (-1, 2)) for name, points in (lines | zones).items()}
        made_lines = {name: make_line(name, points) for name, points in lines.items()}
        made_zones = {name: make_zone(name, points) for name, points in zones.items()}
        self._overlay = Overlay(made_lines, made_zones, self.counter)

    def doubts(self, size: Sequence[int]) -> list[str]:
        """A warning for each line and zone that can hardly be meant for frames of that (height, width)."""
        frame, found = f"the frame is {size[1]} by {size[0]} pixels", []
        for name, points in self._figures.items():
            if np.abs(points).max() <= 1:
                found.append(f"{name} lies within one pixel; give pixels, not shares: {frame}")
            elif (points.max(0) <= 0).any() or (points.min(0) >= (size[1], size[0])).any():
                found.append(f"{name} lies outside the picture, so it will count nothing: {frame}")
        return found

    def update(self, answer: Mapping[str, Any], seconds: float) -> dict[str, Any]:
        tracked = self.tracker.update(answer, seconds)
        return tracked | {"seconds": seconds, "events": self.counter.update(tracked, seconds)}

    def totals(self) -> dict[str, Any]:
        """The counter's `counts` and `inside`, as they stand now."""
        counts = self.counter.counts.items()
        copied = {name: {label: dict(count) for label, count in labels.items()} for name, labels in counts}
        return {"counts": copied, "inside": self.counter.inside}

    def draw(self, picture: np.ndarray, tracked: Mapping[str, Any], with_boxes: bool = True) -> None:
        self._overlay.draw(picture, tracked, with_boxes)


# ------------------------------------------------------------------------------
# A model's answers for the frames of a video.


class Stream:
    """An iterator of answers, each with its `frame` number, its `seconds` and the frames `dropped` so far.

    Where there are boxes, each has the tracker's `ids`, and the counter's `events`, `counts` and `inside`.
    `image` is the latest frame, in BGR. The source is let go when the frames end, or by `close()` or `with`.
    """

    def __init__(self, video: Video, look: Callable[[np.ndarray], Answer], scene: Scene) -> None:
        self.image: Any = None
        self._video, self._scene = video, scene
        self._answer: Answer = {}
        self._answers = _each_answer(video, look, scene)

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Answer:
        self.image, self._answer = next(self._answers)
        return self._answer

    def picture(self) -> np.ndarray:
        """A copy of the latest frame, in BGR, with its boxes, ids, trails, lines and counts."""
        picture = self.image.copy()
        if "ids" in self._answer:
            self._scene.draw(picture, self._answer)
        return picture

    def close(self) -> None:
        self._answers.close()
        self._video.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def _each_answer(
    video: Video, look: Callable[[np.ndarray], Answer], scene: Scene
) -> Generator[tuple[np.ndarray, Answer], None, None]:
    for count, (number, seconds, frame) in enumerate(video):
        answer = look(frame)
        if count == 0:
            for doubt in scene.doubts(frame.shape):
                warn(doubt)
        if "boxes" in answer:
            answer = scene.update(answer, seconds) | scene.totals()
        elif scene.counter.counts:
            raise BundleError("lines and zones count boxes, and this model gives none")
        yield frame, {"frame": number, "seconds": seconds, "dropped": video.dropped, **answer}


# ------------------------------------------------------------------------------
# From an image to its answer.


def kind_of(task: str) -> Kind:
    """The kind of answer that a manifest's `task` gives."""
    for kind in KINDS:
        if task in kind.tasks:
            return kind
    raise BundleError(f"the bundle has the unknown task {task!r}; use the infer.py that came with it")


def backend_of(runtime: str) -> type[Backend]:
    for backend in BACKENDS:
        if backend.name == runtime:
            return backend
    raise BundleError(f"the bundle is for the unknown runtime {runtime!r}; use the infer.py that came with it")


def start_backend(manifest: Manifest, request: Request) -> Backend:
    backend = backend_of(manifest.runtime)
    if request.providers and not backend.has_providers:
        raise BundleError(f"a bundle for {backend.name} runs on the processor, and has no providers to choose from")
    try:
        return backend(manifest, request)
    except ImportError as error:
        raise BundleError(f"this bundle needs its runtime ({error}): pip install {backend.package}") from None


def open_manifest(bundle: str | Path) -> Manifest:
    return Manifest(find_manifest(Path(bundle), [backend.suffix for backend in BACKENDS]))


def decode(outputs: Sequence[np.ndarray], size: Sequence[int], spec: Spec, post: Spec) -> dict[str, Any]:
    """The answer for an image of that original size, best first."""
    return kind_of(post["task"]).decode(outputs, Frame(size, spec), post)


class Model:
    """A bundle, loaded from its folder or its manifest.

    `fp16` switches fp16 arithmetic in ncnn and OpenVINO. `providers` are ONNX Runtime's execution providers, best
    first, each a name such as "CUDA" or a pair of name and options; or OpenVINO's one device.
    """

    def __init__(
        self,
        bundle: str | Path = Path(__file__).parent,
        threads: int = 0,
        fp16: bool | None = None,
        providers: Sequence[Any] | str | None = None,
    ) -> None:
        self._manifest = manifest = open_manifest(bundle)
        self.folder = manifest.folder
        self.network, self.post, self.spec = manifest.network, manifest.post, manifest.image
        self.kind = kind_of(manifest.task)
        self.decoder = self.kind.load_decoder(manifest) if self.kind.load_decoder else None
        providers = providers.split(",") if isinstance(providers, str) else list(providers or ())
        self.backend = start_backend(manifest, Request(threads, fp16, providers))
        self.net = self.backend.net

    def file(self, kind: str) -> Path:
        """One of the bundle's files, checked against the manifest."""
        return self._manifest.file(kind)

    def decode(self, outputs: Sequence[np.ndarray], size: Sequence[int]) -> dict[str, Any]:
        """The answer in the raw outputs for an image of that (height, width)."""
        outputs = [output.reshape(entry["dims"]) for output, entry in zip(outputs, self.post["outputs"])]
        frame = Frame(size, {"resize": "stretch", **self.spec})  # an input that is no image has no way of its own
        if self.decoder is None:
            return self.kind.decode(outputs, frame, self.post)
        return self.decoder.decode(outputs, frame)

    def forward(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The raw outputs for preprocessed inputs. Neither has a batch axis."""
        arrays = [np.array(array, np.float32, order="C") for array in inputs]
        given = [list(array.shape) for array in arrays]
        wanted = [entry["dims"] for entry in self.network["inputs"]]
        if given != wanted:
            raise BundleError(f"the model takes inputs of shape {wanted}, not {given}")
        return self.backend.run(arrays)

    def __call__(self, image: str | Path | bytes | np.ndarray, bgr: bool = False) -> dict[str, Any]:
        """The answer for a file, its bytes, or 8-bit RGB pixels (`bgr=True` for OpenCV's frames)."""
        if "resize" not in self.spec:
            raise BundleError("this model's input is not one image; call forward() with arrays")
        if not isinstance(image, np.ndarray):
            image, bgr = read_image(image), False
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise BundleError(f"pixels must be uint8 of shape (height, width, 3), not {image.dtype} {image.shape}")
        look = partial(self._look, bgr=bgr)
        answer = look(image)
        if self.kind.look_closer:
            return self.kind.look_closer(answer, image, look, self.post)
        return answer

    def stream(self, source: str | Path | int | Video, lines: Any = None, zones: Any = None) -> Stream:
        """A tracked answer for each frame of a video file, a camera's number, or an RTSP or HTTP address.

        `lines` and `zones` are as Counter takes them. A live source gives its newest frame each time.
        """
        has_boxes = "boxes" in self.kind.object_fields
        try:
            # A user's decoder has applied its own threshold, so all that it gives is trusted.
            scene = Scene(self.post["score_threshold"] if has_boxes else 0.0, lines, zones)
        except ValueError as error:
            raise BundleError(str(error)) from None
        keener = copy.copy(self)
        if has_boxes:
            keener.post = self.post | {"score_threshold": scene.least_score}
        return Stream(source if isinstance(source, Video) else Video(source), partial(keener, bgr=True), scene)

    def _look(self, image: np.ndarray, bgr: bool) -> Answer:
        outputs = self.forward(network_input(image, self.spec, bgr))
        if not all(np.isfinite(output).all() for output in outputs):
            raise BundleError("the model's outputs are not finite; run --self-test on this device")
        return self.decode(outputs, image.shape[:2])


# ------------------------------------------------------------------------------
# Test vectors: what each step gave when the bundle was proven. docs/manifest.md gives the file's form.


VECTORS_HEAD = b"edgepipe test vectors 1\n"
NAME_LISTS = ("classes", "points")  # the manifest's lists whose order matters
# How near a port must come. Rounding while resizing may move a pixel by a level or two, but few of them.
MOST_LEVELS, MEAN_LEVELS = 2.01, 0.25
NEAR_ABSOLUTE, NEAR_RELATIVE = 2e-3, 1e-5  # for a score or a coordinate
SAME_PIXELS = 0.995  # of a mask

Records = dict[str, bytes]


def read_vectors(data: bytes) -> list[Records]:
    """The records before the first case, and then each case's."""
    file = io.BytesIO(data[len(VECTORS_HEAD) :])
    groups: list[Records] = [{}]
    for line in iter(file.readline, b""):
        name, length = line.decode().split()
        if name == "case":
            groups.append({})
        groups[-1][name] = file.read(int(length))
    return groups


def name_records(post: Spec) -> Records:
    """Each list of names as C strings, end to end."""
    lists = {key: [name.encode("utf-8", "replace") for name in post[key]] for key in NAME_LISTS if key in post}
    return {key: b"".join(name.partition(b"\0")[0] + b"\0" for name in names) for key, names in lists.items()}


def split_tensors(data: bytes, entries: Sequence[Spec]) -> list[list[np.ndarray]]:
    """Little-endian floats as one or more sets of tensors, each with the `dims` of those entries."""
    sizes = [int(np.prod(entry["dims"])) for entry in entries]
    sets = np.frombuffer(data, "<f4").reshape(-1, sum(sizes)).copy()
    parts = (np.split(values, np.cumsum(sizes)[:-1]) for values in sets)
    return [[array.reshape(entry["dims"]) for array, entry in zip(arrays, entries)] for arrays in parts]


def relative_error(found: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> float:
    """The relative L2 error of the worst output. It is NaN if any of them is."""
    pairs = ((one.ravel(), other.astype(np.float64).ravel()) for one, other in zip(found, wanted))
    errors = [np.linalg.norm(one - other) / (np.linalg.norm(other) + 1e-12) for one, other in pairs]
    return float(np.max(errors))


def is_same_input(found: np.ndarray, wanted: np.ndarray, spec: Spec) -> bool:
    levels = np.abs((found - wanted) / np.reshape(spec["scale"], (-1, 1, 1)))
    return bool(levels.max() <= MOST_LEVELS and levels.mean() <= MEAN_LEVELS)


def answer_from_views(model: Model, size: Sequence[int], views: Sequence[Sequence[np.ndarray]]) -> Spec:
    """The answer that follows from the outputs for a photo and, if there are several sets, for its tiles."""
    answer = model.decode(views[0], size)
    if len(views) == 1 or not model.kind.look_closer:
        return answer
    waiting = list(views[1:])
    blank = np.broadcast_to(np.uint8(0), (*size, 3))
    return model.kind.look_closer(answer, blank, lambda part: model.decode(waiting.pop(0), part.shape[:2]), model.post)


def answer_records(model: Model, answer: Spec) -> Records:
    """An answer as the file holds it: a row of numbers for each object, or JSON from a user's decoder."""
    if model.decoder is not None:
        return {"json": json.dumps(answer, default=_as_plain).encode()}
    numbers = [model.post["classes"].index(label) for label in answer["labels"]]
    further = [model.kind.fingerprints(answer)] if model.kind.fingerprints else []
    fields = zip(numbers, *(answer[field] for field in model.kind.object_fields), *further)
    rows = np.array([np.concatenate([np.ravel(value) for value in values]) for values in fields], "<f4")
    return {"rows": rows.tobytes()} | {field: answer[field].tobytes() for field in model.kind.pictures}


def _as_plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__


def same_answer(model: Model, answer: Spec, stored: Records) -> bool:
    """Whether an answer is the stored one, but for rounding."""
    found = answer_records(model, answer)
    if "json" in found:
        return _same_values(json.loads(found["json"]), json.loads(stored["json"]))
    for field in model.kind.pictures:
        if np.mean(np.frombuffer(found[field], np.uint8) == np.frombuffer(stored[field], np.uint8)) < SAME_PIXELS:
            return False
    if not answer["labels"]:
        return not stored["rows"]
    rows = np.frombuffer(found["rows"], "<f4").reshape(len(answer["labels"]), -1)
    wanted = np.frombuffer(stored["rows"], "<f4").reshape(-1, rows.shape[1])
    # Near ties may come in either order, and a class with a few pixels of a mask may be missing.
    twins = np.isclose(rows[:, None], wanted, NEAR_RELATIVE, NEAR_ABSOLUTE).all(2)
    lonely = [*rows[~twins.any(1), 1], *wanted[~twins.any(0), 1]]
    return max(lonely, default=0) <= NEAR_ABSOLUTE


def _same_values(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same_values(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_values, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return bool(np.isclose(one, other, NEAR_RELATIVE, NEAR_ABSOLUTE, equal_nan=True))
    return bool(one == other)


def replay_case(model: Model, case: Records, with_network: bool) -> str:
    """Takes each step from the stored result of the one before. Returns what went wrong, or ''."""
    height, width, threshold = np.frombuffer(case["case"], "<f4").tolist()
    size = int(height), int(width)
    views = split_tensors(case.get("outputs", b""), model.post["outputs"])
    if "image" in case:
        ((wanted,),) = split_tensors(case["input"], model.network["inputs"])
        found = preprocess(np.frombuffer(case["image"], np.uint8).reshape(*size, 3), model.spec)
        if not is_same_input(found, wanted, model.spec):
            return "preprocessing gives another input"
        limit = model.network["self_test_limits"][model.backend.arithmetic]
        if with_network and views and not relative_error(model.forward(wanted), views[0]) <= limit:
            return "the network gives other outputs"
    if "rows" in case or "json" in case:
        model.post = model.post | {"score_threshold": threshold}
        if not same_answer(model, answer_from_views(model, size, views), case):
            return "decoding gives another answer"
    return replay_sequence(case) if "sequence" in case else ""


def replay(model: Model, with_network: bool = True) -> str:
    """Returns the first step that doesn't give what the bundle's test vectors hold, or ''."""
    names, *cases = read_vectors(model.file("vectors").read_bytes())
    if names != name_records(model.post):
        return "the classes or points are not the proven ones, in their order"
    post = model.post
    try:
        return next(filter(None, (replay_case(model, case, with_network) for case in cases)), "")
    finally:
        model.post = post


# ------------------------------------------------------------------------------
# The command line's work on a video: JSON lines as they happen, and an annotated copy.


def _print_line(value: Any) -> None:
    print(json.dumps(value, default=lambda array: array.tolist()), flush=True)


def _filming(path: Path, video: Video, cleanup: ExitStack) -> Film:
    """The file gets its name once it is whole."""
    if path.exists() or path.suffix.lower() != ".mp4" or not path.parent.is_dir():
        raise BundleError(f"--video needs the name of a new .mp4 file in a folder that exists, not {path}")
    partial = path.with_name(f".{path.stem}.partial.mp4")
    film = Film(partial, video)

    def finish() -> None:
        film.release()
        if partial.exists():
            film.finish()
            partial.replace(path)

    cleanup.callback(partial.unlink, missing_ok=True)
    cleanup.callback(finish)
    return film


def watch(model: Model, args: argparse.Namespace) -> int:
    """With lines or zones, prints the events and then the totals; otherwise, or with --track, each answer."""
    video, signals = Video(args.images[0]), []
    is_counting = bool(args.line or args.zone)

    def stop(number: int, _frame: Any) -> None:
        signals.append(number)
        video.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    frames, answer = 0, {}
    with ExitStack() as cleanup:
        stream = cleanup.enter_context(model.stream(video, args.line, args.zone))
        film = _filming(Path(args.video), video, cleanup) if args.video else None
        for answer in stream:
            frames += 1
            if args.track or not is_counting:
                _print_line({key: value for key, value in answer.items() if key not in model.kind.pictures})
            for event in answer.get("events", ()):
                _print_line({"frame": answer["frame"], **event})
            if film:
                film.add(stream.picture(), answer["seconds"])
        if is_counting and frames:
            _print_line(
                {"counts": answer["counts"], "inside": answer["inside"], "frames": frames, "dropped": video.dropped}
            )
    if not (frames or signals):
        raise BundleError(f"nothing in {video.name} could be read")
    print(f"{frames} frames of {video.name} were answered, and {video.dropped} dropped", file=sys.stderr)
    return 128 + signals[0] if signals else 0


# ------------------------------------------------------------------------------
# Checking a device against what the bundle gave when it was proven.


TIMED_RUNS = 5


def self_test(bundle: str | Path, threads: int = 0, providers: Sequence[Any] | str | None = None) -> bool:
    """Runs the reference input in each arithmetic, and replays the test vectors. Prints a line for each."""
    trials = backend_of(open_manifest(bundle).runtime).trials
    load = partial(Model, bundle, threads, providers=providers)
    passed = [_network_passes(load(**keywords), title) for title, keywords in trials.items()]
    model = load()
    return all([*passed, _runs_where_asked(model), _other_steps_pass(model)])


def _reference(model: Model) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The inputs and the outputs of one test sample."""
    inputs = model.network["inputs"]
    (tensors,) = split_tensors(model.file("self_test").read_bytes(), inputs + model.post["outputs"])
    return tensors[: len(inputs)], tensors[len(inputs) :]


def _network_passes(model: Model, title: str) -> bool:
    inputs, outputs = _reference(model)
    error = relative_error(model.forward(*inputs), outputs)
    limit = model.network["self_test_limits"][model.backend.arithmetic]
    start = time.perf_counter()
    for _ in range(TIMED_RUNS):
        model.forward(*inputs)
    ms = 1000 * (time.perf_counter() - start) / TIMED_RUNS
    print(f"{title}: error {error:.2e} (limit {limit:.0e}), {ms:.2f} ms: {'ok' if error <= limit else 'FAILED'}")
    return error <= limit


def _runs_where_asked(model: Model) -> bool:
    where, is_as_asked = model.backend.placement(_reference(model)[0])
    if where:
        print(f"ran on {where}: {'ok' if is_as_asked else 'FAILED'}")
    return is_as_asked


def _other_steps_pass(model: Model) -> bool:
    has_vectors = "vectors" in model.network["files"]
    try:
        read_image(cv2.imencode(".png", np.zeros((2, 3, 3), np.uint8))[1].tobytes())
        fault = replay(model) if has_vectors else _run_once(model)
    except BundleError:
        raise
    except Exception as error:  # an old library, or a manifest that was edited, can fail in any way
        fault = repr(error)
    if fault:
        print(f"test vectors: {fault}: FAILED")
    elif has_vectors:
        print("test vectors: every step gives the proven result")
    return not fault


def _run_once(model: Model) -> str:
    """The first bundles have no test vectors, so all that can be seen is that each step runs."""
    if "resize" in model.spec:
        model.post = model.post | {"score_threshold": 0.0}  # so that there are boxes to suppress
        model.decode(_reference(model)[1], model.spec["shape"][:2])
        model(np.zeros((24, 32, 3), np.uint8))
    return ""


# ------------------------------------------------------------------------------
# The command line.


def _save_picture(picture: np.ndarray, folder: Path, photo: str) -> str:
    """Writes a PNG under a name that no file has yet, and returns that name."""
    folder.mkdir(parents=True, exist_ok=True)
    endings = itertools.chain([""], (f"_{number}" for number in itertools.count(1)))
    paths = (folder / f"{Path(photo).stem}{ending}.png" for ending in endings)
    path = next(path for path in paths if not path.exists())
    path.write_bytes(cv2.imencode(".png", picture)[1].tobytes())
    return str(path)


def _answer_files(model: Model, files: list[str], masks: str | None) -> list[dict[str, Any]]:
    """The answers for the files that can be read. Masks go into that folder, or into a new one."""
    if model.spec.get("assumed"):
        print("warning: this model's preprocessing was never declared; the manifest's is a guess", file=sys.stderr)
    answers = []
    for file in files:
        try:
            answer = {"file": file, **model(file)}
            for field in model.kind.pictures:
                masks = masks or tempfile.mkdtemp(prefix="masks_", dir=".")
                answer[field] = _save_picture(answer[field], Path(masks), file)
            answers.append(answer)
        except (OSError, ValueError) as error:
            print(f"error: {file}: {error}", file=sys.stderr)
    return answers


def _is_other_file(source: str) -> bool:
    return Path(source).is_file() and not is_video(source)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Run an edgepipe bundle on images, a video, a camera or a stream.")
    parser.add_argument("images", nargs="*", help="image files (for a folder, FOLDER/*), or one video, camera or URL")
    parser.add_argument("--bundle", default=Path(__file__).parent, help="its folder or manifest")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--provider", action="append", metavar="A,B", help="such as TensorRT,CUDA; in OpenVINO, GPU")
    parser.add_argument("--masks", metavar="FOLDER", help="where masks and heat maps go; by default a new folder here")
    parser.add_argument("--line", action="append", metavar="NAME=x1,y1,x2,y2", help="count what crosses it")
    parser.add_argument("--zone", action="append", metavar="NAME=x,y,x,y,...", help="count what enters and leaves it")
    parser.add_argument("--track", action="store_true", help="print each frame's answer, also while counting")
    parser.add_argument("--video", metavar="FILE.mp4", help="write the frames there, with their tracks and counts")
    parser.add_argument("--self-test", action="store_true")
    return parser


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if not (args.images or args.self_test) or any(Path(file).is_dir() for file in args.images):
        parser.error("give image files (for a folder, write FOLDER/*), or --self-test")
    is_watching = any(map(is_video, args.images)) or args.line or args.zone or args.track or args.video
    if is_watching and not args.self_test and (len(args.images) > 1 or _is_other_file(args.images[0])):
        parser.error("a video, camera or stream must be given by itself, and tracking needs one")
    providers = [name for names in args.provider or () for name in names.split(",")]
    try:
        if args.self_test:
            return 0 if self_test(args.bundle, args.threads, providers) else 1
        model = Model(args.bundle, args.threads, providers=providers)
        if is_watching:
            return watch(model, args)
        answers = _answer_files(model, args.images, args.masks)
    except BundleError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(json.dumps(answers, default=lambda array: array.tolist()))
    return 0 if len(answers) == len(args.images) else 2


if __name__ == "__main__":
    sys.exit(main())
