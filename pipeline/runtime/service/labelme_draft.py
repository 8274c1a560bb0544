"""An answer as a LabelMe file, which holds every task's labels and one photo's alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..draft_rules import BACKGROUND_CLASS, FLAG_SCORES_KEY, MIN_POINT_SCORE, ROTATED_KEY
from ..rle import decode_rle
from ..tracing import trace_pixels
from .served_model import ServedModel


def labelme_draft(
    answer: Mapping[str, Any], rows: Sequence[int], model: ServedModel, photo: str, size: Sequence[int]
) -> dict[str, Any]:
    """Return the content of the file. `rows` are those of the answer's labels that the draft is to have."""
    is_drawn = "boxes" in answer or "mask" in answer
    tags = {} if is_drawn else {answer["labels"][row]: _score(answer, row) for row in rows}
    return {
        "version": "5.0.1",
        "flags": {} if is_drawn else {label: label in tags for label in (*model.classes, *tags)},
        "shapes": [shape for row in rows for shape in _drawn_shapes(answer, row, model, size)] if is_drawn else [],
        "imagePath": photo,
        "imageData": None,
        "imageHeight": size[0],
        "imageWidth": size[1],
        FLAG_SCORES_KEY: tags,
    }


def _score(answer: Mapping[str, Any], row: int) -> float | None:
    return float(answer["scores"][row]) if "scores" in answer else None


def _drawn_shapes(
    answer: Mapping[str, Any], row: int, model: ServedModel, size: Sequence[int]
) -> Iterator[dict[str, Any]]:
    def drawn(label: str, kind: str, points: Any) -> dict[str, Any]:
        group = row if {"keypoints", "masks"} & answer.keys() else None
        vertices = np.reshape(points, (-1, 2)).round(2).tolist()
        shape = {"label": label, "points": vertices, "shape_type": kind, "group_id": group, "flags": {}}
        return shape | {"score": _score(answer, row)}

    label = answer["labels"][row]
    if "mask" in answer:
        pieces = trace_pixels(answer["mask"] == model.classes.index(label)) if label != BACKGROUND_CLASS else []
        yield from (drawn(label, "polygon", piece) for piece in pieces)
    elif "masks" in answer:
        yield from (drawn(label, "polygon", piece) for piece in trace_pixels(decode_rle(answer["masks"][row])))
    elif "corners" in answer:
        yield drawn(label, "polygon", answer["corners"][row]) | {ROTATED_KEY: True}
    else:
        yield drawn(label, "rectangle", answer["boxes"][row])
    for name, (x, y, score) in zip(model.points, answer["keypoints"][row] if "keypoints" in answer else ()):
        if score >= MIN_POINT_SCORE and 0 <= x <= size[1] and 0 <= y <= size[0]:
            yield drawn(name, "point", [x, y])
