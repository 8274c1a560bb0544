"""Grey parts in MVTec's layout. A defect is a patch of colour, whose name is its kind."""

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
