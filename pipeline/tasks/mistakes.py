"""Choosing the worst images of a test, which the report shows, from any task's mistakes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from pipeline.types import WorstImage

MAX_WORST_IMAGES = 36
LABEL_FAULT = "likely label fault"  # a kind of mistake


class Mistake(NamedTuple):
    image: int  # the index of its row
    kind: str
    label: str  # the class that it concerns
    weight: float


def select_worst_images(
    mistakes: Iterable[Mistake], files: Sequence[str], describe: Callable[[int], str]
) -> list[WorstImage]:
    """Take the worst of each kind of mistake and of each class in turn, so that a common one hides no other."""
    totals = [0.0] * len(files)
    by_kind: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    by_class: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for image, kind, label, weight in mistakes:
        totals[image] += weight
        by_kind[kind][image] += weight
        by_class[label][image] += weight
    groups = [table[name] for table in (by_kind, by_class) for name in sorted(table, reverse=True)]
    rankings = [sorted(group, key=group.__getitem__, reverse=True)[:MAX_WORST_IMAGES] for group in groups]
    in_turn = dict.fromkeys(image for images in zip_longest(*rankings) for image in images if image is not None)
    return [
        {
            "index": image,
            "file": files[image],
            "note": describe(image),
            "kinds": [kind for kind, group in by_kind.items() if image in group],
            "classes": [label for label, group in by_class.items() if image in group],
        }
        for image in sorted(list(in_turn)[:MAX_WORST_IMAGES], key=lambda image: -totals[image])
    ]
