"""Choosing the test images that the report shows: the worst of all, of each kind of mistake, and of each class."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.types import Details, WorstImage, WorstView

LABEL_FAULT = "likely label fault"
PER_VIEW, MIN_PER_CLASS = 12, 2
CLASS_BUDGET = 100  # images for all the classes together, which bounds the report's size
MAX_NOTES = 4  # in a caption


class Mistake(NamedTuple):
    image: int  # the index of its row
    kind: str
    labels: tuple[str, ...]  # the classes that it concerns
    weight: float
    note: str
    is_aside: bool = False  # such as a close call: it is listed under its own kind, and is no mistake elsewhere


def select_worst_images(mistakes: Iterable[Mistake], files: Sequence[str]) -> Details:
    """Return `worst` and `views`. Each view ranks and captions the images by its own mistakes alone."""
    overall, by_kind, by_class = [], defaultdict(list), defaultdict(list)
    for mistake in mistakes:
        by_kind[mistake.is_aside, mistake.kind].append(mistake)
        if not mistake.is_aside:
            overall.append(mistake)
            for label in mistake.labels:
                by_class[label].append(mistake)
    per_class = min(max(CLASS_BUDGET // max(len(by_class), 1), MIN_PER_CLASS), PER_VIEW)
    worst_classes = sorted(by_class, key=lambda name: -len(by_class[name]))[: CLASS_BUDGET // per_class]
    lists = [("", "all mistakes", overall, PER_VIEW)] if overall else []
    lists += [("kind", kind, members, PER_VIEW) for (_, kind), members in sorted(by_kind.items())]
    lists += [("class", name, by_class[name], per_class) for name in sorted(worst_classes)]

    positions: dict[int, int] = {}
    views = []
    for by, name, members, limit in lists:
        by_image = _by_image(members)
        ranked = sorted(by_image, key=lambda image: -sum(mistake.weight for mistake in by_image[image]))[:limit]
        shown = [(positions.setdefault(image, len(positions)), _describe(by_image[image])) for image in ranked]
        views.append(WorstView(by=by, name=name, count=len(by_image), shown=shown))
    of_image = _by_image(mistake for members in by_kind.values() for mistake in members)
    return {"worst": [_entry(files[image], of_image[image]) for image in positions], "views": views}


def _by_image(mistakes: Iterable[Mistake]) -> dict[int, list[Mistake]]:
    by_image = defaultdict(list)
    for mistake in mistakes:
        by_image[mistake.image].append(mistake)
    return by_image


def _entry(file: str, mistakes: Sequence[Mistake]) -> WorstImage:
    note = _describe([mistake for mistake in mistakes if not mistake.is_aside] or mistakes)
    kinds = list(dict.fromkeys(mistake.kind for mistake in mistakes))
    classes = list(dict.fromkeys(label for mistake in mistakes for label in mistake.labels))
    return WorstImage(index=mistakes[0].image, file=file, note=note, kinds=kinds, classes=classes)


def _describe(mistakes: Sequence[Mistake]) -> str:
    counts = Counter(mistake.note for mistake in sorted(mistakes, key=lambda mistake: -mistake.weight)).most_common()
    notes = [note if count == 1 else f"{note} ({count} times)" for note, count in counts[:MAX_NOTES]]
    rest = sum(count for _, count in counts[MAX_NOTES:])
    return "; ".join(notes) + (f"; and {rest} more" if rest else "")
