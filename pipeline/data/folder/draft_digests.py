"""Which labels a model wrote. A list of their digests lies beside them, so a corrected file no longer counts.

Label files may be equal, as all empty ones are. So the line of a file that labels one photo names that photo too.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import folder_of, stem

SUFFIX = ".sha256"
LIST_NAME = re.compile(r"(^|/)model-labelled[^/]*$")
PHOTO_LINE = re.compile(r"(\w+) (\w+) (\d+) (\S+)")
EMPTY_DIGEST = hashlib.sha256().hexdigest()


class DraftPhoto(NamedTuple):
    """The photo that a draft was written for."""

    digest: str
    length: int  # in bytes, so that few other photos have to be read
    label_name: str
    list_folder: str


def sha256_hex(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def make_digest_line(label_file: str, text: str, photo: bytes | None) -> str:
    """Return a label file's line in a list. `photo` is the file of its photo, if it labels only one."""
    digest = sha256_hex(text.encode("utf-8", "backslashreplace"))
    return digest if photo is None else f"{digest} {sha256_hex(photo)} {len(photo)} {_label_name(label_file)}"


def make_digest_list(lines: Collection[str]) -> tuple[str, str]:
    """Return a list's file name and text. The name is unique, so that several drafts can be copied into one folder."""
    text = "".join(f"{line}\n" for line in sorted(lines))
    return f"model-labelled-{sha256_hex(text.encode())[:8]}{SUFFIX}", text


def find_model_labelled(tree: FileTree, photos: Sequence[str], label_files: Sequence[str]) -> np.ndarray:
    """Return, for each photo with its label file, whether the labels are still as a model wrote them."""
    draft_photos, list_folders = defaultdict[str, set[DraftPhoto]](set), defaultdict[str, set[str]](set)
    for file in filter(LIST_NAME.search, tree.files_ending(SUFFIX)):
        for line in tree.read_names(file):
            if match := PHOTO_LINE.fullmatch(line):
                draft_photos[match[1]].add(DraftPhoto(match[2], int(match[3]), match[4], folder_of(file)))
            else:
                list_folders[line].add(folder_of(file))
    if not (draft_photos or list_folders):
        return np.zeros(len(label_files), bool)

    digests = {file: _file_digest(Path(tree.path(file))) for file in dict.fromkeys(label_files)}
    pairs = defaultdict(list)
    for photo, file in zip(photos, label_files, strict=True):
        pairs[digests[file]].append((photo, file))
    drafts = _match_by_labels_alone(tree, digests, list_folders)
    for digest, written_for in draft_photos.items():
        drafts |= _match_by_photo(tree, pairs[digest], written_for, is_empty=digest == EMPTY_DIGEST)
    return np.array([file in drafts for file in label_files], bool)


def _match_by_photo(
    tree: FileTree, pairs: Sequence[tuple[str, str]], written_for: set[DraftPhoto], is_empty: bool
) -> set[str]:
    """Return the label files, of some that are equal, whose photos are those that the drafts were written for."""
    lengths = {photo.length for photo in written_for}
    paths = {file: Path(tree.path(photo)) for photo, file in pairs}
    likely = (file for file, path in paths.items() if path.is_file() and path.stat().st_size in lengths)
    found = {file: _file_digest(paths[file]) for file in likely}
    wanted, present = {photo.digest for photo in written_for}, set(found.values())
    names = {photo.label_name for photo in written_for if photo.digest not in present}
    converted = {file for file in paths if _label_name(file) in names}  # their photos are known only by their names
    if not is_empty:
        return converted | {file for file in found if found[file] in wanted}

    # A person would have left the same photo's file empty too, so its name or its place must agree as well.
    named = {(photo.digest, photo.label_name) for photo in written_for}
    placed = {(photo.digest, photo.list_folder) for photo in written_for}
    drafts = {f for f, digest in found.items() if (digest, _label_name(f)) in named or (digest, folder_of(f)) in placed}
    doubt = (
        "empty label files have the names of drafts but other photos, and count as yours; remove any that are drafts"
    )
    tree.warn_files(sorted(converted - drafts), doubt)
    return drafts


def _match_by_labels_alone(tree: FileTree, digests: dict[str, str], list_folders: dict[str, set[str]]) -> set[str]:
    """Return the drafts whose lines name no photo: files that label many, and all in the lists of earlier versions."""
    listed = defaultdict(list)
    for file, digest in digests.items():
        if digest in list_folders:
            listed[digest].append(file)
    empty_files, drafts = listed.pop(EMPTY_DIGEST, []), set()
    for digest, files in listed.items():
        drafts.update([file for file in files if folder_of(file) in list_folders[digest]] or files)

    # An empty file may be a person's background, unless it is the only one beside its list, or lies among drafts alone.
    for folder in sorted(list_folders.get(EMPTY_DIGEST, ())):
        empty = [file for file in empty_files if folder_of(file) == folder]
        others = {file for file, digest in digests.items() if folder_of(file) == folder and digest != EMPTY_DIGEST}
        if len(empty) == 1 or (others and others <= drafts):
            drafts.update(empty)
        else:
            doubt = "empty label files count as yours, since an old list of drafts doesn't say which a model wrote"
            tree.warn_files(empty, doubt)
    return drafts


def _label_name(label_file: str) -> str:
    return quote(os.fsencode(stem(label_file)))


def _file_digest(path: Path) -> str:
    return sha256_hex(path.read_bytes()) if path.is_file() else ""
