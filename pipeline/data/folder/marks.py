"""Which label files a model wrote. A list of their digests lies beside them, so a corrected file no longer counts."""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from pipeline.data.folder.tree import Tree

SUFFIX = ".sha256"
NAME = re.compile(r"(^|/)model-labelled[^/]*$")


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def mark_for(digests: Collection[str]) -> tuple[str, str]:
    """A file's name and text. The name is its own, so that several drafts can be copied into one folder."""
    text = "".join(f"{digest}\n" for digest in sorted(digests))
    return f"model-labelled-{digest_of(text.encode())[:8]}{SUFFIX}", text


def model_labelled(tree: Tree, label_files: Sequence[str]) -> np.ndarray:
    """For each label file, whether it is as a model wrote it."""
    drafts = _unchanged_drafts(tree, label_files)
    return np.array([file in drafts for file in label_files], bool)


def _unchanged_drafts(tree: Tree, label_files: Iterable[str]) -> set[str]:
    marks = filter(NAME.search, tree.ending(SUFFIX))
    digests = {text.strip() for mark in marks for _, text in tree.lines(mark)}
    paths = {file: Path(tree.path(file)) for file in set(label_files)} if digests else {}
    return {file for file, path in paths.items() if path.is_file() and digest_of(path.read_bytes()) in digests}
