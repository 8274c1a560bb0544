"""An audit's doubts: finding the label that each is about, and taking its suggestion."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.parsing import MALFORMED_ERRORS
from pipeline.data.formats.review_file import ReviewedPhoto, Status, Verdict, parse_annotation
from pipeline.data.formats.shapes import BOX, TAG, Shape
from pipeline.errors import UsageError
from pipeline.geometry import box_iou
from pipeline.results.names import FAULTS
from pipeline.review import decisions
from pipeline.review.objects import LabelledObject, find_objects
from pipeline.tasks.boxes.audit import BAD_BOX, MISSING, SPURIOUS, WRONG_CLASS

MIN_IOU = 0.9  # of a doubt's box with its label's, which may since have been clipped and rounded


class Doubt(NamedTuple):
    photo: int
    kind: str
    score: float
    label: str | None  # as it was when doubted
    rows: Sequence[int]  # of the doubted objects: none if one is missing, and all that give a photo a doubted tag
    suggestion: Shape | None
    key: str  # by which its photo remembers that it is settled

    def is_open(self, photo: ReviewedPhoto) -> bool:
        is_judged = any(photo.annotations[row].verdict != Verdict.OPEN for row in self.rows)
        return not (is_judged or self.key in photo.settled_doubts or photo.status in (Status.PASSED, Status.LEFT_OUT))

    def objects(self, photo: ReviewedPhoto) -> list[LabelledObject]:
        return [labelled for labelled in find_objects(photo).values() if set(labelled.rows) & set(self.rows)]

    def can_be_taken(self, photo: ReviewedPhoto) -> bool:
        """Return whether the suggestion can stand in for the label. A box can't for an outline, or for keypoints."""
        if self.kind != BAD_BOX or (self.suggestion and (self.suggestion.kind != BOX or self.suggestion.keypoints)):
            return True
        return all(labelled.is_plain_box for labelled in self.objects(photo))

    def has_led_to_change(self, photo: ReviewedPhoto) -> bool:
        if self.rows:
            return any(photo.annotations[row].verdict in (Verdict.CHANGED, Verdict.DELETED) for row in self.rows)
        added = (shape for shape, _, verdict in photo.annotations if verdict == Verdict.CHANGED)
        return any(self.suggestion and list(shape.box) == list(self.suggestion.box) for shape in added)

    def settle(self, photo: ReviewedPhoto) -> ReviewedPhoto:
        return replace(photo, settled_doubts=(*photo.settled_doubts, self.key))

    def take_suggestion(self, photo: ReviewedPhoto) -> ReviewedPhoto:
        suggestion, objects = self.suggestion, self.objects(photo)
        if suggestion and self.kind == WRONG_CLASS:
            return decisions.rename(photo, objects[0], suggestion.label)
        if suggestion and self.kind == BAD_BOX and suggestion.kind == BOX and objects[0].is_plain_box:
            return decisions.move(photo, objects[0], suggestion.box)
        for labelled in objects:
            photo = decisions.judge(photo, labelled, Verdict.DELETED)
        return decisions.add(photo, suggestion) if suggestion else photo


def read_doubts(
    audit: Path, photos: Sequence[ReviewedPhoto], numbers: Mapping[str, int], class_map: Mapping[str, str | None]
) -> list[Doubt]:
    """Return the doubts whose labels are still there. `numbers` has each photo's place, by its name in the data."""
    map_class = FileTree(audit, class_map=class_map).map_class
    counts = Counter(annotation.shape.label for photo in photos for annotation in photo.annotations)
    # A suggestion gets the data's own name for its class: of several that were merged, the commonest.
    own_names = {map_class(name): name for name, _ in reversed(counts.most_common())}
    doubts = []
    try:
        for fault in json.loads((audit / FAULTS).read_bytes()):
            if (number := numbers.get(fault["file"])) is None:
                continue
            objects = [
                each for each in find_objects(photos[number]).values() if map_class(each.label) == fault["label"]
            ]
            rows = _find_rows(fault["box"], objects, photos[number]) if fault["kind"] != MISSING else []
            if rows or fault["kind"] == MISSING:
                suggestion = _suggested_shape(fault, own_names.get(fault["suggestion"], fault["suggestion"]))
                label = photos[number].annotations[rows[0]].shape.label if rows else None
                key = f"{fault['kind']} {fault['label'] or fault['suggestion']} {fault['box'] or ''}".strip()
                doubts.append(Doubt(number, fault["kind"], fault["score"], label, rows, suggestion, key))
    except MALFORMED_ERRORS:
        raise UsageError(f"{audit / FAULTS} is damaged; run `edgepipe audit` again") from None
    return doubts


def _find_rows(box: Sequence[float] | None, objects: Sequence[LabelledObject], photo: ReviewedPhoto) -> list[int]:
    if box is None:
        return [labelled.rows[0] for labelled in objects]
    best_iou, rows = MIN_IOU, []
    for labelled in objects:
        for own in filter(None, [labelled.box, *(shape.box for shape in labelled.shapes)]):
            clipped = np.sort(np.reshape(own, (2, 2)), axis=0).clip(0, photo.size[::-1]).ravel()
            if (iou := float(box_iou(np.array(box), clipped))) > best_iou:
                best_iou, rows = iou, [labelled.rows[0]]
    return rows


def _suggested_shape(fault: Mapping[str, Any], label: str) -> Shape | None:
    if fault["kind"] == SPURIOUS:
        return None
    if "suggested_shape" in fault:
        return parse_annotation(fault["suggested_shape"] | {"label": label}).shape
    return Shape(BOX, label, fault["suggested_box"]) if fault["box"] else Shape(TAG, label)
