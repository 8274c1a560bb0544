"""Truth and answers drawn on images. Text goes through Pillow, since OpenCV can't write all class names."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .._files import replacing
from .._records import Prediction, Truth

LEAST_WIDTH, MOST_WIDTH = 480, 1280


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # matplotlib's DejaVu has accents, Greek and Cyrillic; it is found without importing matplotlib.
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _colour(label: str, classes: Sequence[str]) -> tuple[int, ...]:
    hue = (classes.index(label) if label in classes else len(classes)) * 0.618 + 0.08
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, 0.65, 1.0))


def annotate(
    image: np.ndarray, prediction: Prediction, truth: Truth | None, classes: Sequence[str], resize: bool = True
) -> np.ndarray:
    """Answers are in colour; true boxes are thin and white. With `resize`, the picture gets a size that reads well."""
    picture = Image.fromarray(image)
    scale = min(max(picture.width, LEAST_WIDTH), MOST_WIDTH) / picture.width if resize else 1
    picture = picture.resize((round(picture.width * scale), max(round(picture.height * scale), 1)))
    draw, size = ImageDraw.Draw(picture), max(12, picture.width // 80)

    def write(x: float, y: float, text: str, colour: tuple[int, ...]) -> None:
        place = max(min(x, picture.width - draw.textlength(text, _font(size))), 0), max(y, 0)
        draw.rectangle(draw.textbbox(place, text, _font(size)), fill=colour, outline=colour, width=2)
        draw.text(place, text, fill="black", font=_font(size))

    for label, box in zip(truth.labels, truth.boxes * scale, strict=False) if truth else ():
        draw.rectangle(box.tolist(), outline="white" if label in classes else "grey")
    texts = [
        " ".join(label.split()) + ("" if math.isnan(score) else f" {score:.2f}")
        for label, score in zip(prediction.labels, prediction.scores, strict=True)
    ]
    if prediction.boxes is None and texts:
        write(2, 2, texts[0], (255, 255, 255))
    for number in reversed(range(0 if prediction.boxes is None else len(texts))):
        assert prediction.boxes is not None
        box, colour = (prediction.boxes[number] * scale).tolist(), _colour(prediction.labels[number], classes)
        draw.rectangle(box, outline=colour, width=max(2, size // 7))
        write(box[0], box[1] - size - 1, texts[number], colour)
    return np.asarray(picture)


def sheet(pictures: Sequence[np.ndarray], columns: int = 4) -> np.ndarray:
    """Pictures in a grid."""
    height, width = (max(picture.shape[axis] for picture in pictures) + 4 for axis in (0, 1))
    columns = min(columns, len(pictures))
    page = np.full((math.ceil(len(pictures) / columns) * height, columns * width, 3), 255, np.uint8)
    for number, picture in enumerate(pictures):
        top, left = number // columns * height + 2, number % columns * width + 2
        page[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return page


def save_picture(path: Path, picture: np.ndarray) -> None:
    with replacing(path, "wb") as file:
        Image.fromarray(picture).save(file, "JPEG", quality=88)
