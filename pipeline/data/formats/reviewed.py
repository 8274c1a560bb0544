"""The dataset that `edgepipe review` writes: read alone, or added to the labels among which its folder lies."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from pipeline.data.folder.draft_digests import find_model_labelled
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import REVIEW_SUFFIX, folder_of, stem
from pipeline.data.folder.stores import ImageStore
from pipeline.data.formats.format import LabelFormat
from pipeline.data.formats.kitti import KITTI
from pipeline.data.formats.parsing import OtherFormatError, report_faults
from pipeline.data.formats.review_file import ReviewedPhoto, Status, read_review_file
from pipeline.data.formats.shapes import ImageEntry

Convert = Callable[[list[ImageEntry]], Iterable[ImageEntry]]


class Reviewed(LabelFormat):
    name = "reviewed"
    title = "reviewed"
    suffix = ".json"
    ignored_labels = KITTI.ignored_labels

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        return list(dict.fromkeys(map(reviewed_task, files)))

    def read_file(self, tree: FileTree, file: str) -> list[ImageEntry]:
        if not file.endswith(REVIEW_SUFFIX):
            raise OtherFormatError(f"a review's file is named TASK{REVIEW_SUFFIX}")
        return [_to_entry(photo, file) for photo in _read_photos(tree, file) if photo.status != Status.LEFT_OUT]

    def read(self, tree: FileTree, files: list[str]) -> list[ImageEntry]:
        entries: list[ImageEntry] = []
        for file in tree.files_ending(REVIEW_SUFFIX):
            entries = _add_review(tree, entries, file, list)
        return entries


REVIEWED = Reviewed()


def reviewed_task(file: str) -> str:
    """Return the task that a review's file is named for."""
    return stem(stem(file))


def with_reviews(tree: FileTree, entries: Iterable[ImageEntry], convert: Convert = list) -> Iterable[ImageEntry]:
    """Return the entries, with those of each review that lies among them. `convert` puts those into the same form."""
    for file in tree.take_reviews():
        entries = _add_review(tree, list(entries), file, convert)
    return entries


def _add_review(tree: FileTree, own: list[ImageEntry], file: str, convert: Convert) -> list[ImageEntry]:
    """A photo that both hold counts once, and keeps its path and its split."""
    photos: list[ReviewedPhoto] = []
    with report_faults(tree, file, "not a review's file"):
        photos = _read_photos(tree, file)
    twins, training = _Twins(tree, own), _training_splits(own)
    are_drafts = find_model_labelled(tree, [entry.image for entry in own], [entry.label_file for entry in own])
    added, overruled, missing = [], dict[int, Status](), []
    entries = [_to_entry(photo, file) for photo in photos]
    found = [twins.take(photo.file, entry.image) for photo, entry in zip(photos, entries, strict=True)]
    own_found = [twin is not None for photo, twin in zip(photos, found, strict=True) if not photo.was_draft]
    is_of_this_data = 2 * sum(own_found) > len(own_found)
    for photo, entry, twin in zip(photos, entries, found, strict=True):
        if twin is not None:
            if not _overrules(photo, are_drafts[twin] or own[twin].is_model_labelled):
                continue
            overruled[twin] = photo.status
            entry.image, entry.splits, entry.image_id = own[twin].image, own[twin].splits, own[twin].image_id
        elif is_of_this_data and not photo.was_draft:  # the user has since taken it out
            continue
        elif not twins.store.stamp(entry.image) and photo.status != Status.LEFT_OUT:
            missing.append(photo.file)
        elif own:
            is_held_out = training and {"val", "test"}.intersection(photo.splits)
            entry.splits, entry.image_id = photo.splits if is_held_out else training, None
        if photo.status != Status.LEFT_OUT:
            added.append(entry)
    if missing:
        advice = "if the review was stopped while it copied them, run it again"
        tree.report(file, f"{len(missing)} of its photos are missing, such as {missing[0]}; {advice}")
    if own:
        left_out = list(overruled.values()).count(Status.LEFT_OUT)
        replaced = len(overruled) - left_out
        effect = f"adds {len(added) - replaced} photos, replaces the labels of {replaced}, and leaves out {left_out}"
        tree.warn(folder_of(file), f"this review {effect}")
    return [*(entry for number, entry in enumerate(own) if number not in overruled), *convert(added)]


def _overrules(photo: ReviewedPhoto, is_twin_a_draft: bool) -> bool:
    """Return whether a review's photo takes the place of the same one in the data."""
    if is_twin_a_draft:
        return photo.is_decided
    # A person's own labels, which they may since have worked on, give way only to their corrections or to a pass.
    return photo.status == Status.PASSED if photo.was_draft else photo.is_changed


def _read_photos(tree: FileTree, file: str) -> list[ReviewedPhoto]:
    """Return a review's photos, and add what it says of them all to the tree's metadata."""
    review, metadata = read_review_file(tree, file), tree.metadata
    if not metadata.classes:  # another dataset's ids mean other classes
        metadata.category_ids = review.metadata.category_ids
    metadata.add_classes(review.metadata.classes)
    metadata.keypoint_lists = review.metadata.keypoint_lists | metadata.keypoint_lists
    metadata.keypoint_flip_map = metadata.keypoint_flip_map or review.metadata.keypoint_flip_map
    return review.photos


def _to_entry(photo: ReviewedPhoto, file: str) -> ImageEntry:
    kept = photo.kept
    names = dict.fromkeys(name for annotation in kept for name in annotation.details)
    return ImageEntry(
        f"{folder_of(file)}/{photo.file}".removeprefix("/"),
        file,
        photo.splits,
        shapes=[replace(annotation.shape) for annotation in kept],
        details={name: [annotation.details.get(name, 0.0) for annotation in kept] for name in names},
        size=photo.size,
        image_id=photo.image_id,
        is_model_labelled=photo.status == Status.DRAFT,
    )


def _training_splits(entries: list[ImageEntry]) -> tuple[str, ...]:
    """Return the splits of the data's training photos, which are none if it names no splits."""
    counts = Counter(tuple(entry.splits) for entry in entries)
    return max(counts, key=lambda splits: ("train" in splits, "trainval" in splits, counts[splits]), default=())


class _Twins:
    """Finds the entry whose photo is the same file as a review's, byte for byte."""

    def __init__(self, tree: FileTree, entries: list[ImageEntry]) -> None:
        self.tree, self.entries, self.store = tree, entries, ImageStore(tree.root)
        self.by_signature = defaultdict(list)
        for number, entry in enumerate(entries):
            self.by_signature[self.store.signature(entry.image)].append(number)
        self.by_signature.pop(0, None)  # of photos that are no files

    def take(self, name: str, file: str) -> int | None:
        """Return the twin of a file, which is then no other's. Of several, that of the same name is taken."""
        candidates = self.by_signature.get(self.store.signature(file), []) if self.entries else []
        for number in sorted(candidates, key=lambda number: not self.entries[number].image.endswith(name)):
            if filecmp.cmp(self.tree.path(file), self.tree.path(self.entries[number].image)):
                candidates.remove(number)
                return number
        return None
