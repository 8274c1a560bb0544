"""MODEL.REGION: the part of the picture that is inspected."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess, read_image

KEY = "MODEL.REGION"
FORMS = "a mask's file, a polygon such as [[10, 20], [200, 20], [100, 150]], or a box as [x1, y1, x2, y2]"
NUMBERS = re.compile(r"[-+\d.,;\s()\[\]]+")
MAX_ASPECT_ERROR = 0.02
MIN_CLEAR_SHARE = 0.01
MAX_MIDTONE_SHARE = 0.2  # of a mask's pixels; a soft brush leaves some


def region_in_input(region: object, photo_size: Sequence[int], preprocess: Preprocess) -> np.ndarray:
    """Return whether each pixel of the input lies wholly in the region, which is given for photos of that size."""
    if not region:
        return np.ones(preprocess.size, bool)
    is_file = isinstance(region, str) and not NUMBERS.fullmatch(region)
    mask = _read_mask(Path(str(region)).expanduser(), photo_size) if is_file else _draw_polygon(region, photo_size)
    if not mask.any():
        raise UsageError(f"{KEY} covers nothing of the photos, which are {photo_size[1]}x{photo_size[0]}")
    scaled = cv2.resize(mask.astype(np.float32), preprocess.scaled_size(photo_size)[::-1], interpolation=cv2.INTER_AREA)
    return preprocess.place(np.where(scaled > 0.999, np.uint8(255), np.uint8(0))) == 255


def _read_mask(path: Path, photo_size: Sequence[int]) -> np.ndarray:
    """Return what is painted: the opaque pixels of a picture that has clear ones, and else the bright ones."""
    if not path.is_file():
        raise UsageError(f"{KEY}: there is no file {path.absolute()}. It takes {FORMS}")
    levels = read_image(path).max(2)
    with Image.open(path) as picture:
        opacity = np.asarray(picture.convert("RGBA").getchannel("A"))
    if np.mean(opacity < 128) > MIN_CLEAR_SHARE:
        levels = opacity
    if abs(math.log(levels.shape[1] / levels.shape[0] * photo_size[0] / photo_size[1])) > MAX_ASPECT_ERROR:
        sizes = f"{levels.shape[1]}x{levels.shape[0]}, but the photos are {photo_size[1]}x{photo_size[0]}"
        raise UsageError(f"{KEY}: {path} must have the photos' shape. It is {sizes}")
    top = int(levels.max())
    if np.mean((levels > 0.2 * top) & (levels < 0.8 * top)) > MAX_MIDTONE_SHARE:
        raise UsageError(f"{KEY}: {path} is no mask. Paint what is to be inspected white, and all else black")
    return levels > top / 2


def _draw_polygon(region: object, photo_size: Sequence[int]) -> np.ndarray:
    """Fill a polygon or a box, whose corners are in pixels or, if none is above 1, in shares of the sides."""
    try:
        values = re.findall(r"[-+\d.]+", region) if isinstance(region, str) else region
        corners = np.array(values, float)
    except (ValueError, TypeError):
        corners = np.zeros(0)
    is_pairs = corners.size % 2 == 0 if corners.ndim == 1 else corners.shape[1:] == (2,)
    if not (is_pairs and corners.size >= 4 and np.isfinite(corners).all()):
        raise UsageError(f"{KEY} must be {FORMS}, not {region}. Several areas need a mask")
    corners = corners.reshape(-1, 2)
    if len(corners) == 2:
        (x1, y1), (x2, y2) = corners
        if x2 <= x1 or y2 <= y1:
            raise UsageError(f"{KEY}: a box is [x1, y1, x2, y2], its top left and bottom right corners, not {region}")
        corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
    sides = np.array(photo_size[::-1])
    corners = corners * sides if corners.max() <= 1 else corners
    if (np.abs(corners - sides / 2) > 0.6 * sides).any():
        raise UsageError(
            f"{KEY} has a corner far outside the photos, which are {sides[0]}x{sides[1]}. A corner is x, y"
        )
    mask = np.zeros(photo_size[:2], np.uint8)
    return cv2.fillPoly(mask, [corners.round().astype(np.int32)], (1,)) > 0
