"""The declaration of one setting."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Key:
    """A setting, as `load_default_model_cfg` may declare one.

    Args:
        default: Its default, which also gives its type.
        help: A line for the config reference.
        low: The least value of a number.
        high: The greatest.
        off: Whether -1 is allowed beside that range.
        choices: The values that text may have.
        item: For a list, the declaration of its items: a Key, or a dict of Keys for a list of sections.
        lengths: The lengths that a list may have.
        inherit: Whether fine-tuning takes it from the old checkpoint. False suits a key that belongs to the new data
            or to the training.
        retired: Former choices, each with what to do instead. A file may still have one, but a flag may not.

    Example:
        >>> {"WIDTH": Key(16, "Channels in the first layer.", low=1)}
    """

    default: Any
    help: str = ""
    _: KW_ONLY
    low: float | None = None
    high: float | None = None
    off: bool = False
    choices: Sequence[str] = ()
    item: "Key | Mapping[str, Key] | None" = None
    lengths: Sequence[int] = ()
    inherit: bool = True
    retired: Mapping[str, str] = field(default_factory=dict)

    def describe(self) -> str:
        """Return what the key accepts, in words."""
        if self.choices and isinstance(self.default, Mapping):
            return "a map to " + ", ".join(self.choices) + " or null"
        if self.choices:
            return "one of " + ", ".join(choice or "''" for choice in self.choices)
        if self.default is None:
            return "any value"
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
