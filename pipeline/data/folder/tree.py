"""The files under a dataset's root, and what their names and first bytes say."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.data.folder.mask_names import find_masks
from pipeline.data.folder.names import SPLIT_NAMES, folder_of, is_image, is_junk, split_name, stem
from pipeline.errors import Problem, UsageError
from pipeline.results.earlier import run_output

MAX_TEXT_BYTES = 100_000_000


class BadLineError(ValueError):
    """A line, or a whole label file, that can't be read."""


def numbers(words: Sequence[object]) -> list[float]:
    try:
        values = list(map(float, words))  # type: ignore[arg-type]
        if math.isfinite(sum(values)):
            return values
    except (ValueError, TypeError, OverflowError):
        pass
    text = " ".join(map(str, words))[:120]
    commas = "; write decimals with a point, not a comma" if re.search(r"\d,\d", text) else ""
    raise BadLineError(f"expected finite numbers, got {text!r}{commas}")


@dataclass
class Legend:
    """What the label files say of the whole set."""

    classes: list[str] = field(default_factory=list)  # where the format lists them
    category_ids: dict[str, int] = field(default_factory=dict)
    point_lists: dict[tuple[str, ...], str] = field(default_factory=dict)  # each list of keypoints, and a file with it
    mirror: dict[str, str] = field(default_factory=dict)  # the point that each becomes in a mirror, where that is said
    points: list[str] = field(default_factory=list)  # the keypoints' names, once a task has settled them

    def declare(self, names: Iterable[str]) -> None:
        self.classes = list(dict.fromkeys([*self.classes, *names]))


class Tree:
    """Files are named by their path from the root, with forward slashes."""

    def __init__(self, root: Path, split_names: Iterable[str] = (), class_map: Mapping[str, Any] | None = None) -> None:
        self.root, self.problems, self.legend = root, list[Problem](), Legend()
        self.split_names, self.class_map = {*SPLIT_NAMES.values(), *split_names}, class_map or {}
        self.own_split_names = self.split_names - set(SPLIT_NAMES.values())  # those that the config gives
        # A reader may leave out the outlines or points that a task doesn't need, since they take much memory.
        self.needs_outlines = self.needs_points = False
        self.needs_images = True  # scoring does without
        self.folders: list[str] = []
        self._prefix, self._splits = os.path.join(root, ""), dict[str, tuple[str, ...]]()

    def renamed(self, name: str) -> str | None:
        """A label's class after DATA.CLASS_MAP; None if it is dropped."""
        name = name.replace("\xa0", " ").strip()
        return self.class_map.get(name, self.class_map.get("*", name))

    @cached_property
    def files(self) -> list[str]:
        return self.walk(self.root)

    def move_to(self, folder: Path) -> None:
        """For a root that is one file: that file's own folder, without what lies deeper."""
        self.root, self._prefix = folder, os.path.join(folder, "")
        self.files = sorted(path.name for path in folder.iterdir() if path.is_file() and not is_junk(path.name))

    def include(self, *folders: str) -> None:
        """Add the files of folders outside the root."""
        self.files = list(dict.fromkeys(self.files + [f for folder in folders for f in self.walk(self.root / folder)]))
        for derived in ("masks", "images"):
            vars(self).pop(derived, None)

    def add_masks(self, masks: Mapping[str, str]) -> None:
        """Further pictures that are no photos, each with its photo's stem."""
        self.masks = self.masks | dict(masks)
        vars(self).pop("images", None)

    def walk(self, top: Path) -> list[str]:
        def refuse(error: OSError) -> None:
            raise UsageError(f"{error.filename} can't be listed: {error.strerror}")

        found, seen = [], set()
        for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True) if top.is_dir() else ():
            real, prefix = os.path.realpath(folder), Path(os.path.relpath(folder, self.root)).as_posix()
            ours = {*subfolders, *names} if real in seen else run_output(real, subfolders + names, prefix == ".")
            subfolders[:] = sorted(name for name in subfolders if not (is_junk(name) or name in ours))
            kept = [name for name in sorted(names) if not (is_junk(name) or name in ours)]
            if not ours and real not in seen:
                self.folders.append(prefix)
            seen.add(real)
            found += kept if prefix == "." else [f"{prefix}/{name}" for name in kept]
        return found

    def path(self, file: str) -> str:
        return file if os.path.isabs(file) else self._prefix + file

    def ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    @cached_property
    def masks(self) -> dict[str, str]:
        return find_masks(self.files, self.split_of)

    @cached_property
    def images(self) -> dict[str, list[str]]:
        """The photos with each stem."""
        found = defaultdict(list)
        for file in self.photos():
            found[stem(file)].append(file)
        return dict(found)

    def photos(self) -> list[str]:
        return [file for file in self.files if is_image(file) and file not in self.masks]

    def image_for(self, label: str, name: str = "") -> str | None:
        """The image of a label file's stem (or of that file name) that lies nearest to it."""
        candidates = self.images.get(stem(name or label), [])
        if len(candidates) < 2:
            return candidates[0] if candidates else None

        def nearness(image: str) -> tuple[bool, int, bool]:
            ours, theirs = ({split_name(part) for part in file.split("/")[:-1]} for file in (label, image))
            same_split = self.split_of(image) == self.split_of(label)
            return bool(name) and f"/{image}".endswith(f"/{name}"), len(ours & theirs) + same_split, "image_2" in theirs

        first, second = sorted(candidates, key=nearness, reverse=True)[:2]
        if nearness(first) == nearness(second):
            self.report(label, None, f"both {first} and {second} could be its image; remove or rename one")
        return first

    def split_of(self, file: str) -> tuple[str, ...]:
        """The split that the folders above a file name, if any."""
        folder = folder_of(file)
        if folder not in self._splits:
            self._splits[folder] = tuple(
                name for name in map(split_name, folder.split("/")) if name in self.split_names
            )[:1]
        return self._splits[folder]

    @cached_property
    def split_folders(self) -> set[str]:
        """The splits that have a folder."""
        return {split for folder in {folder_of(file) for file in self.files} for split in self.split_of(f"{folder}/")}

    def named_split(self, file: str) -> tuple[str, ...]:
        """The split that a file of many images' labels is named for, as in train_labels.csv, or lies in."""
        words = [stem(file), *re.split(r"[\W_]+", stem(file))]
        return tuple(name for name in map(split_name, words) if name in self.split_names)[:1] or self.split_of(file)

    def report(self, file: str, line: int | None, message: str, fatal: bool = True) -> None:
        self.problems.append(Problem(self.path(file), line, message, fatal))

    def count(self, files: Sequence[str], what: str) -> None:
        """One warning for many files."""
        if files:
            self.report(files[0], None, f"{len(files)} {what} (this is the first)", fatal=False)

    def count_unlabelled(self, files: Sequence[str], labelled: int, what: str, if_background: str = "") -> None:
        """The same for images that have no labels. If they are most of the set, only the user can say why."""
        if len(files) <= labelled:
            self.count(files, f"images {what}")
            return
        advice = f"If they are background, {if_background}; if not" if if_background else "If not background"
        message = (
            f"{len(files)} images {what}, and only {labelled} have labels (this is the first). Are they background, "
            f"or not yet labelled? {advice}, label them or move them away"
        )
        self.problems.append(Problem(self.path(files[0]), None, message, fatal=False, question=True))

    def read(self, file: str, limit: int = MAX_TEXT_BYTES) -> bytes:
        try:
            with open(self.path(file), "rb", buffering=0) as opened:
                if os.fstat(opened.fileno()).st_size > limit:
                    raise BadLineError(f"the file is over the limit of {limit // 10**6} MB")
                return opened.read()
        except OSError as error:
            raise BadLineError(error.strerror) from None

    def text(self, file: str) -> str:
        try:
            return self.read(file).decode("utf-8-sig")
        except UnicodeDecodeError:
            self.report(file, None, "not UTF-8 text; save the file as UTF-8")
        except BadLineError as error:
            self.report(file, None, str(error))
        return ""

    def lines(self, file: str) -> Iterator[tuple[int, str]]:
        """The lines that aren't blank, with their numbers."""
        return ((n, line.strip()) for n, line in enumerate(self.text(file).splitlines(), 1) if line.strip())

    def head(self, file: str, length: int = 4096) -> bytes:
        try:
            with open(self.path(file), "rb") as opened:
                return opened.read(length).removeprefix(b"\xef\xbb\xbf")
        except OSError:
            return b""

    @cached_property
    def image_sets(self) -> dict[str, dict[str, list[str]]]:
        """VOC's and KITTI's lists: for each folder with an ImageSets, the splits of each stem."""
        sets: dict[str, dict[str, list[str]]] = {}
        has_own = self.masks or any("imagesets/segmentation/" in file.lower() for file in self.ending(".txt"))
        part = "Segmentation" if self.needs_outlines and has_own else "Main"
        for file in self.ending(".txt"):
            match = re.fullmatch(rf"(.*/|)ImageSets/(?:{part}/)?([^/]+)\.txt", file, re.IGNORECASE)
            if match and not re.fullmatch(r"\S+\s+-?[01]\s*", self.head(file).decode("latin-1").partition("\n")[0]):
                for _, name in self.lines(file):  # the lists passed over are VOC's, one for each class
                    members = sets.setdefault(match[1], {})
                    members.setdefault(stem(name) if is_image(name) else name.rpartition("/")[2], []).append(
                        split_name(match[2])
                    )
        return sets

    def listed_splits(self, label: str) -> tuple[str, ...]:
        for scope, members in self.image_sets.items():
            if label.startswith(scope):
                return tuple(dict.fromkeys(members.get(stem(label), ())))
        return self.split_of(label)
