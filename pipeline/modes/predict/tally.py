"""How often each class was found, for the last lines of `predict` and `label`."""

from collections import Counter

from pipeline.types import Answer

MAX_LISTED = 8


class Tally:
    """Counts the labels of answers. With `best_only`, as for a classifier, only the first of each counts."""

    def __init__(self, best_only: bool) -> None:
        self.best_only = best_only
        self.counts: Counter[str] = Counter()
        self.has_labels = False  # a user's decoder need give none

    def add(self, answer: Answer | None) -> None:
        if answer and isinstance(labels := answer.get("labels"), list):
            self.has_labels = True
            if answer.get("unusable"):
                labels = [f"unusable ({answer['unusable']})"]
            self.counts.update(map(str, labels[:1] if self.best_only else labels))

    def describe(self, count: int, noun: str) -> str:
        """Return a line on what was found in so many pictures, each a photo or a frame as `noun` says."""
        pictures = f"{count} {noun}{'' if count == 1 else 's'}"
        if not self.has_labels:
            return f"Answered for {pictures}"
        listed = ", ".join(f"{number} {name}" for name, number in self.counts.most_common(MAX_LISTED))
        others = f", and {len(self.counts) - MAX_LISTED} more classes" if len(self.counts) > MAX_LISTED else ""
        return f"In {pictures}: {listed or 'nothing was found'}{others}"
