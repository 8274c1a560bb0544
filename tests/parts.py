"""Grey parts in MVTec's layout. A defect is a patch of colour, whose name is its kind."""

import cv2
import numpy as np
from helpers import COLOURS, write


def part(seed, defect=""):
    """Its photo and its mask."""
    random = np.random.default_rng(seed)
    image, mask = random.integers(90, 130, (60, 100, 3), np.uint8), np.zeros((60, 100), np.uint8)
    if defect:
        x, y = random.integers(10, [70, 30])
        image[y : y + 18, x : x + 18], mask[y : y + 18, x : x + 18] = COLOURS[defect], 255
    return image, mask


def write_parts(root, good=80):
    for number in range(good):
        write(root / f"train/good/{number:03}.png", part(number)[0])
    for start, kind in enumerate(("good", "red", "blue"), 1):
        for number in range(10 if kind == "good" else 4):
            image, mask = part(1000 * start + number, "" if kind == "good" else kind)
            write(root / f"test/{kind}/{number:03}.png", image)
            if mask.any():
                write(root / f"ground_truth/{kind}/{number:03}_mask.png", mask)
    return root


def washer(seed, dent=False, speck=False):
    """A ring in a jig, shot with no noise at all."""
    random, scale = np.random.default_rng(seed), 4
    image = np.full((64 * scale, 96 * scale, 3), 70, np.uint8)
    colour = (150 + random.integers(-3, 4, 3)).tolist()
    cv2.circle(image, (48 * scale, 32 * scale), 18 * scale + int(random.integers(3)), colour, 14 * scale)
    for is_drawn, colour, radius in ((speck, (250, 240, 60), 5), (dent, (120, 130, 190), 4)):
        turn = random.uniform(0, 2 * np.pi)
        if is_drawn:
            centre = np.array([48 + 18 * np.cos(turn), 32 + 18 * np.sin(turn)]) * scale
            cv2.circle(image, centre.astype(int).tolist(), radius * scale, colour, -1)
    return cv2.resize(image, (96, 64), interpolation=cv2.INTER_AREA)


def stained_washer(seed, rust=False):
    """A good one has a yellow or blue film of oil, which is often more striking than a faulty one's rust."""
    random, patch = np.random.default_rng(seed), np.zeros((64, 96), np.float32)
    cv2.circle(patch, random.integers((30, 22), (66, 42)).tolist(), 14, 1, -1)
    tint = np.array([15, -15, 0]) if rust else np.array([50, 50, -30]) * random.uniform(-1, 1)
    stain = cv2.GaussianBlur(patch, (0, 0), 2)[..., None] * tint * random.uniform(0.6, 1)
    return (washer(seed) + stain + random.normal(0, 1, stain.shape)).round().astype(np.uint8)
