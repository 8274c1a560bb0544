"""Digests of a test set's labels, wherever it lies, so that two runs can be seen to be comparable."""

import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.protocol import offers, survey_of
from pipeline.run.run import Run
from pipeline.tasks.decoder import answer_rows
from pipeline.types import Truth


def digests(run: Run) -> dict[str, str]:
    """`data` is of the names, classes and boxes. `shapes`, which older runs lack, is of the masks and points."""
    truths = [row["truth"] for row in answer_rows(run.logger.table)]
    data = _digest((Path(t.file).name, t.size, t.labels, np.round(t.boxes, 1).tolist()) for t in truths)
    dataset = run.test_set
    whole = map(dataset.truth, range(len(dataset))) if truths and offers(dataset, "truth") else truths  # with masks
    classes, points = run.pipe.DATA.CLASSES, survey_of(dataset).points
    shapes = _digest((Path(t.file).name, _mask(t, classes), _points(t, points)) for t in whole)
    return {"data": data, "shapes": shapes}


def _digest(images: Iterable[Any]) -> str:
    text = "".join(sorted(map(repr, images)))
    return hashlib.sha256(text.encode()).hexdigest()[:16] if text else ""


def _mask(truth: Truth, classes: list[str]) -> int:
    """The same for any order of the classes."""
    if truth.mask is None:
        return 0
    ranks = np.full(256, 255, np.uint8)
    ranks[: len(classes)] = np.argsort(np.argsort(classes))
    return zlib.crc32(ranks[truth.mask].tobytes())


def _points(truth: Truth, names: list[str]) -> list[Any]:
    """The same for any order of the points."""
    points = truth.details.get("keypoints")
    if points is None:
        return []
    return np.round(points[:, np.argsort(names)] if names else points, 1).tolist()
