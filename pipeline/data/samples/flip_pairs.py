"""Which names swap when an image is flipped, by the left and right in them."""

import re
from collections.abc import Sequence

SIDES = re.compile(r"(?i)left|right|(?<![a-z])[lr](?![a-z])|(?-i:^[LR](?=[A-Z]))")
SIDE_WORDS = re.compile(r"(?i)(?<![a-z])(left|right)|(?-i:Left|Right)")  # not those of `cleft` and `upright`
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def flip_keypoint_indices(names: Sequence[str]) -> list[int]:
    """Return the index that each keypoint has after a flip, or [] if they name no side, or one that has no other."""
    lowered, flipped = [name.lower() for name in names], list(map(_flip_name, names))
    if flipped == lowered or sorted(flipped) != sorted(lowered):
        return []
    return list(map(lowered.index, flipped))


def flip_class_ids(names: Sequence[str]) -> list[int] | None:
    """Return the id that each class has after a flip, or None if a flip would make a class that isn't there."""
    lowered, class_ids = [name.lower() for name in names], []
    for class_id, name in enumerate(names):
        flipped = _flip_name(name)
        if flipped not in lowered and SIDE_WORDS.search(name):
            return None
        class_ids.append(lowered.index(flipped) if flipped in lowered and flipped != name.lower() else class_id)
    return class_ids


def _flip_name(name: str) -> str:
    return SIDES.sub(lambda side: OTHER_SIDE[side[0].lower()], name).lower()
