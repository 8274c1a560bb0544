"""Reading an image, and making the network's input from it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from .types import ImageSpec, Size

# Those that OpenCV can't decode are among them, so that such photos are refused by name, not passed over.
IMAGE_SUFFIXES = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".dib", ".webp", ".tif", ".tiff", ".gif", ".avif", ".jp2", ".jxl",
    ".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".pfm", ".ras", ".sr", ".hdr", ".exr", ".heic", ".heif",
})  # fmt: skip


def read_image(source: str | Path | bytes) -> np.ndarray:
    """Return a file, or its bytes, as upright 8-bit RGB."""
    data = np.frombuffer(source, np.uint8) if isinstance(source, bytes) else np.fromfile(source, np.uint8)
    quarter_turns, mirror_axis = avif_orientation(data[:65536].tobytes())
    is_reoriented = bool(quarter_turns) or mirror_axis is not None
    flags = cv2.IMREAD_COLOR | (cv2.IMREAD_IGNORE_ORIENTATION if is_reoriented else 0)
    image = cv2.imdecode(data, flags) if data.size else None
    if image is None:
        raise ValueError("not a readable image")
    upright = np.rot90(image, quarter_turns)
    return cv2.cvtColor(upright if mirror_axis is None else np.flip(upright, mirror_axis), cv2.COLOR_BGR2RGB)


def avif_orientation(head: bytes) -> tuple[int, int | None]:
    """Return an AVIF file's quarter turns anticlockwise, and the axis that is then mirrored. OpenCV does neither."""
    if head[4:8] != b"ftyp":
        return 0, None
    header = head.partition(b"mdat")[0]
    turn, mirror_axis = (header.partition(b"\0\0\0\x09" + box)[2] for box in (b"irot", b"imir"))  # each of 9 bytes
    return turn[0] & 3 if turn else 0, mirror_axis[0] & 1 if mirror_axis else None


def scaled_size(size: Sequence[int], spec: ImageSpec) -> Size:
    """Return the size that an image is resized to, before it is padded or cropped."""
    height, width = spec["shape"][:2]
    if spec["resize"] == "stretch":
        return height, width
    ratios = height / size[0], width / size[1]
    scale = min(ratios) if spec["resize"] == "letterbox" else max(ratios) / spec["crop"]
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize to (height, width) with INTER_AREA, or with INTER_LINEAR if a side grows."""
    shrinks = size[0] <= image.shape[0] and size[1] <= image.shape[1]
    factor = image.shape[0] // size[0]
    if 3 <= factor <= 16 and image.dtype == np.uint8 and image.shape == (factor * size[0], factor * size[1], 3):
        return _block_means(image, factor)
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _block_means(image: np.ndarray, side: int) -> np.ndarray:
    """Return what INTER_AREA gives for a whole ratio, as a camera's frames often have, in half of its time."""
    for _ in ("down", "across"):
        sums = image.reshape(len(image) // side, side, -1).sum(1, dtype=np.uint16)
        image = cv2.transpose(sums.reshape(len(sums), -1, 3))
    return cv2.convertScaleAbs(image, alpha=1 / side**2)


def top_left_offset(scaled: Sequence[int], spec: ImageSpec) -> Size:
    """Return where the resized image's top left corner lies in the input; negative when it is cropped."""
    return (spec["shape"][0] - scaled[0]) // 2, (spec["shape"][1] - scaled[1]) // 2


def pad_or_crop(resized: np.ndarray, spec: ImageSpec) -> np.ndarray:
    """Centre a resized image in the input, padding or cropping it."""
    height, width = spec["shape"][:2]
    top, left = top_left_offset(resized.shape, spec)
    part = resized[max(-top, 0) :, max(-left, 0) :][:height, :width]
    top, left = max(top, 0), max(left, 0)
    borders = top, height - top - part.shape[0], left, width - left - part.shape[1]
    return cv2.copyMakeBorder(part, *borders, cv2.BORDER_CONSTANT, value=[spec["pad"]] * 3)


def normalize(rgb: np.ndarray, spec: ImageSpec) -> np.ndarray:
    """Return (pixel - mean) * scale in the model's colour order, as float32 CHW."""
    conversion = {"BGR": cv2.COLOR_RGB2BGR, "GRAY": cv2.COLOR_RGB2GRAY}.get(spec["color"])
    pixels = rgb if conversion is None else cv2.cvtColor(rgb, conversion)
    table = (np.arange(256)[:, None, None] - np.array(spec["mean"])) * np.array(spec["scale"])
    return cv2.LUT(pixels, table.astype(np.float32)).reshape(*rgb.shape[:2], -1).transpose(2, 0, 1)


def preprocess(image: np.ndarray, spec: ImageSpec, *, bgr: bool = False) -> np.ndarray:
    """Return the network's input for 8-bit pixels, which are RGB unless `bgr` is set."""
    placed = pad_or_crop(resize(image, scaled_size(image.shape, spec)), spec)
    return normalize(cv2.cvtColor(placed, cv2.COLOR_BGR2RGB) if bgr else placed, spec)  # swapped once it is small


class Frame(NamedTuple):
    """How a photo was made into the network's input. A decoder gets one with each image's outputs.

    Args:
        size: The photo's (height, width).
        spec: The manifest's entry for the input.

    Example:
        boxes = frame.to_photo(outputs[0][:, :4])
    """

    size: Sequence[int]
    spec: ImageSpec

    @property
    def input_size(self) -> Size:
        """The (height, width) of the network's input."""
        return self.spec["shape"][0], self.spec["shape"][1]

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        """Map points from the input's pixels to the photo's.

        Args:
            points: An array of any shape that holds x, y pairs, such as boxes.

        Returns:
            An array of the same shape. It is not clipped to the photo.
        """
        scaled = scaled_size(self.size, self.spec)
        placed = np.reshape(points, (-1, 2)) - top_left_offset(scaled, self.spec)[::-1]
        return (placed * [self.size[1] / scaled[1], self.size[0] / scaled[0]]).reshape(np.shape(points))
