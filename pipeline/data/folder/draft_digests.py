"""Which label files a model wrote. A list of their digests lies beside them, so a corrected file no longer counts."""

import hashlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from pipeline.data.folder.file_tree import FileTree

SUFFIX = ".sha256"
LIST_NAME = re.compile(r"(^|/)model-labelled[^/]*$")


def sha256_hex(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def make_digest_list(digests: Collection[str]) -> tuple[str, str]:
    """Return a list's file name and text. The name is unique, so that several drafts can be copied into one folder."""
    text = "".join(f"{digest}\n" for digest in sorted(digests))
    return f"model-labelled-{sha256_hex(text.encode())[:8]}{SUFFIX}", text


def find_model_labelled(tree: FileTree, label_files: Sequence[str]) -> np.ndarray:
    """Return, for each label file, whether it is still as a model wrote it."""
    lists = filter(LIST_NAME.search, tree.files_ending(SUFFIX))
    digests = {digest for file in lists for digest in tree.read_names(file)}
    paths = {file: Path(tree.path(file)) for file in set(label_files)} if digests else {}
    unchanged = {file for file, path in paths.items() if path.is_file() and sha256_hex(path.read_bytes()) in digests}
    return np.array([file in unchanged for file in label_files], bool)
