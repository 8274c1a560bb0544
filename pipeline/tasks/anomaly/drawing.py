"""A heat map, its regions and the true defects on a picture."""

import numpy as np
from PIL import Image

from pipeline.imaging.drawing import Picture
from pipeline.types import Answer, Truth

# One scale for every picture: at each level of heat, its red, green, blue and opacity. The threshold is at 128.
HEAT_LEVELS = (96, 127, 128, 160)
HEAT_COLOURS = np.array([(40, 90, 255, 0), (255, 220, 0, 110), (255, 90, 0, 140), (220, 0, 30, 170)])
PALETTE = np.stack([np.interp(range(256), HEAT_LEVELS, channel) for channel in HEAT_COLOURS.T], 1).astype(np.uint8)
LABEL_COLOURS = {"good": (90, 210, 120), "defect": (220, 0, 30)}


def paint_heat(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Draw the heat map, a box around each anomalous region, and the label with the anomaly score."""
    heat = Image.fromarray(answer["heat"]).resize(picture.image.size, Image.Resampling.BILINEAR)
    colours = Image.fromarray(PALETTE[np.asarray(heat)])
    picture.image.paste(colours, mask=colours)
    (label,) = answer["labels"]
    for box in np.reshape(answer["regions"], (-1, 4)) * picture.scale:
        picture.pen.rectangle(box.tolist(), outline=LABEL_COLOURS[label], width=2)
    picture.write(2, 2, f"{label} {answer['anomaly']:.2f}", LABEL_COLOURS[label])


def paint_gt_defects(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    if truth and truth.mask is not None:
        tint = Image.fromarray((truth.mask > 0) * np.uint8(70)).resize(picture.image.size)
        picture.image.paste("cyan", mask=tint)
