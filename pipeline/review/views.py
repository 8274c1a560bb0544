"""A review as its page sees it: the counts, the cards of the grid, and a whole photo."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.data.formats.review_file import Status, Verdict
from pipeline.data.formats.shapes import Shape
from pipeline.geometry import crop_around
from pipeline.report.audit_page import describe_strength
from pipeline.review.objects import LabelledObject, outline_paths
from pipeline.review.review import BOX_TASKS, ONE_LABEL_TASKS, Card, Review

MAX_MARKS = 100  # on a card
Json = dict[str, Any]


def card_id(card: Card) -> str:
    """Return 7 for a photo, 7.2 for one of its objects, and 7d31 for a doubt."""
    if card.doubt is not None:
        return f"{card.photo}d{card.doubt}"
    return str(card.photo) if card.row is None else f"{card.photo}.{card.row}"


def parse_card(review: Review, text: str) -> Card:
    """Return the card with that id, or raise LookupError or ValueError."""
    if "d" in text:
        doubt = range(len(review.doubts)).index(int(text.partition("d")[2]))
        return Card(review.doubts[doubt].photo, doubt=doubt)
    photo, _, row = text.partition(".")
    return Card(range(len(review.photos)).index(int(photo)), int(row) if row else None)


def describe_progress(review: Review, tab: str) -> Json:
    statuses = [photo.status for photo in review.photos]
    counts = {name: review.class_counts(name) for name in review.classes}
    return {
        "title": str(review.folder.root.parent),
        "next": review.folder.train_command,
        "audit": "" if review.confirmed is None else describe_strength(review.confirmed),
        "opening": review.opening,
        "revision": review.revision,
        "canUndo": review.can_undo(tab),
        "labelsAre": "classes" if review.task in ONE_LABEL_TASKS else "tags" if review.task == "tags" else "objects",
        "canAddBoxes": review.task in BOX_TASKS,
        "classes": [
            {"name": name, "open": own[Verdict.OPEN], "all": sum(own.values())} for name, own in counts.items()
        ],
        "names": list(dict.fromkeys([*review.classes, *review.listed])),
        "photos": {"open": sum(map(review.is_open, review.photo_cards())), "all": len(statuses)},
        "doubts": {"open": sum(map(review.is_open, review.doubt_cards())), "all": len(review.doubts)},
        "passed": statuses.count(Status.PASSED),
        "drafts": statuses.count(Status.DRAFT),
    }


def describe_card(review: Review, card: Card) -> Json:
    """Return what the grid shows of a card. `view` is the part of the photo to show."""
    photo, objects = review.photos[card.photo], review.objects[card.photo]
    about: Json = {"id": card_id(card), "photo": card.photo, "file": photo.file, "size": photo.size}
    if card.doubt is not None:
        doubt = _describe_doubt(review, card.doubt)
        return about | doubt | {"view": crop_around(doubt["box"], photo.size)}
    if card.row is not None:
        mark = _describe_object(review, card.photo, objects[card.row])
        return about | mark | {"view": crop_around(mark["box"], photo.size), "marks": [mark]}
    kept = [labelled for labelled in objects.values() if labelled.verdict != Verdict.DELETED]
    marks = [_describe_object(review, card.photo, labelled) for labelled in kept[:MAX_MARKS]]
    return about | {"view": crop_around(None, photo.size), "marks": marks, "verdict": _photo_verdict(photo.status)}


def describe_photo(review: Review, number: int) -> Json:
    photo = review.photos[number]
    doubts = [card for card in review.doubt_cards() if card.photo == number and review.is_open(card)]
    return {
        "photo": number,
        "file": photo.file,
        "size": photo.size,
        "status": photo.status,
        "labelFile": review.folder.label_file(number),
        "splits": photo.splits,
        "objects": [_describe_object(review, number, labelled) for labelled in review.objects[number].values()],
        "doubts": [describe_card(review, card) for card in doubts],
    }


def _photo_verdict(status: Status) -> Verdict:
    return {Status.PASSED: Verdict.ACCEPTED, Status.LEFT_OUT: Verdict.DELETED}.get(status, Verdict.OPEN)


def _describe_object(review: Review, number: int, labelled: LabelledObject) -> Json:
    return {
        "id": card_id(Card(number, labelled.rows[0])),
        "label": labelled.label,
        "score": labelled.score,
        "verdict": review.verdict(number, labelled),
        "box": labelled.box,
        "paths": _paths(labelled.shapes),
        "isMovable": labelled.is_plain_box,
    }


def _describe_doubt(review: Review, number: int) -> Json:
    doubt = review.doubts[number]
    photo, suggestion = review.photos[doubt.photo], doubt.suggestion
    objects = doubt.objects(photo)
    marks = [_describe_object(review, doubt.photo, labelled) | {"role": "doubted"} for labelled in objects]
    if suggestion and suggestion.box and doubt.kind != "wrong_class":
        marks.append({"box": suggestion.box, "paths": _paths([suggestion]), "role": "suggested"})
    corners = np.reshape([mark["box"] for mark in marks if mark["box"]], (-1, 2))
    line = objects[0].shapes[0].line if objects else 0
    return {
        "kind": doubt.kind,
        "score": doubt.score,
        "label": doubt.label,
        "suggestion": suggestion and suggestion.label,
        "canBeTaken": doubt.can_be_taken(photo),
        "verdict": Verdict.OPEN if doubt.is_open(photo) else "changed" if doubt.has_led_to_change(photo) else "kept",
        "labelFile": review.folder.label_file(doubt.photo) + (f":{line}" if line else ""),
        "splits": photo.splits,
        "box": [*corners.min(0).tolist(), *corners.max(0).tolist()] if len(corners) else None,
        "marks": marks,
    }


def _paths(shapes: Sequence[Shape]) -> list[list[float]]:
    return [path for shape in shapes for path in outline_paths(shape)]
