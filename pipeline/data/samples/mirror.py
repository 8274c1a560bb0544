"""What names with left and right in them become in a mirror."""

import re
from collections.abc import Sequence

SIDES = re.compile(r"(?i)left|right|(?<![a-z])[lr](?![a-z])|(?-i:^[LR](?=[A-Z]))")
SIDE_WORDS = re.compile(r"(?i)(?<![a-z])(left|right)|(?-i:Left|Right)")  # not those of `cleft` and `upright`
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def _both_sides(names: Sequence[str]) -> tuple[list[str], list[str]]:
    others = [SIDES.sub(lambda side: OTHER_SIDE[side[0].lower()], name) for name in names]
    return [name.lower() for name in names], [name.lower() for name in others]


def mirrored(names: Sequence[str]) -> list[int]:
    """The place of the name that each becomes; empty if they name no side, or one that has no other."""
    plain, others = _both_sides(names)
    return [plain.index(other) for other in others] if others != plain and sorted(others) == sorted(plain) else []


def mirrored_classes(names: Sequence[str]) -> list[int] | None:
    """The same for classes, of which most have no side. None if a flip would make one that isn't there."""
    plain, others = _both_sides(names)
    if any(SIDE_WORDS.search(name) and other not in plain for name, other in zip(names, others, strict=True)):
        return None
    return [plain.index(other) if other in plain and other != plain[n] else n for n, other in enumerate(others)]
