"""A folder's labels as a review takes them: every shape as it was drawn, in pixels."""

import json
import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.config.schema import DATA
from pipeline.data.folder.draft_digests import find_model_labelled
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import folder_of
from pipeline.data.folder.part_names import DEFECT, GOOD
from pipeline.data.folder.stores import ImageStore
from pipeline.data.formats import FORMATS, rle
from pipeline.data.formats.instance_masks import read_instance_masks
from pipeline.data.formats.parsing import MALFORMED_ERRORS, parse_score, read_json
from pipeline.data.formats.review_file import Annotation, ReviewedPhoto, Status
from pipeline.data.formats.reviewed import with_reviews
from pipeline.data.formats.shapes import TAG, ImageEntry, Shape
from pipeline.data.formats.yolo import SCORES_FILE
from pipeline.data.layout import choose_candidate
from pipeline.data.samples.classification import read_class_labels
from pipeline.data.samples.drawn_shapes import read_as_drawn
from pipeline.data.samples.outlined import has_only_mask_files
from pipeline.errors import DataError, UsageError
from pipeline.review.sources import LabelledFolder
from pipeline.runtime.draft_rules import KEPT_DIGESTS
from pipeline.types import Size

MAX_MEGAPIXELS = DATA["MAX_MEGAPIXELS"].default


class Labels(NamedTuple):
    task: str
    photos: list[ReviewedPhoto]
    label_files: list[str]  # of each photo
    store: ImageStore
    tree: FileTree


def read_labels(folder: LabelledFolder, output: Path) -> Labels:
    """Read the labels, with those of any review among them but the one in `output`, which is being made."""
    tree = FileTree(Path(folder.root), folder.split_names)
    tree.columns = folder.columns
    if (tree.root / KEPT_DIGESTS).is_file() and not tree.photos():
        raise UsageError(f"the service has kept no frames in {tree.root} yet")
    if tree.files:  # listing them finds the reviews
        tree.reviews = [file for file in tree.reviews if (tree.root / file).resolve().parent != output.resolve()]
    task, store, entries = _read_entries(tree, folder)
    entries = list(entries)
    if tree.faults:
        raise DataError(tree.faults)
    _add_yolo_scores(tree, entries)
    are_drafts = find_model_labelled(tree, *([getattr(e, name) for e in entries] for name in ("image", "label_file")))
    photos, label_files = [], []
    for entry, is_draft in zip(entries, are_drafts, strict=True):
        try:  # opening each of many drafts takes seconds, and we wrote their sizes ourselves
            size = (is_draft and entry.size) or store.size(entry.image, MAX_MEGAPIXELS, decode=False)
        except ValueError as error:
            tree.warn(entry.image, f"{error}; it is left out")
            continue
        annotations = tuple(_annotations(entry, size))
        photo = ReviewedPhoto(entry.image, size, Status.OWN, annotations, tuple(entry.splits), entry.image_id)
        is_model_s = is_draft or entry.is_model_labelled
        photos.append(replace(photo, status=Status.DRAFT, was_draft=True) if is_model_s else photo)
        label_files.append(entry.label_file)
    if not photos:
        raise UsageError(f"{tree.root} holds no labelled photo that can be read")
    if task == "classes" and not folder.task and 2 * len(photos) < len(tree.photos()):
        raise UsageError(
            f"most photos in {tree.root} have no label; `edgepipe label` drafts some, and names their folder"
        )
    if task == "classes" and not folder.task and any(len(photo.annotations) > 1 for photo in photos):
        task = "tags"
    return Labels(task, photos, label_files, store, tree)


def _read_entries(tree: FileTree, folder: LabelledFolder) -> tuple[str, ImageStore, Iterable[ImageEntry]]:
    store = ImageStore(tree.root)
    if (tree.root / KEPT_DIGESTS).is_file() and set(map(folder_of, tree.photos())) <= {GOOD, DEFECT}:
        return "anomaly", store, _read_inspected_frames(tree)
    if named_format := next((fmt for fmt in FORMATS if fmt.name == folder.label_format), None):
        return folder.task, store, read_as_drawn(tree, named_format)
    chosen, _ = choose_candidate(tree.root, folder.task, folder.columns)
    if chosen.task == "instances" and has_only_mask_files(tree):
        return chosen.task, store, with_reviews(tree, read_instance_masks(tree, MAX_MEGAPIXELS))
    if chosen.label_format:
        return chosen.task, store, read_as_drawn(tree, chosen.label_format)
    if chosen.task in ("classes", "tags"):
        return chosen.task, *read_class_labels(tree, chosen.task)
    raise UsageError(f"{tree.root} holds no drafts, audit, kept frames or label files to review")


def _read_inspected_frames(tree: FileTree) -> Iterator[ImageEntry]:
    """An inspector's frames are labelled by their folders, between which a person may have moved them."""
    tree.metadata.add_classes([GOOD, DEFECT])
    for photo in tree.photos():
        draft, score = f"{os.path.splitext(photo)[0]}.json", None
        with suppress(*MALFORMED_ERRORS):
            score = parse_score(1 - read_json(tree, draft)["doubt"])
        yield ImageEntry(photo, draft, shapes=[Shape(TAG, folder_of(photo), score=score)])


def _add_yolo_scores(tree: FileTree, entries: Iterable[ImageEntry]) -> None:
    with suppress(OSError, *MALFORMED_ERRORS):  # they only set the order
        scores = json.loads((tree.root / SCORES_FILE).read_bytes())["scores"]
        for entry in entries:
            if len(scores.get(entry.label_file, ())) == len(entry.shapes):
                for shape, score in zip(entry.shapes, scores.get(entry.label_file, ()), strict=True):
                    shape.score = parse_score(score)


def _annotations(entry: ImageEntry, size: Size) -> Iterator[Annotation]:
    groups: dict[Hashable, int] = {}  # each format has ids of its own kind
    for row, shape in enumerate(entry.shapes or [Shape(TAG, label) for label in entry.labels]):
        shape = _in_pixels(shape, size) if entry.normalised else shape
        shape.label = shape.label.replace("\xa0", " ").strip()
        shape.group = None if shape.group is None else groups.setdefault(shape.group, len(groups))
        if isinstance(mask := shape.outline, dict) and ("origin" in mask or tuple(mask["size"]) != size):
            shape.outline = rle.encode(rle.decode_to_size(mask, size))
        yield Annotation(shape, {name: values[row] for name, values in entry.details.items() if values[row]})


def _in_pixels(shape: Shape, size: Size) -> Shape:
    def scaled(coords: Iterable[float]) -> list[float]:
        return (np.reshape(list(coords), (-1, 2)) * size[::-1]).ravel().tolist()

    shape = replace(shape, box=scaled(shape.box))
    if shape.outline is not None and not isinstance(shape.outline, dict):
        shape.outline = list(map(scaled, shape.outline))
    if shape.keypoints is not None:
        shape.keypoints = {name: [*scaled(point[:2]), point[2]] for name, point in shape.keypoints.items()}
    return shape
