"""What the paths of a dataset's folders state, by the user's keys or by their names: the verdict and the split."""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.part_names import (
    DEFECT,
    GOOD,
    UNLABELLED,
    find_plain_verdicts,
    is_filler,
    is_neutral_path,
    parse_name,
    split_words,
)
from pipeline.errors import UsageError, suggest

KEY_NAMES = {GOOD: "DATA.GOOD", DEFECT: "DATA.DEFECTS"}
BY_NAME = "by its name"


class Finding(NamedTuple):
    verdict: str
    reason: str


class FolderKey(NamedTuple):
    """An item of DATA.GOOD or DATA.DEFECTS. It names each folder whose path has these names in a row."""

    verdict: str
    text: str
    names: tuple[str, ...]  # none for the root

    @classmethod
    def parse(cls, verdict: str, text: str, root: Path) -> "FolderKey":
        path = Path(text.replace("\\", "/")).expanduser()
        if not (root / path).is_dir() or path.is_absolute():  # it may be written as the shell completes it
            with suppress(ValueError):
                path = path.resolve().relative_to(root.resolve()) if path.is_dir() else path
        return cls(verdict, text, path.parts)

    def find_end(self, folder: str) -> int | None:
        """Return how many names of the folder's path lead up to the key's last, or None if the key isn't in it."""
        names, length = tuple(folder.split("/")), len(self.names)
        ends = range(length, len(names) + 1) if length else [0]
        return max((end for end in ends if names[end - length : end] == self.names), default=None)


class PartFolders:
    """The folders that hold a dataset's photos."""

    def __init__(self, tree: FileTree, folders: Iterable[str], keys: Sequence[FolderKey] = ()) -> None:
        self.tree, self.folders = tree, list(dict.fromkeys(folders))
        self._has_photos = set(self.folders)
        self.keys = [key for key in keys if any(key.find_end(folder) is not None for folder in self.folders)]
        self._unmatched = [key for key in keys if key not in self.keys]
        self._plain = find_plain_verdicts({name for folder in self.folders for name in folder.split("/")})
        # An archive often wraps everything in one folder, whose name may be `anomaly_data`.
        self.top = posixpath.commonpath(self.folders or [""])
        self._top_depth = len(_names(self.top))
        has_inner_verdicts = any(_possible_verdicts(self.own_names(folder)) for folder in self.folders)
        self._first_telling = self._top_depth if has_inner_verdicts else 0
        self.stated = {folder: finding for folder in self.folders if (finding := self._read_path(folder))}

    def require_keys_to_match(self) -> None:
        for key in self._unmatched:
            near = suggest(key.text, {*self.folders, *(name for folder in self.folders for name in _names(folder))})
            raise UsageError(f"{KEY_NAMES[key.verdict]}: {self.tree.root} has no folder of photos {key.text!r}{near}")

    def own_names(self, folder: str) -> list[str]:
        """Return the names in a folder's path, but for those that all photos share."""
        return _names(folder)[self._top_depth :]

    def may_be(self, verdict: str, folder: str) -> bool:
        """Return whether some word in the folder's path suggests that verdict."""
        return verdict in _possible_verdicts(_names(folder)[self._first_telling :])

    def split_of(self, folder: str) -> str:
        """Return the split that a path names, as `test/good`, `normal_test` and `test_public` do, or ''."""
        names = self.own_names(folder)
        telling = (name for name in names if name in self._plain or is_filler(name) or UNLABELLED.search(name))
        words = (word for name in telling for word in split_words(name))
        return "".join(self.tree.split_from_folder(f"{folder}/") or self.tree.first_split(words))

    def is_held_out(self, folder: str) -> bool:
        """Return whether a folder is set apart from others, for validation or for a test."""
        return self.split_of(folder) not in ("", "train", "trainval", self.split_of(self.top))

    def find_kinds_of_part(self) -> list[str]:
        """Return the folders that each have a training split, or good parts, of their own."""
        return sorted(set(map(self._kind_of_part, self.folders)) - {""})

    def _kind_of_part(self, folder: str) -> str:
        names = _names(folder)
        keys = [key for key in self.keys if key.verdict == GOOD and key.find_end(folder)]
        if any(key.names == tuple(names[: len(key.names)]) for key in keys):  # the user has chosen it by its path
            return ""
        for depth, name in enumerate(names):
            if depth and self.tree.first_split([name]) == ("train",):
                return "/".join(names[:depth])
            is_good = self._plain.get(name) == GOOD or any(key.names[-1] == name for key in keys)
            if is_good:
                while depth and is_neutral_path(names[depth - 1]):
                    depth -= 1
                return "/".join(names[:depth]) if depth > self._top_depth else ""
        return ""

    def _read_path(self, folder: str) -> Finding | None:
        """Return the verdict of the deepest key, or of the names below it. Names that disagree give none."""
        key, depth = self._find_key(folder)
        names = _names(folder)[depth if key else self._first_telling :]
        splits = [position for position, name in enumerate(names) if self.tree.first_split([name])]
        if splits and _possible_verdicts(names[splits[0] :]):  # what stands above a split names the dataset
            names = names[splits[0] :]
        possible = _possible_verdicts(names)
        if key and possible <= {key.verdict}:
            return Finding(key.verdict, f"by {KEY_NAMES[key.verdict]}")
        if len(possible) == 1 and any(name in self._plain for name in names):
            return None if GOOD in possible and self._is_set_apart(folder) else Finding(possible.pop(), BY_NAME)
        return None

    def _is_set_apart(self, folder: str) -> bool:
        """Return whether a folder of an unknown name lies among photos, as `good/dented` does if `good` has some."""
        parent, _, name = folder.rpartition("/")
        if not parent or name in self._plain:
            return False
        is_among_photos = parent in self._has_photos and self.may_be(GOOD, parent)
        return (is_among_photos and not is_neutral_path(name)) or self._is_set_apart(parent)

    def _find_key(self, folder: str) -> tuple[FolderKey | None, int]:
        """Return the key that reaches deepest into a path, and how deep. A path goes before a bare name."""
        ranks = {key: (end, len(key.names)) for key in self.keys if (end := key.find_end(folder)) is not None}
        best = [key for key in ranks if ranks[key] == max(ranks.values())]
        if len({key.verdict for key in best}) > 1:
            raise UsageError(f"both DATA.GOOD and DATA.DEFECTS name {best[0].text}")
        return (best[0], ranks[best[0]][0]) if best else (None, 0)


def _names(folder: str) -> list[str]:
    return folder.split("/") if folder else []


def _possible_verdicts(names: Collection[str]) -> set[str]:
    return {verdict for name in names for verdict in parse_name(name).verdicts}
