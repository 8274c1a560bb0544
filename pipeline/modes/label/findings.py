"""What a teacher has found, by its own classes: a table, and a sheet with some crops of each."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from pipeline.geometry import crop_around
from pipeline.imaging.drawing import WHITE, Picture, palette_colour
from pipeline.log import log, log_table
from pipeline.modes.label.raw_answers import NewNames
from pipeline.modes.label.teacher import Findings

MAX_CLASSES, CROPS_PER_CLASS = 12, 8
CELL, GAP, HEADING = 150, 4, 28  # pixels


class FindingsSummary:
    def __init__(self, new_names: NewNames) -> None:
        self._new_names = new_names
        self._found, self._with_weaker = Counter[str](), Counter[str]()
        self._crops: dict[str, list[Image.Image]] = defaultdict(list)
        self._random = random.Random(0)

    def add(self, pixels: np.ndarray, findings: Findings) -> None:
        found = findings.found
        self._with_weaker.update(findings.with_weaker["labels"])
        for row, label in enumerate(found["labels"]):
            self._found[label] += 1
            # Reservoir sampling, so that the crops are from all of a video.
            crops, count = self._crops[label], self._found[label]
            place = count - 1 if count <= CROPS_PER_CLASS else self._random.randrange(count)
            if place < CROPS_PER_CLASS:
                crops[place : place + 1] = [_crop(pixels, found["boxes"][row] if "boxes" in found else None)]

    def _fate(self, name: str) -> str:
        return self._new_names.get(name, name) or "left out"

    def log_table(self) -> None:
        names = sorted(self._with_weaker, key=lambda name: (-self._found[name], -self._with_weaker[name]))
        weaker = self._with_weaker - self._found
        rows = [(name, self._found[name], weaker[name], self._fate(name)) for name in names]
        if rows:
            log_table(["the teacher's class", "found", "weaker", "drafted as"], rows[:MAX_CLASSES])
        if len(rows) > MAX_CLASSES:
            log.info(f"and {len(rows) - MAX_CLASSES} rarer classes")

    def draw_sheet(self) -> np.ndarray | None:
        """Return a row of crops for each of the commonest classes, or None if nothing was found."""
        if not (classes := self._found.most_common(MAX_CLASSES)):
            return None
        size = len(classes) * (HEADING + CELL + GAP), CROPS_PER_CLASS * (CELL + GAP) + GAP
        sheet = Picture(np.full((*size, 3), 255, np.uint8), (), 1)
        for row, (name, count) in enumerate(classes):
            top, fate = row * (HEADING + CELL + GAP), self._fate(name)
            note = "" if fate == name else f", drafted as {fate}" if self._new_names[name] else f", {fate}"
            sheet.write(GAP, top + 6, f"{count} {name}{note}", WHITE)
            for column, crop in enumerate(self._crops[name]):
                sheet.image.paste(crop, (GAP + column * (CELL + GAP), top + HEADING))
        return np.asarray(sheet.image)


def _crop(pixels: np.ndarray, box: Sequence[float] | None) -> Image.Image:
    x1, y1, x2, y2 = crop_around(box, pixels.shape[:2])
    crop = Picture(pixels[y1:y2, x1:x2], (), CELL / max(x2 - x1, y2 - y1))
    if box is not None:
        crop.pen.rectangle((np.subtract(box, [x1, y1] * 2) * crop.scale).tolist(), outline=palette_colour(0), width=2)
    return ImageOps.pad(crop.image, (CELL, CELL), color=WHITE)
