"""The declaration of one setting."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Key:
    """A setting's default, which also gives its type, with its range and a line of help.

    `item` declares the items of a list (a Key, or a dict of Keys for a list of sections); `low`, `high` and
    `choices` bound a single value. With `off`, -1 is allowed beside the range. Fine-tuning takes a MODEL key from the
    old checkpoint unless `inherit` is false, which suits one that belongs to the new data or to the training.
    """

    default: Any
    help: str = ""
    _: KW_ONLY
    low: float | None = None
    high: float | None = None
    off: bool = False
    choices: Sequence[str] = ()
    item: "Key | Mapping[str, Any] | None" = None
    lengths: Sequence[int] = ()
    inherit: bool = True

    def describe(self) -> str:
        """What the key accepts, in words."""
        if self.choices:
            return "one of " + ", ".join(choice or "''" for choice in self.choices)
        if isinstance(self.default, bool):
            return "true or false"
        if isinstance(self.default, int | float):
            words = "a whole number" if isinstance(self.default, int) else "a number"
            if self.low is not None and self.high is not None:
                words += f" from {self.low} to {self.high}"
            elif self.low is not None or self.high is not None:
                words += f" of at least {self.low}" if self.high is None else f" of at most {self.high}"
            return words + (", or -1 for off" if self.off else "")
        if isinstance(self.default, str):
            return "text"
        if isinstance(self.default, Mapping):
            return "a section of keys"
        count = " of " + " or ".join(str(n) for n in self.lengths if n) if self.lengths else ""
        return f"a list{count}" + (f", each {self.item.describe()}" if isinstance(self.item, Key) else "")

    def allows(self, number: float) -> bool:
        in_range = (self.low is None or number >= self.low) and (self.high is None or number <= self.high)
        return in_range or (self.off and number == -1)
