"""Reading and preprocessing images, with the very code that ships in the bundle."""

import io
import os
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from easydict import EasyDict
from PIL import Image

from pipeline.errors import DataError, Problem, UsageError
from pipeline.geometry import Warp
from pipeline.imaging.file_kinds import FileKind, find_kind, kind_by_name
from pipeline.runtime import image as runtime
from pipeline.runtime.image import Frame
from pipeline.types import ImageSource, ImageSpec, Size

if TYPE_CHECKING:
    from torch import Tensor

HEIC_ADVICE = "HEIC photos can't be read; convert them to JPEG first, for example with `heif-convert IN.heic OUT.jpg`"
ALWAYS_DECODED = ("JPEG", "MPO", "PNG", "BMP", "WEBP")  # by any build of OpenCV
HAS_AVIF = bool(find_spec("PIL.AvifImagePlugin"))
PIL_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "JPEG2000", "PPM", "SUN", *(["AVIF"] if HAS_AVIF else []))
OPENCV_ONLY = (b"#?RADIANCE", b"#?RGBE", b"P7\n", b"v/1\x01", b"\xff\x0a", b"\0\0\0\x0cJXL")
EXIF_HEADER = b"Exif\0\0"
EXIF_ORIENTATION = 0x0112
LUMINANCE = (0.299, 0.587, 0.114)  # of red, green and blue


def read_image(source: str | Path | bytes, name: str = "") -> np.ndarray:
    """Read an image exactly as a bundle does, with its EXIF rotation applied.

    Args:
        source: A file's path, or its bytes.
        name: What a message calls the image, in place of its path.

    Returns:
        8-bit RGB pixels, of shape (height, width, 3).

    Raises:
        UsageError: If the file is missing or can't be decoded.
    """
    try:
        return runtime.read_image(source)
    except (OSError, ValueError) as error:
        file = name or ("an image" if isinstance(source, bytes) else str(source))
        reason = describe_non_image(source) or getattr(error, "strerror", None) or str(error)
        raise DataError([Problem(file, None, reason)]) from None


def describe_non_image(source: str | Path | bytes) -> str:
    """Return what a file that can't be decoded really is, and the way on; or '' if it may be a damaged image."""
    if not isinstance(source, bytes) and os.path.isdir(source):
        return "a folder, not a photo; `edgepipe predict` or a model's stream() answers for the photos in it"
    kind = find_kind(source)
    if kind is FileKind.VIDEO:
        is_named = not isinstance(source, bytes) and kind_by_name(str(source)) is kind
        first = "" if is_named else "once it is a file with a video's suffix, such as .mp4, "
        path = shlex.quote(str(source)) if is_named else "FILE"
        return f"a video, not a photo; {first}`edgepipe predict {path}` or a model's stream() answers for its frames"
    return f"{kind.value}, not a photo{'; unpack it first' if kind is FileKind.ARCHIVE else ''}" if kind else ""


def describe_unreadable(source: str | Path | bytes, error: Exception) -> str:
    """Return why Pillow failed on a file. Only what could be opened, and is nothing else, counts as corrupt."""
    if isinstance(error, PermissionError):
        return f"the file can't be opened: {error.strerror}"
    return describe_non_image(source) or f"a corrupt image ({str(error).partition(' <')[0]})"


def load_pixels(source: ImageSource) -> np.ndarray:
    """Return the RGB pixels of what a dataset's `source` gives."""
    return source if isinstance(source, np.ndarray) else read_image(source)


def read_image_size(source: str | Path | bytes, max_megapixels: float, decode: bool = False) -> Size:
    """Return an image's upright size, from its header, or raise ValueError with the reason why it can't be used.

    The pixels are decoded too if `decode` is set, or if the file doesn't end as its format should.
    """
    # Pillow's own limit is global and not a setting of ours, so it is lifted while we apply DATA.MAX_MEGAPIXELS.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            head = file.read(12)
            if not head or head[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
                raise ValueError(HEIC_ADVICE if head else "the file is empty")
            file.seek(max(file.seek(0, os.SEEK_END) - 8, 0))
            is_complete = file.read().endswith((b"\xff\xd9", b"IEND\xaeB`\x82"))
            if head.startswith(OPENCV_ONLY):
                return _require_within(_decoded_size(source, "this kind of"), max_megapixels)
            image = Image.open(file, formats=PIL_FORMATS)
            height, width = _require_within(image.size[::-1], max_megapixels)
            if image.mode == "F":
                raise ValueError("an image of floating-point values can't be read; convert it to 8 or 16 bits")
            if image.format not in ALWAYS_DECODED:
                return _decoded_size(source, f"this {image.format}")
            orientation = image.getexif().get(EXIF_ORIENTATION, 1) if "exif" in image.info else 1
            is_turned_webp = orientation != 1 and image.format == "WEBP"
            if is_turned_webp and not _opencv_rotates_webp(image.info["exif"].startswith(EXIF_HEADER)):
                raise ValueError("this OpenCV can't apply a WebP file's rotation in this form; convert it to PNG")
            if decode or not is_complete:
                image.draft(None, (1, 1))
                image.load()
            return (width, height) if orientation in (5, 6, 7, 8) else (height, width)
    except FileNotFoundError:
        raise ValueError("the file is missing") from None
    except (OSError, SyntaxError) as error:
        raise ValueError(describe_unreadable(source, error)) from None
    finally:
        Image.MAX_IMAGE_PIXELS = limit


@cache
def _opencv_rotates_webp(has_header: bool) -> bool:
    """Some writers start a WebP file's EXIF with JPEG's header. Pillow takes one such header off as it saves."""
    exif, file = Image.Exif(), io.BytesIO()
    exif[EXIF_ORIENTATION] = 6
    Image.new("RGB", (2, 1)).save(file, "WEBP", exif=(EXIF_HEADER if has_header else b"") + exif.tobytes())
    return runtime.read_image(file.getvalue()).shape[0] == 2


def _require_within(size: Sequence[int], max_megapixels: float) -> Size:
    if size[0] * size[1] > max_megapixels * 1e6:
        raise ValueError(f"{size[1]}x{size[0]} is over {max_megapixels:g} megapixels (DATA.MAX_MEGAPIXELS)")
    return size[0], size[1]


def _decoded_size(source: str | Path | bytes, description: str) -> Size:
    try:
        height, width = runtime.read_image(source).shape[:2]
    except ValueError:
        advice = "unless it is corrupt, convert it to PNG or JPEG"
        raise ValueError(f"OpenCV can't decode {description} image; {advice}") from None
    return height, width


@dataclass(frozen=True)
class Preprocess:
    """How an RGB image becomes a network input, in a dataset and in the bundle alike.

    Args:
        size: The input's (height, width).
        resize: `stretch`, `letterbox` (keep the shape, and pad) or `crop` (keep the shape, and cut out the centre).
        mean: Each channel's mean, for pixels in 0..1 and in `color` order.
        std: Each channel's standard deviation, likewise.
        color: The input's channels: `RGB`, `BGR` or `GRAY`.
        crop: The share of the resized image's side that `crop` keeps.
        pad: The grey level that `letterbox` pads with.

    Example:
        >>> preprocess = Preprocess((320, 320), resize="letterbox")
        >>> tensor = preprocess(read_image("photo.jpg"))
    """

    size: Size
    resize: str = "stretch"
    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)
    color: str = "RGB"
    crop: float = 1.0
    pad: int = 114

    def __post_init__(self) -> None:
        if self.resize not in ("stretch", "letterbox", "crop") or self.color not in ("RGB", "BGR", "GRAY"):
            raise UsageError("resize must be stretch, letterbox or crop, and color RGB, BGR or GRAY")

    @classmethod
    def from_config(cls, cfg: EasyDict, size: Sequence[int] = (), resize: str = "stretch") -> "Preprocess":
        """Return the preprocessing that a config describes.

        Args:
            cfg: The whole config, of which PIPELINE.DATA is read.
            size: The (height, width) to use if INPUT_SIZE is not set.
            resize: The mode to use if RESIZE is not set.
        """
        data = cfg.PIPELINE.DATA
        if not (data.INPUT_SIZE or size):
            raise UsageError("give --input-size HEIGHTxWIDTH, or set PIPELINE.DATA.INPUT_SIZE in the config")
        height, width = data.INPUT_SIZE or size
        mean, std = data.MEAN or cls.mean, data.STD or cls.std
        color = data.get("COLOR_ORDER", "RGB")
        if color == "BGR":
            mean, std = mean[::-1], std[::-1]
        return cls((height, width), data.RESIZE or resize, mean, std, color, data.CROP if data.CROP > 0 else 1.0)

    @cached_property
    def spec(self) -> ImageSpec:
        """The same in the manifest's form: ncnn's (pixel - mean) * scale, for pixels in 0..255."""
        channels = 1 if self.color == "GRAY" else 3
        return {
            "shape": [*self.size, channels],
            "color": self.color,
            "resize": self.resize,
            "crop": self.crop,
            "pad": self.pad,
            "mean": [255.0 * mean for mean in self.mean[:channels]],
            "scale": [1 / (255.0 * std) for std in self.std[:channels]],
        }

    def scaled_size(self, size: Sequence[int]) -> Size:
        return runtime.scaled_size(size, self.spec)

    def scale(self, rgb: np.ndarray) -> np.ndarray:
        """Resize the image, which is the first of three steps."""
        return runtime.resize(rgb, self.scaled_size(rgb.shape))

    def place(self, scaled: np.ndarray) -> np.ndarray:
        """Pad or crop a resized image to the input's size."""
        return runtime.pad_or_crop(scaled, self.spec)

    def normalize(self, placed: np.ndarray) -> "Tensor":
        """Return pixels of the input's size as a normalised CHW tensor."""
        import torch

        return torch.from_numpy(runtime.normalize(placed, self.spec))

    def __call__(self, rgb: np.ndarray) -> "Tensor":
        """Return 8-bit RGB pixels of any size as the input: a float tensor of (channels, height, width)."""
        return self.normalize(self.place(self.scale(rgb)))

    def warp(self, size: Sequence[int]) -> Warp:
        """Return the mapping from the pixels of an image of that (height, width) to the input's."""
        scaled = self.scaled_size(size)
        return Warp(np.array([scaled[1] / size[1], scaled[0] / size[0]]), self.placement(scaled).shift, self.size)

    def placement(self, scaled: Sequence[int]) -> Warp:
        """Return what `place` does to the points of an image that is already resized to that (height, width)."""
        top, left = runtime.top_left_offset(scaled, self.spec)
        return Warp(np.ones(2), np.array([left, top]), self.size)

    def frame(self, size: Sequence[int]) -> Frame:
        """Return what a decoder needs to know of an image of that (height, width)."""
        return Frame(tuple(size[:2]), self.spec)

    def to_input(self, points: np.ndarray, size: Sequence[int]) -> np.ndarray:
        """Map points from an original image to the input.

        Args:
            points: Any array of x, y pairs, such as boxes or keypoints.
            size: The original's (height, width).

        Returns:
            An array of the same shape, in the input's pixels.
        """
        return self.warp(size).points(points)

    def from_input(self, points: np.ndarray, size: Sequence[int]) -> np.ndarray:
        """Map points from the input back to an original of that (height, width): the inverse of `to_input`."""
        return self.warp(size).points_back(points)

    def denormalize(self, tensor: "Tensor") -> np.ndarray:
        """Return an input as 8-bit pixels again, to look at."""
        pixels = tensor.permute(1, 2, 0).numpy() / self.spec["scale"] + self.spec["mean"]
        return np.ascontiguousarray(pixels.round().clip(0, 255).astype(np.uint8))
