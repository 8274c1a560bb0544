"""Truth and answers drawn on images. Text goes through Pillow, since OpenCV can't write all class names."""

import colorsys
import io
import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .._contracts.records import Truth

LEAST_WIDTH, MOST_SIDE = 480, 1280
SHOWN_POINT = 0.1  # the least score of a point that is drawn
LUMINANCE = (0.299, 0.587, 0.114)
JPEG_SIDE = 65500  # the format's limit


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # matplotlib's DejaVu has accents, Greek and Cyrillic; it is found without importing matplotlib.
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _colour(label: str, classes: Sequence[str]) -> tuple[int, ...]:
    return _hue(classes.index(label) if label in classes else len(classes))


def _hue(number: int) -> tuple[int, ...]:
    """After eight, the hues come near to earlier ones, so they are made stronger."""
    saturation = 1.0 if number // 8 % 2 else 0.65
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((number * 0.618 + 0.08) % 1, saturation, 1.0))


def _tinted(picture: Image.Image, mask: np.ndarray, classes: Sequence[str]) -> Image.Image:
    """Ignored pixels are darkened."""
    colours = Image.fromarray(mask.astype(np.uint8, copy=False)).resize(picture.size, Image.Resampling.NEAREST)
    colours.putpalette([part * (number < len(classes)) for number in range(256) for part in _hue(number)])
    return Image.blend(picture, colours.convert("RGB"), 0.5)


def annotate(
    image: np.ndarray,
    answer: Mapping[str, Any],
    classes: Sequence[str],
    truth: Truth | None = None,
    resize: bool = False,
) -> np.ndarray:
    """Answers are in colour; true boxes are thin and white. With `resize`, the picture gets a size that reads well."""
    scale = readable_scale(image) if resize else 1
    picture = Image.fromarray(image.repeat(3 // image.shape[2], 2)).resize(
        [max(round(side * scale), 1) for side in image.shape[1::-1]]
    )
    if "mask" in answer:
        picture = _tinted(picture, answer["mask"], classes)
    draw, size = ImageDraw.Draw(picture), max(12, picture.width // 80)

    def write(x: float, y: float, text: str, colour: tuple[int, ...]) -> None:
        place = max(min(x, picture.width - draw.textlength(text, _font(size))), 0), max(y, 0)
        draw.rectangle(draw.textbbox(place, text, _font(size)), fill=colour, outline=colour, width=2)
        draw.text(place, text, fill="black" if np.dot(colour, LUMINANCE) > 90 else "white", font=_font(size))

    for label, box in zip(truth.labels, truth.boxes * scale, strict=False) if truth else ():
        draw.rectangle(box.tolist(), outline="white" if label in classes else "grey")
    labels = answer["labels"]
    scores = [f" {score:.2f}" for score in answer["scores"]] if "scores" in answer else [""] * len(labels)
    texts = [" ".join(label.split()) + score for label, score in zip(labels, scores, strict=True)]
    if "mask" in answer:
        for line, label in enumerate(labels[: picture.height // (2 * size)]):
            write(2, 2 + line * (size + 3), " ".join(label.split()), _colour(label, classes))
    elif "boxes" not in answer and texts:
        write(2, 2, texts[0], (255, 255, 255))
    for number, box in reversed(list(enumerate(np.reshape(answer.get("boxes", ()), (-1, 4)) * scale))):
        colour = _colour(labels[number], classes)
        draw.rectangle(box.tolist(), outline=colour, width=max(2, size // 7))
        write(box[0], box[1] - size - 1, texts[number], colour)
    for x, y, visible in truth.details.get("keypoints", np.zeros((0, 3))).reshape(-1, 3) * scale if truth else ():
        if visible > 0:
            draw.circle((x, y), size / 5, outline="white")
    for points in answer.get("keypoints", ()):
        for number, (x, y, score) in enumerate(points):
            if score >= SHOWN_POINT:
                draw.circle((x * scale, y * scale), size / 4, fill=_hue(number), outline="black")
    return np.asarray(picture)


def readable_scale(image: np.ndarray) -> float:
    height, width = image.shape[:2]
    return min(max(LEAST_WIDTH / width, 1), MOST_SIDE / max(height, width))


def sheet(pictures: Sequence[np.ndarray], columns: int = 4) -> np.ndarray:
    """Pictures in a grid."""
    height, width = (max(picture.shape[axis] for picture in pictures) + 4 for axis in (0, 1))
    columns = min(columns, len(pictures))
    page = np.full((math.ceil(len(pictures) / columns) * height, columns * width, 3), 255, np.uint8)
    for number, picture in enumerate(pictures):
        top, left = number // columns * height + 2, number % columns * width + 2
        page[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return page


def as_png(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def as_jpeg(picture: np.ndarray, side: int = JPEG_SIDE) -> bytes:
    image, buffer = Image.fromarray(picture), io.BytesIO()
    image.thumbnail((side, side))
    image.save(buffer, "JPEG", quality=88)
    return buffer.getvalue()
