"""A review in progress: what is left to check, and the decisions, which any number of tabs may send."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.data.folder.part_names import DEFECT, GOOD
from pipeline.data.formats.review_file import ReviewedPhoto, Status, Verdict
from pipeline.data.formats.shapes import BOX, TAG, Shape
from pipeline.errors import UsageError
from pipeline.review import decisions
from pipeline.review.doubts import Doubt
from pipeline.review.folder import ReviewedFolder
from pipeline.review.labels import Labels
from pipeline.review.objects import LabelledObject, find_objects

ACCEPT, KEEP, DELETE, RENAME, MOVE, ADD = "accept", "keep", "delete", "rename", "move", "add"
ONE_LABEL_TASKS = ("classes", "anomaly")  # whose one label is all that there is to check in a photo
BOX_TASKS = ("boxes", "rotated", "keypoints", "instances")  # to which a box can be added
MAX_NAME_LENGTH = 200
NUMBERED_CLASSES = 9  # that have a key


class Card(NamedTuple):
    """What a person selects: a whole photo, one of its objects, or a doubt."""

    photo: int
    row: int | None = None  # of the object
    doubt: int | None = None


class Decision(NamedTuple):
    action: str
    cards: Sequence[Card]
    label: str = ""
    box: Sequence[float] = ()


class _Step(NamedTuple):
    tab: str
    cards: Sequence[Card]
    before: dict[int, ReviewedPhoto]
    after: dict[int, ReviewedPhoto]


class Review:
    """Only one thread at a time may use it."""

    def __init__(
        self, folder: ReviewedFolder, labels: Labels, doubts: Sequence[Doubt], confirmed: float | None
    ) -> None:
        """An audit has doubts, and a share of `confirmed` labels."""
        self.folder, self.task, self.doubts, self.confirmed = folder, labels.task, doubts, confirmed
        self.opening = secrets.token_hex(8)  # cards' numbers hold only until the command is run again
        self.revision = 0
        self.objects = list(map(find_objects, folder.photos))
        self._steps: list[_Step] = []
        self._decided_at: dict[Card, int] = {}
        self._counts = Counter[tuple[str, Verdict]]()
        for number in range(len(self.objects)):
            self._counts.update(self._count(number))
        # A class's place is its key on the page, so it goes by what no decision changes, and new ones come last.
        original = Counter(annotation.shape.label for photo in labels.photos for annotation in photo.annotations)
        used = sorted({labelled.label for objects in self.objects for labelled in objects.values()})
        self.listed = labels.tree.metadata.classes
        few_listed = self.listed if len(self.listed) <= NUMBERED_CLASSES else ()
        self.classes = list(dict.fromkeys([*(name for name, _ in original.most_common()), *few_listed, *used]))

    @property
    def photos(self) -> list[ReviewedPhoto]:
        return self.folder.photos

    # What is left.

    def _count(self, number: int) -> list[tuple[str, Verdict]]:
        return [(labelled.label, self.verdict(number, labelled)) for labelled in self.objects[number].values()]

    def verdict(self, number: int, labelled: LabelledObject) -> Verdict:
        return Verdict.DELETED if self.photos[number].status == Status.LEFT_OUT else labelled.verdict

    def class_counts(self, name: str) -> dict[Verdict, int]:
        return {verdict: self._counts[name, verdict] for verdict in Verdict}

    def is_open(self, card: Card) -> bool:
        photo = self.photos[card.photo]
        if card.doubt is not None:
            return self.doubts[card.doubt].is_open(photo)
        if card.row is not None:
            return self.verdict(card.photo, self.objects[card.photo][card.row]) == Verdict.OPEN
        return photo.status in (Status.DRAFT, Status.OWN)

    def class_cards(self, name: str) -> list[Card]:
        """Return a class's objects, least sure first."""
        scored = (
            (1.0 if labelled.score is None else labelled.score, Card(number, row))
            for number, objects in enumerate(self.objects)
            for row, labelled in objects.items()
            if labelled.label == name
        )
        return [card for _, card in sorted(scored)]

    def photo_cards(self) -> list[Card]:
        return list(map(Card, range(len(self.photos))))

    def doubt_cards(self) -> list[Card]:
        return [Card(doubt.photo, doubt=number) for number, doubt in enumerate(self.doubts)]

    # Deciding.

    def decide(self, decision: Decision, tab: str, seen: int) -> str:
        """Apply and save a decision, and return a note on any cards that were passed over.

        `seen` is the revision that the tab shows. What another tab has decided since then stands.
        """
        decision = decision._replace(label=self._check_label(decision))
        fresh = [card for card in decision.cards if self._decided_at.get(card, 0) <= seen]
        changed: dict[int, ReviewedPhoto] = {}
        applied = []
        for card in fresh:
            photo = changed.get(card.photo, self.photos[card.photo])
            if (decided := self._apply(decision, card, photo)) is not None:
                if self.task in ONE_LABEL_TASKS:  # so deciding on that is deciding on the photo
                    is_wanted = decided.kept and decision.action != DELETE
                    decided = decisions.pass_photo(decided) if is_wanted else decisions.leave_out(photo)
                changed[card.photo] = decided
                applied.append(card)
        if changed:
            step = _Step(tab, applied, {number: self.photos[number] for number in changed}, changed)
            self._change(changed, applied)
            self._steps.append(step)
        if stale := len(decision.cards) - len(fresh):
            return f"{stale} had been decided in another tab, and stay as they were."
        skipped = len(fresh) - len(applied)
        return f"That can't be done to {skipped} of them, so they stay as they were." if skipped else ""

    def can_undo(self, tab: str) -> bool:
        return any(step.tab == tab for step in self._steps)

    def undo(self, tab: str) -> Sequence[Card]:
        """Take back the tab's latest decision, and return its cards."""
        step = next((step for step in reversed(self._steps) if step.tab == tab), None)
        if step is None:
            raise UsageError("This tab has nothing to undo.")
        if any(self.photos[number] is not photo for number, photo in step.after.items()):
            raise UsageError("Another tab has changed that photo since. Undo there first.")
        self._change(step.before, step.cards)
        self._steps = [other for other in self._steps if other is not step]
        return step.cards

    def _change(self, changed: dict[int, ReviewedPhoto], cards: Sequence[Card]) -> None:
        old_counts = [pair for number in changed for pair in self._count(number)]
        self.folder.change(changed)
        self._counts.subtract(old_counts)
        self.revision += 1
        for number, photo in changed.items():
            self.objects[number] = find_objects(photo)
            self._counts.update(counts := self._count(number))
            self.classes += {name for name, _ in counts}.difference(self.classes)
        self._decided_at |= dict.fromkeys(cards, self.revision)

    def _check_label(self, decision: Decision) -> str:
        """Return the name that was typed or, if it differs from a known one only by case and spaces, that one."""
        known, label = [*self.classes, *self.listed], " ".join(decision.label.split())
        alike = (name for name in known if name.casefold() == label.casefold())
        label = decision.label if decision.label in known else next(alike, label)
        if decision.action in (RENAME, ADD) and not 0 < len(label) <= MAX_NAME_LENGTH:
            raise UsageError(f"A class needs a name, of up to {MAX_NAME_LENGTH} characters.")
        if label and self.task == "anomaly" and label not in (GOOD, DEFECT):
            raise UsageError(f"An inspector's frame is {GOOD} or {DEFECT}.")
        return label

    def _apply(self, decision: Decision, card: Card, photo: ReviewedPhoto) -> ReviewedPhoto | None:
        """Return the photo after the decision, or None if that means nothing for the card."""
        if card.doubt is not None:
            doubt = self.doubts[card.doubt]
            decided = _apply_to_doubt(decision, doubt, photo) if doubt.is_open(photo) else None
            return decided and doubt.settle(decided)
        if card.row is None:
            return self._apply_to_photo(decision, photo)
        labelled = self.objects[card.photo].get(card.row)
        if labelled is None or (photo.status == Status.LEFT_OUT and self.task not in ONE_LABEL_TASKS):
            return None
        if decision.action == MOVE and labelled.is_plain_box:
            return decisions.move(photo, labelled, _check_box(decision.box, photo))
        return _apply_to_object(decision, labelled, photo)

    def _apply_to_photo(self, decision: Decision, photo: ReviewedPhoto) -> ReviewedPhoto | None:
        if decision.action == ACCEPT:
            return decisions.pass_photo(photo)
        if decision.action == DELETE:
            return decisions.leave_out(photo)
        if decision.action == ADD and self.task in BOX_TASKS:
            return decisions.add(photo, Shape(BOX, decision.label, _check_box(decision.box, photo)))
        if decision.action in (ADD, RENAME) and self.task in (*ONE_LABEL_TASKS, "tags"):
            tags = [each for each in find_objects(photo).values() if each.shapes[0].kind == TAG]
            same = [tag for tag in tags if tag.label == decision.label or self.task in ONE_LABEL_TASKS]
            for tag in same:
                photo = decisions.rename(photo, tag, decision.label)
            return photo if same else decisions.add(photo, Shape(TAG, decision.label))
        return None


def _apply_to_object(decision: Decision, labelled: LabelledObject, photo: ReviewedPhoto) -> ReviewedPhoto | None:
    if decision.action == RENAME:
        return decisions.rename(photo, labelled, decision.label)
    verdict = {ACCEPT: Verdict.ACCEPTED, KEEP: Verdict.ACCEPTED, DELETE: Verdict.DELETED}.get(decision.action)
    return decisions.judge(photo, labelled, verdict) if verdict else None


def _apply_to_doubt(decision: Decision, doubt: Doubt, photo: ReviewedPhoto) -> ReviewedPhoto | None:
    if decision.action == ACCEPT:
        return doubt.take_suggestion(photo) if doubt.can_be_taken(photo) else None
    if decision.action not in (KEEP, DELETE, RENAME):
        return None
    if decision.action == RENAME and doubt.suggestion and not doubt.rows:  # it is there, but of another class
        return decisions.add(photo, replace(doubt.suggestion, label=decision.label))
    for labelled in doubt.objects(photo):
        photo = _apply_to_object(decision, labelled, photo) or photo
    return photo


def _check_box(box: Sequence[float], photo: ReviewedPhoto) -> list[float]:
    corners = np.sort(np.reshape(np.array(box, float), (2, 2)), axis=0).clip(0, photo.size[::-1]).round(2)
    if not (corners[1] - corners[0] >= 1).all():
        raise UsageError("A box must cover a pixel of the photo at least.")
    return corners.ravel().tolist()
