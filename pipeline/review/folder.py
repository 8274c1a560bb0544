"""`reviewed/`: copies of the photos, and one file with their labels and every decision so far."""

import filecmp
import itertools
import os
import shlex
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import REVIEW_SUFFIX, is_image, is_junk
from pipeline.data.formats.parsing import report_faults
from pipeline.data.formats.review_file import (
    ReviewedPhoto,
    ReviewFile,
    ReviewFileFormatter,
    Status,
    read_review_file,
)
from pipeline.errors import DataError, RunError, UsageError
from pipeline.imaging.drawing import encode_png
from pipeline.results.files import atomic_write
from pipeline.review.labels import Labels
from pipeline.types import ImageSource


def read_stored_review(root: Path) -> ReviewFile | None:
    """Return what an earlier review left in the folder. Refuse a folder of that name that is the user's."""
    if not (files := list(root.glob(f"[!.]*{REVIEW_SUFFIX}"))):
        if os.path.lexists(root) and not (root.is_dir() and all(map(is_junk, os.listdir(root)))):
            raise UsageError(f"{root} is not what a review wrote, and the name is needed; move it away")
        return None
    tree = FileTree(root)
    with report_faults(tree, files[0].name, "not a review's file"):
        return read_review_file(tree, files[0].name)
    raise DataError(tree.faults)


class ReviewedFolder:
    """A photo that was decided on stays as it was left, whatever has become of its draft. The others follow `labels`.

    Attributes:
        photos: All of them, by their numbers.
        numbers: The number of each of `labels`' photos, by its name there.
    """

    def __init__(self, root: Path, labels: Labels, source: str, stored: ReviewFile | None) -> None:
        self.root, self._labels, self._file = root, labels, root / f"{labels.task}{REVIEW_SUFFIX}"
        earlier = stored.photos if stored else []
        decided = {photo.file: photo for photo in earlier if photo.is_decided}
        if stored and not self._file.exists():
            self._replace_other_task(has_decisions=bool(decided))
        self.photos: list[ReviewedPhoto] = []
        self.numbers: dict[str, int] = {}
        self._uncopied: set[int] = set()
        self._copying = threading.Lock()
        taken = set[str]()
        for number, photo in enumerate(labels.photos):
            names = (name for name in _possible_names(photo.file) if name not in taken)
            name = next(name for name in names if name not in decided or self._is_copy(name, self._original(number)))
            taken.add(name)
            self.numbers.setdefault(photo.file, number)
            self.photos.append(decided.get(name) or replace(photo, file=name))
            if name not in decided:
                self._uncopied.add(number)
        self.photos += [photo for name, photo in decided.items() if name not in taken]
        self._formatter = ReviewFileFormatter(labels.tree.metadata, source)
        self._are_drafts = all(photo.status == Status.DRAFT for photo in labels.photos)
        self._save(self.photos)
        for name in {photo.file for photo in earlier} - taken - decided.keys():
            (root / name).unlink(missing_ok=True)

    def _replace_other_task(self, has_decisions: bool) -> None:
        other = next(self.root.glob(f"[!.]*{REVIEW_SUFFIX}"))
        if has_decisions:
            task = other.name.removesuffix(REVIEW_SUFFIX)
            raise UsageError(
                f"{self.root} holds decisions for the task {task}, and these labels are for {self._labels.task}; "
                f"add --task {task}, or move that folder away"
            )
        other.unlink()

    @property
    def train_command(self) -> str:
        return f"edgepipe train {shlex.quote(str(self.root))}"

    def change(self, changed: dict[int, ReviewedPhoto]) -> None:
        """Put those photos in the place of the ones with their numbers, once that is safely on the disk."""
        photos = [changed.get(number, photo) for number, photo in enumerate(self.photos)]
        self.copy_photos(changed)
        self._save(photos)
        self.photos = photos

    def _save(self, photos: Sequence[ReviewedPhoto]) -> None:
        # Of a teacher's many classes, a person's decisions leave only those that are in use.
        is_pruned = self._are_drafts and any(photo.is_decided for photo in photos)
        text = self._formatter.format(photos, [] if is_pruned else self._labels.tree.metadata.classes)
        with atomic_write(self._file) as file:
            file.write(text.encode())

    def source(self, number: int) -> ImageSource:
        return self._original(number) if number in self._uncopied else self.root / self.photos[number].file

    def label_file(self, number: int) -> str:
        """Return the file that held a photo's labels before the review, or ''."""
        return self._labels.label_files[number] if number < len(self._labels.photos) else ""

    def _original(self, number: int) -> ImageSource:
        return self._labels.store.source(self._labels.photos[number].file)

    def copy_photos(self, numbers: Iterable[int]) -> None:
        """Copy those that aren't here yet. Several threads may do so."""
        for number in numbers:
            with self._copying:
                if number in self._uncopied:
                    self._copy(self._original(number), self.photos[number].file)
                    self._uncopied.remove(number)

    def _copy(self, source: ImageSource, name: str) -> None:
        if self._is_copy(name, source):
            return
        path = self.root / name
        try:
            content = _as_bytes(source)
            with atomic_write(path) as file:
                file.write(content)
            if isinstance(source, str | Path):  # by the original's time, a later review knows the copy unread
                os.utime(path, ns=(os.stat(source).st_mtime_ns,) * 2)
        except OSError as error:
            raise RunError(f"could not copy {name} into {self.root}: {error.strerror}") from None

    def _is_copy(self, name: str, source: ImageSource) -> bool:
        path = self.root / name
        if isinstance(source, str | Path):
            return path.is_file() and os.path.isfile(source) and filecmp.cmp(source, path)
        return path.is_file() and path.read_bytes() == _as_bytes(source)


def _as_bytes(source: ImageSource) -> bytes:
    if isinstance(source, str | Path):
        return Path(source).read_bytes()
    return source if isinstance(source, bytes) else encode_png(source)


def _possible_names(file: str) -> Iterator[str]:
    """Yield a photo's own path if that stays inside the folder, and then the same with numbers."""
    parts = [part for part in PurePosixPath(file).parts if part not in ("/", "..")]
    stem, suffix = os.path.splitext("/".join(parts) + ("" if is_image(file) else ".png"))
    return (f"{stem}~{count}{suffix}" if count > 1 else stem + suffix for count in itertools.count(1))
