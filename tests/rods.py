"""Scenes of slanted rods, whose corners, masks and tags are known. A class is a colour."""

import cv2
import numpy as np
from helpers import COLOURS, write

NAMES = list(COLOURS)


def rod(centre, sides, degrees):
    return cv2.boxPoints((tuple(map(float, centre)), tuple(map(float, sides)), float(degrees))).astype(float)


def rods(count, seed=0, size=(60, 100)):
    """Each image, with [(name, corners)]."""
    random = np.random.default_rng(seed)
    for number in range(count):
        image, objects = random.integers(90, 130, (*size, 3), np.uint8), []
        for half in range(2):
            centre = [size[1] * (0.25 + half / 2), size[0] / 2] + random.uniform(-3, 3, 2)
            corners = rod(centre, random.uniform([30, 13], [38, 22]), random.uniform(0, 180))
            name = NAMES[(number + half * (1 + number // 3)) % 3]
            cv2.fillPoly(image, [((corners - 0.5) * 16).round().astype(int)], COLOURS[name], shift=4)
            objects.append((name, corners))
        yield image, objects


def write_rods(root, counts):
    """As YOLO's OBB rows."""
    for split, count in counts.items():
        for number, (image, objects) in enumerate(rods(count, seed=len(split))):
            rows = [[NAMES.index(name), *(corners / [100, 60]).ravel().round(7)] for name, corners in objects]
            write(root / f"images/{split}/{split}{number}.png", image)
            write(root / f"labels/{split}/{split}{number}.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows))
    write(root / "data.yaml", f"names: {NAMES}\n")
    return root
