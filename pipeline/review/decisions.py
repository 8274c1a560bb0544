"""What a person can do to a photo's labels. Each function returns a new photo, so that undoing is putting one back."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from pipeline.data.formats.review_file import Annotation, ReviewedPhoto, Status, Verdict
from pipeline.data.formats.shapes import Shape
from pipeline.review.objects import LabelledObject


def judge(photo: ReviewedPhoto, labelled: LabelledObject, verdict: Verdict) -> ReviewedPhoto:
    """Accept or delete an object. One that was changed before, or deleted and may have been, counts as changed."""
    if verdict == Verdict.ACCEPTED and labelled.verdict in (Verdict.CHANGED, Verdict.DELETED):
        verdict = Verdict.CHANGED
    return _change(photo, labelled.rows, lambda annotation: annotation._replace(verdict=verdict))


def rename(photo: ReviewedPhoto, labelled: LabelledObject, label: str) -> ReviewedPhoto:
    """Give an object another name. Its loose points keep theirs."""

    def renamed(annotation: Annotation) -> Annotation:
        is_named = annotation.shape.label == labelled.label
        return Annotation(
            replace(annotation.shape, label=label) if is_named else annotation.shape,
            annotation.details,
            Verdict.CHANGED,
        )

    return _change(photo, labelled.rows, renamed)


def move(photo: ReviewedPhoto, labelled: LabelledObject, box: Sequence[float]) -> ReviewedPhoto:
    """Put a plain box in another place."""

    def moved(annotation: Annotation) -> Annotation:
        details = {name: value for name, value in annotation.details.items() if name != "area"}
        return Annotation(replace(annotation.shape, box=box), details, Verdict.CHANGED)

    return _change(photo, labelled.rows, moved)


def add(photo: ReviewedPhoto, shape: Shape) -> ReviewedPhoto:
    return replace(photo, annotations=(*photo.annotations, Annotation(shape, verdict=Verdict.CHANGED)))


def pass_photo(photo: ReviewedPhoto) -> ReviewedPhoto:
    """Accept all that is still open, and vouch that nothing is missing."""
    rows = [row for row, annotation in enumerate(photo.annotations) if annotation.verdict == Verdict.OPEN]
    accepted = _change(photo, rows, lambda annotation: annotation._replace(verdict=Verdict.ACCEPTED))
    return replace(accepted, status=Status.PASSED)


def leave_out(photo: ReviewedPhoto) -> ReviewedPhoto:
    return replace(photo, status=Status.LEFT_OUT)


def _change(photo: ReviewedPhoto, rows: Collection[int], change: Callable[[Annotation], Annotation]) -> ReviewedPhoto:
    rows = set(rows)
    annotations = (change(each) if row in rows else each for row, each in enumerate(photo.annotations))
    return replace(photo, annotations=tuple(annotations))
