"""A mask on a picture, and as the shapes of a labelling tool."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from pipeline.data.drafts import BACKGROUND_CLASS
from pipeline.data.formats import rle
from pipeline.data.formats.shapes import Shape
from pipeline.imaging.drawing import Picture, palette_colour
from pipeline.types import Answer, Truth


def paint_mask(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Tint each pixel by its class, darken the ignored ones, and list the classes that are present."""
    class_ids = Image.fromarray(answer["mask"].astype(np.uint8, copy=False))
    colours = class_ids.resize(picture.image.size, Image.Resampling.NEAREST)
    palette = [palette_colour(index) if index < len(picture.classes) else (0, 0, 0) for index in range(256)]
    colours.putpalette([channel for colour in palette for channel in colour])
    picture.image.paste(Image.blend(picture.image, colours.convert("RGB"), 0.5))
    size = picture.text_size
    for line, label in enumerate(answer["labels"][: picture.image.height // (2 * size)]):
        picture.write(2, 2 + line * (size + 3), label, picture.colour(label))


def mask_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    labels = [label for label in answer["labels"] if label != BACKGROUND_CLASS]
    return [rle.mask_to_shape(label, answer["mask"] == classes.index(label)) for label in labels]
