"""The one file of labels in `reviewed/`. It is a COCO file, with keys of our own for all that COCO can't hold."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from pipeline.data.folder.file_tree import FileTree, LabelError, LabelMetadata
from pipeline.data.formats import coco, parsing
from pipeline.data.formats.shapes import (
    AREA_KINDS,
    BOX,
    KEYPOINT,
    OTHER,
    POLYGON,
    RLE,
    ROTATED,
    SKELETON,
    TAG,
    Shape,
    name_keypoints,
)
from pipeline.results.without_ledger import is_inside
from pipeline.types import Size

VERSION = 1
KINDS = {"tag": TAG, "box": BOX, "rotated": ROTATED, "polygon": POLYGON, "mask": RLE, "point": KEYPOINT,
         "skeleton": SKELETON, "other": OTHER}  # fmt: skip
KIND_NAMES = {kind: name for name, kind in KINDS.items()}
IDS_PER_PHOTO = 100_000  # so that a decision changes no other photo's rows


class Verdict(str, Enum):
    """What a person has said of a label."""

    OPEN = "open"
    ACCEPTED = "accepted"
    CHANGED = "changed"  # or added
    DELETED = "deleted"


class Status(str, Enum):
    """Whose a photo's labels are."""

    DRAFT = "model-labelled"
    OWN = "own"  # the user's, from before the review
    PASSED = "passed"
    LEFT_OUT = "left out"


class Annotation(NamedTuple):
    shape: Shape  # in pixels
    details: Mapping[str, float] = {}  # such as `crowd` and `difficult`
    verdict: Verdict = Verdict.OPEN


@dataclass(frozen=True, eq=False)
class ReviewedPhoto:
    file: str
    size: Size
    status: Status
    annotations: tuple[Annotation, ...] = ()
    splits: tuple[str, ...] = ()
    image_id: int | str | None = None  # in the data that it came from
    settled_doubts: tuple[str, ...] = ()
    was_draft: bool = False

    @property
    def is_decided(self) -> bool:
        """Whether a person has made any decision on it."""
        has_verdicts = any(annotation.verdict != Verdict.OPEN for annotation in self.annotations)
        return has_verdicts or bool(self.settled_doubts) or self.status in (Status.PASSED, Status.LEFT_OUT)

    @property
    def is_changed(self) -> bool:
        has_changes = any(annotation.verdict in (Verdict.CHANGED, Verdict.DELETED) for annotation in self.annotations)
        return has_changes or self.status == Status.LEFT_OUT

    @property
    def kept(self) -> list[Annotation]:
        return [annotation for annotation in self.annotations if annotation.verdict != Verdict.DELETED]


@dataclass
class ReviewFile:
    photos: list[ReviewedPhoto]
    metadata: LabelMetadata
    source: str  # the reviewed labels' folder, from the one that holds reviewed/


def read_review_file(tree: FileTree, file: str) -> ReviewFile:
    """Parse the file, or raise one of MALFORMED_ERRORS."""
    tables = parsing.read_json(tree, file)
    about = tables["info"]["review"]
    if about["version"] > VERSION:
        raise LabelError(f"it has version {about['version']} of the format; upgrade edgepipe to read it")
    metadata = LabelMetadata(
        classes=list(about["classes"]),
        category_ids={row["name"]: row["id"] for row in tables["categories"]},
        keypoint_lists={tuple(names): file for names in about["keypoint_lists"]},
        keypoint_flip_map=dict(about["keypoint_flips"]),
    )
    names = {number: name for name, number in metadata.category_ids.items()}
    rows: dict[int, list[dict[str, Any]]] = {image["id"]: [] for image in tables["images"]}
    for row in tables["annotations"]:
        rows[row["image_id"]].append(row | {"label": names[row["category_id"]]})
    points = next(iter(metadata.keypoint_lists), ())
    photos = [_parse_photo(image, rows.get(image["id"], []), points) for image in tables["images"] + tables["left_out"]]
    return ReviewFile(photos, metadata, str(about["source"]))


def _parse_photo(image: dict[str, Any], rows: list[dict[str, Any]], points: Sequence[str]) -> ReviewedPhoto:
    if not is_inside(image["file_name"]):
        raise LabelError(f"{image['file_name']} lies outside its folder")
    rows = sorted([*rows, *image.get("other_labels", ())], key=lambda row: row["id"])
    return ReviewedPhoto(
        image["file_name"],
        (int(image["height"]), int(image["width"])),
        Status(image["status"]),
        tuple(parse_annotation(row, points) for row in rows),
        tuple(image.get("splits", ())),
        image.get("source_id"),
        tuple(image.get("settled_doubts", ())),
        bool(image.get("was_draft")),
    )


def parse_annotation(row: dict[str, Any], points: Sequence[str] = ()) -> Annotation:
    shape = Shape(KINDS[row["kind"]], str(row["label"]), outline=row.get("segmentation") or None)
    if shape.kind in AREA_KINDS:
        x, y, width, height = parsing.parse_floats(row["bbox"])
        shape.box = row.get("xyxy") or [x, y, x + width, y + height]
    if "keypoints" in row:
        shape.keypoints = name_keypoints(row.get("keypoint_names", points), parsing.parse_floats(row["keypoints"]))
    shape.group, shape.is_traced, shape.score = row.get("group"), row.get("traced", False), row.get("score")
    return Annotation(shape, row.get("details", {}), Verdict(row.get("verdict", Verdict.OPEN)))


def format_annotation(annotation: Annotation, points: Sequence[str] = ()) -> dict[str, Any]:
    """Return all of an annotation but its label. `points` are the keypoints' names that go without saying."""
    shape, details, verdict = annotation
    row: dict[str, Any] = {"kind": KIND_NAMES[shape.kind]}
    if shape.kind in AREA_KINDS:
        row |= coco.shape_to_annotation(shape) | {"iscrowd": int(details.get("crowd", 0))}
        x, y, width, height = row["bbox"]
        if (x + width, y + height) != tuple(shape.box[2:]):  # by rounding
            row["xyxy"] = list(shape.box)
    elif shape.outline:
        row["segmentation"] = shape.outline
    if shape.keypoints is not None:
        row["keypoints"] = [value for keypoint in shape.keypoints.values() for value in keypoint]
        row |= {} if list(shape.keypoints) == list(points) else {"keypoint_names": list(shape.keypoints)}
    row |= _without_empty(details=details, traced=shape.is_traced, verdict=verdict != Verdict.OPEN and verdict)
    return row | {name: value for name, value in (("group", shape.group), ("score", shape.score)) if value is not None}


def _without_empty(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}


class _Rows(NamedTuple):
    """One photo's part of the file, as text."""

    photo: ReviewedPhoto
    image: str
    annotations: str
    labels: frozenset[str]


@dataclass
class ReviewFileFormatter:
    """Makes the file's text after each decision. Only the photos that have changed are formatted anew."""

    metadata: LabelMetadata
    source: str
    _rows: dict[int, _Rows] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._points = next(iter(self.metadata.keypoint_lists), ())
        self._category_ids = dict(self.metadata.category_ids)

    def format(self, photos: Sequence[ReviewedPhoto], classes: Sequence[str]) -> str:
        """Return the text. `classes` are listed even if no label has them."""
        for number, photo in enumerate(photos):
            if number not in self._rows or self._rows[number].photo is not photo:
                self._rows[number] = self._format_photo(number + 1, photo)
        used = [rows for rows in self._rows.values() if rows.photo.status != Status.LEFT_OUT]
        left_out = [rows for rows in self._rows.values() if rows.photo.status == Status.LEFT_OUT]
        names = dict.fromkeys([*classes, *sorted(set().union(*(rows.labels for rows in used)))])
        keypoints = {"keypoints": self._points, "skeleton": []} if self._points else {}
        about = {"version": VERSION, "source": self.source, "classes": classes}
        about |= {"keypoint_lists": [*self.metadata.keypoint_lists], "keypoint_flips": self.metadata.keypoint_flip_map}
        tables = {
            "licenses": [],
            "categories": [json.dumps({"id": self._category_id(name), "name": name, **keypoints}) for name in names],
            "images": [rows.image for rows in used],
            "annotations": [rows.annotations for rows in used if rows.annotations],
            "left_out": [rows.image for rows in left_out],
        }
        lists = (f'"{name}": [\n{_lines(rows)}\n]' for name, rows in tables.items())
        return f'{{"info": {json.dumps({"review": about})},\n{_lines(lists)}}}\n'

    def _category_id(self, name: str) -> int:
        if name not in self._category_ids:
            self._category_ids[name] = max(self._category_ids.values(), default=0) + 1
        return self._category_ids[name]

    def _format_photo(self, image_id: int, photo: ReviewedPhoto) -> _Rows:
        """COCO's table gets the objects. Tags, loose points, lines and whatever was deleted stay with the image."""
        objects, others = [], []
        for number, annotation in enumerate(photo.annotations):
            row = {"id": image_id * IDS_PER_PHOTO + number} | format_annotation(annotation, self._points)
            label = annotation.shape.label
            is_used = annotation.verdict != Verdict.DELETED and photo.status != Status.LEFT_OUT
            if is_used and annotation.shape.kind in AREA_KINDS:
                objects.append(json.dumps({"image_id": image_id, "category_id": self._category_id(label)} | row))
            else:
                others.append({"label": label} | row)
        height, width = photo.size
        image = {"id": image_id, "file_name": photo.file, "height": height, "width": width, "status": photo.status}
        image |= _without_empty(splits=photo.splits, other_labels=others)
        image |= _without_empty(was_draft=photo.was_draft, settled_doubts=photo.settled_doubts)
        image |= {} if photo.image_id is None else {"source_id": photo.image_id}
        labels = frozenset(shape.label for shape, *_ in photo.kept if shape.kind in AREA_KINDS)
        return _Rows(photo, json.dumps(image), _lines(objects), labels)


def _lines(items: Iterable[str]) -> str:
    return ",\n".join(items)
