"""The files under a dataset's root, with the problems and the metadata that reading them turns up."""

import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pipeline.data.folder.names import (
    REVIEW_SUFFIX,
    SPLIT_ALIASES,
    canonical_split,
    find_masks,
    folder_of,
    is_image,
    is_junk,
    stem,
)
from pipeline.errors import Problem, UsageError
from pipeline.results.previous_runs import find_run_outputs
from pipeline.types import FolderRole

MAX_TEXT_BYTES = 100_000_000
HEAD_BYTES = 4096


class LabelError(ValueError):
    """A line, or a whole label file, that can't be read."""


@dataclass
class LabelMetadata:
    """What the label files say of the whole dataset."""

    classes: list[str] = field(default_factory=list)  # where the format lists them
    category_ids: dict[str, int] = field(default_factory=dict)
    keypoint_lists: dict[tuple[str, ...], str] = field(default_factory=dict)  # each list of names, and a file with it
    keypoint_flip_map: dict[str, str] = field(default_factory=dict)  # what each keypoint becomes in a flipped image
    keypoint_names: list[str] = field(default_factory=list)  # once a task has chosen among the lists
    folders: list[FolderRole] = field(default_factory=list)  # where the reader had to tell what each one holds

    def add_classes(self, names: Iterable[str]) -> None:
        self.classes = list(dict.fromkeys([*self.classes, *names]))


def walk_folders(top: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walk as os.walk does, through links too, but refuse a folder that can't be listed."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} can't be listed: {error.strerror}")

    return os.walk(top, onerror=refuse, followlinks=True)


class FileTree:
    """A dataset's files, each named by its path from the root, with forward slashes.

    Readers get their files from it, and `report` faults to it rather than raise them, so that a user sees all at once.
    """

    def __init__(
        self, root: Path, split_names: Iterable[str] = (), class_map: Mapping[str, str | None] | None = None
    ) -> None:
        self.root = root
        self.class_map = class_map or {}
        self.dropped_classes: set[str] = set()  # of the labels so far, by that map
        self.columns: Mapping[str, str | None] = {}  # DATA.COLUMNS
        self.split_names = {*SPLIT_ALIASES.values(), *split_names}
        self.has_custom_splits = self.split_names != set(SPLIT_ALIASES.values())
        self.problems: list[Problem] = []
        self.metadata = LabelMetadata()
        # A reader may leave out the outlines or keypoints that a task doesn't need, since they take much memory.
        self.needs_outlines = self.needs_keypoints = False
        self.needs_images = True  # scoring does without
        self.folders: list[str] = []
        self.reviews: list[str] = []  # the files of those in subfolders, which are not among `files`, and not yet read
        self._prefix = os.path.join(root, "")
        self._folder_splits: dict[str, tuple[str, ...]] = {}

    def map_class(self, name: str) -> str | None:
        """Return a label's class after DATA.CLASS_MAP, or None if the map drops it."""
        name = name.replace("\xa0", " ").strip()
        new_name = self.class_map.get(name, self.class_map.get("*", name))
        if new_name is None:
            self.dropped_classes.add(name)
        return new_name

    @cached_property
    def files(self) -> list[str]:
        files = self._walk(self.root)
        return files if any(map(is_image, files)) else files + self.take_reviews()

    def take_reviews(self) -> list[str]:
        """Return `reviews`, to read them."""
        reviews, self.reviews = self.reviews, []
        return reviews

    def narrow_to(self, folder: Path) -> None:
        """Make the folder the root, without its subfolders. This serves a dataset that is given as one file."""
        self.root, self._prefix = folder, os.path.join(folder, "")
        self.files = sorted(path.name for path in folder.iterdir() if path.is_file() and not is_junk(path.name))

    def add_folders(self, *folders: str) -> None:
        """Add the files of folders outside the root."""
        for folder in folders:
            self.files = list(dict.fromkeys(self.files + self._walk(self.root / folder)))
        self._clear_cached("masks", "photos_by_stem")

    def add_masks(self, masks: Mapping[str, str]) -> None:
        """Count those images as masks too. Each is given with its photo's stem."""
        self.masks = self.masks | dict(masks)
        self._clear_cached("photos_by_stem")

    def _clear_cached(self, *properties: str) -> None:
        for name in properties:
            with suppress(AttributeError):
                delattr(self, name)

    def _walk(self, top: Path) -> list[str]:
        """List the files under a folder, without junk, an earlier run's output, or a folder linked to twice."""
        if not top.is_dir():
            return []
        files, visited = [], set()
        for folder, subfolders, names in walk_folders(top):
            real = os.path.realpath(folder)
            prefix = Path(os.path.relpath(folder, self.root)).as_posix()
            children = subfolders + names
            skipped = set(children) if real in visited else find_run_outputs(real, children, is_root=prefix == ".")
            reviews = [name for name in names if name.endswith(REVIEW_SUFFIX) and not is_junk(name)]
            if reviews and prefix != "." and not skipped:  # its photos must not pass for the dataset's own
                self.reviews += [f"{prefix}/{name}" for name in reviews]
                skipped = set(children)
            subfolders[:] = sorted(name for name in subfolders if not (is_junk(name) or name in skipped))
            kept = [name for name in sorted(names) if not (is_junk(name) or name in skipped)]
            if not skipped and real not in visited:
                self.folders.append(prefix)
            visited.add(real)
            files += kept if prefix == "." else [f"{prefix}/{name}" for name in kept]
        return files

    def path(self, file: str) -> str:
        return file if os.path.isabs(file) else self._prefix + file

    def files_ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    @cached_property
    def masks(self) -> dict[str, str]:
        """The images that are masks, each with its photo's stem."""
        return find_masks(self.files, self.split_from_folder)

    def photos(self) -> list[str]:
        """Return the images that aren't masks."""
        return [file for file in self.files if is_image(file) and file not in self.masks]

    @cached_property
    def photos_by_stem(self) -> dict[str, list[str]]:
        photos = defaultdict(list)
        for file in self.photos():
            photos[stem(file)].append(file)
        return dict(photos)

    def has_photo(self, file: str) -> bool:
        """Return whether some photo has the file's stem."""
        return stem(file) in self.photos_by_stem

    def find_photo(self, label_file: str, name: str = "") -> str | None:
        """Return the photo nearest to a label file that has the stem of `name` or, with no name, of that file."""
        candidates = self.photos_by_stem.get(stem(name or label_file), [])
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        label_folders = set(map(canonical_split, label_file.split("/")[:-1]))

        def nearness(photo: str) -> tuple[bool, int, bool, bool]:
            folders = set(map(canonical_split, photo.split("/")[:-1]))
            has_name = bool(name) and f"/{photo}".endswith(f"/{name}")
            same_split = self.split_from_folder(photo) == self.split_from_folder(label_file)
            is_left_camera, is_whole_path = "image_2" in folders, photo in (name, f"images/{name}")  # KITTI's; COCO's
            return has_name, len(label_folders & folders) + same_split, is_left_camera, is_whole_path

        first, second = sorted(candidates, key=nearness, reverse=True)[:2]
        if nearness(first) == nearness(second):
            self.report(label_file, f"both {first} and {second} could be its image; remove or rename one")
        return first

    def first_split(self, words: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in map(canonical_split, words) if name in self.split_names)[:1]

    def split_from_folder(self, file: str) -> tuple[str, ...]:
        """Return the split that the folders above a file name, or ()."""
        folder = folder_of(file)
        if folder not in self._folder_splits:
            self._folder_splits[folder] = self.first_split(folder.split("/"))
        return self._folder_splits[folder]

    def split_from_name(self, file: str) -> tuple[str, ...]:
        """Return the split that a file is named for, as train_labels.csv is, or else that of its folder."""
        return self.first_split([stem(file), *re.split(r"[\W_]+", stem(file))]) or self.split_from_folder(file)

    def splits_from_lists(self, file: str) -> tuple[str, ...]:
        """Return the splits whose ImageSets lists name the file or, with no such lists, that of its folder."""
        for folder, splits_by_stem in self.image_sets.items():
            if file.startswith(folder):
                return tuple(dict.fromkeys(splits_by_stem.get(stem(file), ())))
        return self.split_from_folder(file)

    @cached_property
    def splits_with_folders(self) -> set[str]:
        folders = set(map(folder_of, self.files))
        return {split for folder in folders for split in self.split_from_folder(f"{folder}/")}

    @cached_property
    def image_sets(self) -> dict[str, dict[str, list[str]]]:
        """VOC's and KITTI's lists: for each folder with an ImageSets, the splits of each stem."""
        texts = self.files_ending(".txt")
        has_masks = self.masks or any("imagesets/segmentation/" in file.lower() for file in texts)
        subfolder = "Segmentation" if self.needs_outlines and has_masks else "Main"
        image_sets: dict[str, dict[str, list[str]]] = {}
        for file in texts:
            match = re.fullmatch(rf"(.*/|)ImageSets/(?:{subfolder}/)?([^/]+)\.txt", file, re.IGNORECASE)
            # VOC also has a list for each class, with a flag after each name.
            if not match or re.fullmatch(r"\S+\s+-?[01]\s*", self.head(file).decode("latin-1").partition("\n")[0]):
                continue
            for _, line in self.lines(file):
                name = stem(line) if is_image(line) else line.rpartition("/")[2]
                image_sets.setdefault(match[1], {}).setdefault(name, []).append(canonical_split(match[2]))
        return image_sets

    def report(self, file: str, message: str, line: int | None = None, fatal: bool = True) -> None:
        """Record a problem of a file or, with '', of the whole dataset. One that isn't fatal is a warning."""
        self.problems.append(Problem(self.path(file), line, message, fatal))

    def warn(self, file: str, message: str) -> None:
        self.report(file, message, fatal=False)

    @property
    def faults(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.fatal]

    def warn_files(self, files: Sequence[str], message: str) -> None:
        """Record one warning for all the files, if there are any. Their number goes before the message."""
        if files:
            self.warn(files[0], f"{len(files)} {message} (this is the first)")

    def warn_unlabelled(self, files: Sequence[str], num_labelled: int, effect: str, if_background: str = "") -> None:
        """Warn of images that have no labels. If they are most of the dataset, ask the user why."""
        if len(files) <= num_labelled:
            self.warn_files(files, f"images {effect}")
            return
        advice = f"If they are background, {if_background}; if not" if if_background else "If not background"
        message = (
            f"{len(files)} images {effect}, and only {num_labelled} have labels (this is the first). "
            f"Are they background, or not yet labelled? {advice}, label them or move them away"
        )
        self.problems.append(Problem(self.path(files[0]), None, message, fatal=False, question=True))

    def read_bytes(self, file: str, max_bytes: int = MAX_TEXT_BYTES) -> bytes:
        """Return a file's content, or raise LabelError."""
        try:
            with open(self.path(file), "rb", buffering=0) as stream:
                if os.fstat(stream.fileno()).st_size > max_bytes:
                    raise LabelError(f"the file is over the limit of {max_bytes // 10**6} MB")
                return stream.read()
        except OSError as error:
            raise LabelError(error.strerror) from None

    def read_text(self, file: str) -> str:
        """Return a file's text, or report why it can't be read and return ''."""
        try:
            content = self.read_bytes(file)
            if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" in content[:2]:
                raise LabelError("UTF-16 text, not UTF-8; save the file as UTF-8")
            return content.decode("utf-8-sig")
        except UnicodeDecodeError:
            self.report(file, "not UTF-8 text; save the file as UTF-8")
        except LabelError as error:
            self.report(file, str(error))
        return ""

    def lines(self, file: str) -> Iterator[tuple[int, str]]:
        """Return the number and the stripped text of each line that isn't blank."""
        return ((n, line.strip()) for n, line in enumerate(self.read_text(file).splitlines(), 1) if line.strip())

    def read_names(self, file: str) -> list[str]:
        """Return the names in a file that has one on each line."""
        return [name for _, name in self.lines(file)]

    def head(self, file: str, length: int = HEAD_BYTES) -> bytes:
        """Return a file's first bytes without a byte order mark, or b'' if it can't be read."""
        try:
            with open(self.path(file), "rb") as stream:
                return stream.read(length).removeprefix(b"\xef\xbb\xbf")
        except OSError:
            return b""
