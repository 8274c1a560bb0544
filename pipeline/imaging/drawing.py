"""What the decoders draw with. Text goes through Pillow, since OpenCV can't write all class names."""

import colorsys
import io
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from pipeline.imaging.images import LUMINANCE

MIN_WIDTH, MAX_SIDE = 480, 1280  # of a picture that is resized to read well
GRID_COLUMNS = 4
MAX_JPEG_SIDE = 65500  # the format's limit
Colour = tuple[int, ...]
WHITE: Colour = (255, 255, 255)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # matplotlib's DejaVu has accents, Greek and Cyrillic; it is found without importing matplotlib.
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def palette_colour(number: int) -> Colour:
    """Return the palette's colour of that number. After eight, hues come near earlier ones, so they get stronger."""
    saturation = 1.0 if number // 8 % 2 else 0.65
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((number * 0.618 + 0.08) % 1, saturation, 1.0))


class Picture:
    """An image that is being drawn on. It is `scale` times the size that the answers are for."""

    def __init__(self, image: np.ndarray, classes: Sequence[str], scale: float) -> None:
        rgb = Image.fromarray(image.repeat(3 // image.shape[2], 2))
        self.image = rgb.resize([max(round(side * scale), 1) for side in rgb.size])
        self.pen = ImageDraw.Draw(self.image)
        self.classes, self.scale = classes, scale
        self.text_size = max(12, self.image.width // 80)

    def colour(self, label: str) -> Colour:
        return palette_colour(self.classes.index(label) if label in self.classes else len(self.classes))

    def colours(self, answer: Mapping[str, Any]) -> list[Colour]:
        return list(map(self.colour, answer["labels"]))

    def write(self, x: float, y: float, text: str, colour: Colour) -> None:
        """Write one line on a patch of that colour, moved if need be to start inside the picture."""
        font, text = _font(self.text_size), " ".join(text.split())
        origin = max(min(x, self.image.width - self.pen.textlength(text, font)), 0), max(y, 0)
        self.pen.rectangle(self.pen.textbbox(origin, text, font), fill=colour, outline=colour, width=2)
        self.pen.text(origin, text, fill="black" if np.dot(colour, LUMINANCE) > 90 else "white", font=font)


# Draws a task's answer. Each painter declares the fields that it reads, which may go beyond Answer's.
Painter = Callable[[Picture, Any], None]


def format_captions(answer: Mapping[str, Any]) -> list[str]:
    """Return each label, with its score if the answer has scores."""
    if "scores" not in answer:
        return list(answer["labels"])
    return [f"{label} {score:.2f}" for label, score in zip(answer["labels"], answer["scores"], strict=True)]


def readable_scale(size: Sequence[int]) -> float:
    return min(max(MIN_WIDTH / size[1], 1), MAX_SIDE / max(size[:2]))


def annotate(
    paint: Painter,
    image: np.ndarray,
    answer: Mapping[str, Any],
    classes: Sequence[str],
    resize: bool = False,
) -> np.ndarray:
    """Return a copy of the image with the answer on it. With `resize`, it gets a size that reads well."""
    picture = Picture(image, classes, readable_scale(image.shape) if resize else 1)
    paint(picture, answer)
    return np.asarray(picture.image)


def make_grid(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Return the pictures in a grid on white."""
    height, width = (max(picture.shape[axis] for picture in pictures) + 4 for axis in (0, 1))
    columns = min(GRID_COLUMNS, len(pictures))
    grid = np.full((math.ceil(len(pictures) / columns) * height, columns * width, 3), 255, np.uint8)
    for number, picture in enumerate(pictures):
        top, left = number // columns * height + 2, number % columns * width + 2
        grid[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return grid


def encode_png(picture: np.ndarray, texts: Mapping[str, str] | None = None) -> bytes:
    buffer, chunks = io.BytesIO(), PngImagePlugin.PngInfo()
    for name, text in (texts or {}).items():
        chunks.add_text(name, text)
    Image.fromarray(picture).save(buffer, "PNG", compress_level=3, pnginfo=chunks)
    return buffer.getvalue()


def encode_jpeg(picture: np.ndarray, max_side: int = MAX_JPEG_SIDE) -> bytes:
    image, buffer = Image.fromarray(picture), io.BytesIO()
    image.thumbnail((max_side, max_side))
    image.save(buffer, "JPEG", quality=88)
    return buffer.getvalue()
