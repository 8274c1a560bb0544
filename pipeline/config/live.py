"""The config that a task and its datasets hold, which is changed in place, and which a user's script may edit."""

import copy
from collections.abc import Mapping

from easydict import EasyDict

from pipeline.config.check import flatten_keys
from pipeline.config.load import WrittenConfig, to_plain
from pipeline.config.resolve import set_key


class LiveConfig:
    def __init__(self, written: WrittenConfig) -> None:
        self.written, self.cfg = written, copy.deepcopy(written.cfg)
        self.last_resolved = self.snapshot()

    def snapshot(self) -> dict[str, object]:
        """Return each key's present value, under its dotted name."""
        return dict(flatten_keys(to_plain(self.cfg)))

    def update(self, resolved: EasyDict) -> None:
        """Take the values of a config that was resolved anew."""
        present, self.last_resolved = self.snapshot(), dict(flatten_keys(to_plain(resolved)))
        for key, value in flatten_keys(resolved):
            if self.last_resolved[key] != present.get(key):
                set_key(self.cfg, key, value)

    def differs(self, earlier: Mapping[str, object], prefixes: tuple[str, ...]) -> bool:
        """Return whether a key with one of those prefixes was last resolved otherwise than in that snapshot."""
        return any(earlier.get(key) != value for key, value in self.last_resolved.items() if key.startswith(prefixes))

    def keep_edits(self) -> None:
        """Count what a script or a notebook has assigned since the last resolving as set by a flag."""
        present = self.snapshot()
        for key, value in flatten_keys(self.cfg):
            if key not in self.last_resolved or present[key] != self.last_resolved[key]:
                set_key(self.written.cfg, key, value)
                self.written.given.add(key)
                self.written.flagged.add(key)
