"""What a production line does to its pictures: parts shift and turn, lamps age, and sensors are noisy."""

from typing import NamedTuple

import cv2
import numpy as np
from easydict import EasyDict

# The AUGMENT keys that the task reads, each with its default here.
TOLERANCE = {
    "SHIFT": 0.03,
    "ROTATE": 5.0,
    "SCALE": 0.0,
    "FLIP": 0.0,
    "FLIP_VERTICAL": 0.0,
    "COLOR": 0.25,
    "BLUR": 0.5,
    "NOISE": 3.0,
    "JPEG": 0.3,
}
MAX_BLUR, MAX_QUALITY_LOSS = 2.0, 70  # at a BLUR or JPEG of 1; as in the other tasks
OVERSHOOT = 1.15  # so that the very end of a range is still familiar
MIN_GAIN, MIN_KEPT_CONTRAST = 0.1, 0.5
# What comes into the frame is unknown. With only one way to make it up, the other would pass for a defect.
BORDERS = (cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT_101)


class Change(NamedTuple):
    """One way in which a picture differs. The default changes nothing."""

    shift: tuple[float, float] = (0.0, 0.0)  # to the right and down, in shares of the sides
    turn: float = 0.0  # degrees
    zoom: float = 1.0
    flipped_axes: tuple[int, ...] = ()
    gain: float = 1.0
    blur: float = 0.0  # a Gaussian's standard deviation, in pixels
    noise: float = 0.0  # likewise, in levels of 255
    quality: int = 100  # JPEG's; 100 is no compression
    border: int = BORDERS[0]

    def apply(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the changed pixels. The steps come in a camera's order: the part, the lens, the sensor, the file."""
        height, width = image.shape[:2]
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), self.turn, self.zoom)
        matrix[:, 2] += round(self.shift[0] * width), round(self.shift[1] * height)  # a part of a pixel would blur, too
        moved = cv2.warpAffine(np.flip(image, self.flipped_axes), matrix, (width, height), borderMode=self.border)
        levels = np.minimum(moved * np.float32(self.gain), 255)
        if self.blur:
            levels = cv2.GaussianBlur(levels, (0, 0), self.blur)
        if self.noise:
            levels += self.noise * rng.standard_normal(levels.shape, np.float32)
        pixels = levels.round().clip(0, 255).astype(np.uint8)
        if self.quality == 100:
            return pixels
        jpeg = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, self.quality])[1]
        return cv2.cvtColor(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)


def random_change(augment: EasyDict, rng: np.random.Generator) -> Change:
    """Draw from the ranges that the AUGMENT keys give, most often near their ends, where a model fails first."""

    def either_way(most: float) -> float:
        return OVERSHOOT * most * float(np.cos(rng.uniform(0, np.pi)))

    def up_to(most: float) -> float:
        return OVERSHOOT * most * float(np.clip(rng.uniform(-0.6, 1.5), 0, 1))

    return Change(
        shift=(either_way(augment.SHIFT), either_way(augment.SHIFT)),
        turn=either_way(augment.ROTATE),
        zoom=max(1 + either_way(augment.SCALE), MIN_GAIN),
        flipped_axes=tuple(np.flatnonzero(rng.random(2) < (augment.FLIP_VERTICAL, augment.FLIP)).tolist()),
        gain=max(1 + either_way(augment.COLOR), MIN_GAIN),
        blur=up_to(augment.BLUR * MAX_BLUR),
        noise=up_to(augment.NOISE),
        quality=100 - round(up_to(augment.JPEG * MAX_QUALITY_LOSS)),
        border=BORDERS[rng.integers(len(BORDERS))],
    )


def without_washout(change: Change, image: np.ndarray) -> Change:
    """Return the change with no more light than the picture can take. A blank view would teach that blank is good."""
    levels = image[::2, ::2].astype(np.float32)
    gain, contrast = change.gain, levels.std()
    while gain > 1 and np.minimum(levels * gain, 255).std() < MIN_KEPT_CONTRAST * contrast:
        gain = max(gain - 0.02, 1)
    return change._replace(gain=gain)


def describe_tolerance(augment: EasyDict) -> str:
    ranges = {
        "SHIFT": f"shifts of {100 * augment.SHIFT:g}%",
        "ROTATE": f"turns of {augment.ROTATE:g} degrees",
        "SCALE": f"zooms of {100 * augment.SCALE:g}%",
        "FLIP": "left-right flips",
        "FLIP_VERTICAL": "upside-down flips",
        "COLOR": f"{100 * augment.COLOR:g}% more or less light",
        "BLUR": f"a blur of {MAX_BLUR * augment.BLUR:g} px",
        "NOISE": f"noise of {augment.NOISE:g} levels",
        "JPEG": f"JPEG at {100 - MAX_QUALITY_LOSS * augment.JPEG:.0f}",
    }
    return ", ".join(words for key, words in ranges.items() if augment[key]) or "no change"
