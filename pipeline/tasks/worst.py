"""What the report shows beyond the metrics, for any task: curves, the confusion matrix and the worst images."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

WORST = 36
GRID = np.linspace(0, 1, 101)
LABEL_FAULT = "likely label fault"


class Mistake(NamedTuple):
    image: int
    kind: str
    label: str  # the class that it concerns
    weight: float


def worst_images(mistakes: Iterable[Mistake], files: Sequence[str], notes: Any) -> list[dict[str, Any]]:
    """The worst for each kind of error and each class in turn, so that a common error doesn't hide the others."""
    totals, groups = np.zeros(len(files)), dict[tuple[str, str], dict[int, float]]()
    for mistake in mistakes:
        totals[mistake.image] += mistake.weight
        for key in (("kinds", mistake.kind), ("classes", mistake.label)):
            group = groups.setdefault(key, {})
            group[mistake.image] = group.get(mistake.image, 0) + mistake.weight
    rankings = [
        sorted(group, key=group.__getitem__, reverse=True)[:WORST] for _, group in sorted(groups.items(), reverse=True)
    ]
    in_turn = (image for images in zip_longest(*rankings) for image in images if image is not None)
    chosen = sorted(list(dict.fromkeys(in_turn))[:WORST], key=lambda image: -totals[image])
    return [
        {"index": image, "file": files[image], "note": notes(image)}
        | {
            field: [name for (key, name), group in groups.items() if key == field and image in group]
            for field in ("kinds", "classes")
        }
        for image in chosen
    ]
