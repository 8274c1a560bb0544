"""The files under a dataset's root, and what their names and first bytes say."""

import math
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from pipeline import IMAGE_SUFFIXES, Problem

SPLIT_NAMES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
               "test": "test", "testing": "test", "trainval": "trainval"}  # fmt: skip
RESULTS = {"config.yml", "check.json", "eval", "predict"}  # with a log.txt, these mark a run's folder, which isn't data
MAX_TEXT_BYTES = 100_000_000


class BadLineError(ValueError):
    """A line, or a whole label file, that can't be read."""


def is_junk(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


def is_image(file: str) -> bool:
    return posixpath.splitext(file)[1].lower() in IMAGE_SUFFIXES


def stem(file: str) -> str:
    return posixpath.splitext(file.rpartition("/")[2])[0]


def split_name(name: str) -> str:
    """`valid` and `val2017` are both `val`; a name that isn't a usual one stays as it is."""
    return SPLIT_NAMES.get(re.sub(r"_?\d{4}$", "", name.lower()), name)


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


class Tree:
    """Files are named by their path from the root, with forward slashes."""

    def __init__(self, root: Path, split_names: Iterable[str] = ()) -> None:
        self.root, self.problems = root, list[Problem]()
        self.split_names = {*SPLIT_NAMES.values(), *split_names}
        self.folders: list[str] = []

    @cached_property
    def files(self) -> list[str]:
        return self.walk(self.root)

    def include(self, *folders: str) -> None:
        """Add the files of folders outside the root."""
        self.files = list(dict.fromkeys(self.files + [f for folder in folders for f in self.walk(self.root / folder)]))
        vars(self).pop("images", None)

    def walk(self, top: Path) -> list[str]:
        found, seen = [], set()
        for folder, subfolders, names in os.walk(top, followlinks=True):
            real, prefix = os.path.realpath(folder), Path(os.path.relpath(folder, self.root)).as_posix()
            is_results = "log.txt" in names and RESULTS & {*names, *subfolders} and prefix != "."
            if real in seen or is_results:
                subfolders.clear()
                continue
            seen.add(real)
            self.folders.append(prefix)
            subfolders[:] = sorted(name for name in subfolders if not is_junk(name))
            found += [name if prefix == "." else f"{prefix}/{name}" for name in sorted(names) if not is_junk(name)]
        return found

    def path(self, file: str) -> str:
        return os.path.join(self.root, file)

    def ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    @cached_property
    def images(self) -> dict[str, list[str]]:
        """The images with each stem."""
        found = defaultdict(list)
        for file in filter(is_image, self.files):
            found[stem(file)].append(file)
        return dict(found)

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
        return tuple(name for name in map(split_name, file.split("/")[:-1]) if name in self.split_names)[:1]

    def report(self, file: str, line: int | None, message: str, fatal: bool = True) -> None:
        self.problems.append(Problem(self.path(file), line, message, fatal))

    def count(self, files: Sequence[str], what: str) -> None:
        """One warning for many files."""
        if files:
            self.report(files[0], None, f"{len(files)} {what} (this is the first)", fatal=False)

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

    def head(self, file: str) -> bytes:
        try:
            with open(self.path(file), "rb") as opened:
                return opened.read(4096).removeprefix(b"\xef\xbb\xbf")
        except OSError:
            return b""

    @cached_property
    def image_sets(self) -> dict[str, dict[str, list[str]]]:
        """VOC's and KITTI's lists: for each folder with an ImageSets, the splits of each stem."""
        sets: dict[str, dict[str, list[str]]] = {}
        for file in self.ending(".txt"):
            match = re.fullmatch(r"(.*/|)ImageSets/(?:Main/)?([^/]+)\.txt", file, re.IGNORECASE)
            if match and not re.fullmatch(r"\S+\s+-?[01]\s*", self.head(file).decode("latin-1").partition("\n")[0]):
                for _, name in self.lines(file):  # the lists passed over are VOC's, one for each class
                    members = sets.setdefault(match[1], {})
                    members.setdefault(stem(name) if is_image(name) else name, []).append(split_name(match[2]))
        return sets

    def listed_splits(self, label: str) -> tuple[str, ...]:
        for scope, members in self.image_sets.items():
            if label.startswith(scope):
                return tuple(dict.fromkeys(members.get(stem(label), ())))
        return self.split_of(label)

    def label_formats(self) -> Iterator[str]:
        """The detection formats that the files look like."""
        if any(b"<annotation" in self.head(file) for file in self.ending(".xml")[:20]):
            yield "voc"
        keys = re.compile(rb'\s*\{.*"(annotations|categories|images|licenses)"\s*:', re.DOTALL)
        if any(keys.match(self.head(file)) for file in self.ending(".json")[:20]):
            yield "coco"
        texts = [file for file in self.ending(".txt") if stem(file) in self.images] or self.ending(".txt")
        for row in (self.head(file).partition(b"\n")[0].split() for file in texts[:: len(texts) // 100 + 1]):
            if len(row) in (15, 16) and row[0][:1].isalpha():
                yield "kitti"
            elif len(row) >= 5 and row[0][:1].isdigit():
                yield "yolo"
