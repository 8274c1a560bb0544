"""Pixel buffers as cameras give them, for the tests of the C++ header."""

import subprocess

import cv2
import numpy as np
from helpers import REPOSITORY, scenes

DRIVER = REPOSITORY / "tests/device/driver.cpp"
STRICT = ["-std=c++11", "-Wall", "-Wextra", "-Werror", "-fno-exceptions", "-fno-rtti"]
SANITISERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-sanitize=vptr"]
CHANNELS = [[0, 1, 2], [2, 1, 0], [0, 1, 2, 1], [2, 1, 0, 1]]  # RGB, BGR, RGBA, BGRA
# The upright width and height, the format, bytes of padding after each row, and quarter turns.
CASES = [(100, 60, 0, 0, 0), (192, 128, 1, 5, 1), (75, 131, 2, 16, 2), (41, 23, 3, 0, 3), (1300, 900, 2, 64, 1)]


def run(*command, text=None, status=0):
    done = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True, timeout=1800)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def write_buffer(path, upright, form=0, padding=0, turns=0):
    """Returns the driver's line for it."""
    pixels = np.rot90(upright, turns)[..., CHANNELS[form]]
    rows = np.pad(pixels.reshape(len(pixels), -1), [(0, 0), (0, padding)], constant_values=255)
    path.write_bytes(rows.tobytes()[: rows.size - padding])
    return f"{path} {pixels.shape[1]} {pixels.shape[0]} {form} {rows.shape[1]} {turns}\n"


def write_cases(folder, most=9):
    """For each case: the upright image, its turns, its file and the driver's line."""
    for number, ((image, _), (width, height, *layout)) in enumerate(zip(scenes(most, seed=3), CASES, strict=False)):
        shown = image if width > height else image[:, : image.shape[1] // 2]  # objects keep a size that was learnt
        upright, path = cv2.resize(shown, (width, height)), folder / f"{number}.raw"
        yield upright, layout[2], path, write_buffer(path, upright, *layout)


def parse(line, upright, turns=0):
    """The driver's answers, with their boxes and points turned from the buffer's pixels to the upright image's."""
    parts = [answer.partition("|") for answer in line.split(";")[:-1]]
    rows, runs = [part[0].split() for part in parts], [np.array(part[2].split(), int) for part in parts]
    columns = upright.shape[:2] if turns % 2 else upright.shape[1::-1]
    masks = [np.repeat(np.arange(len(own)) % 2, own).reshape(columns).T for own in runs if own.size]
    corners = np.array([row[2:6] for row in rows], float).reshape(-1, 2, 2)
    points = np.array([row[6:] for row in rows], float).reshape(len(rows), len(rows and rows[0][6:]) // 3, 3)
    for turn in range(turns):
        for places in (corners, points):
            places[..., :2] = np.dstack([upright.shape[(turns - turn) % 2] - places[..., 1], places[..., 0]])
    answer = {"labels": [bytes.fromhex(row[0]).decode() for row in rows], "scores": [float(row[1]) for row in rows]}
    answer |= {"boxes": np.sort(corners, 1).reshape(-1, 4).tolist(), "masks": [np.rot90(m, -turns) for m in masks]}
    return answer | {"keypoints": points, "corners": points[..., :2]}


def same_pixels(path, mask, turns=0):
    """The share of the driver's mask that is as in Python's."""
    return np.mean(np.fromfile(f"{path}.mask", np.uint8) == np.rot90(mask, turns).ravel())
