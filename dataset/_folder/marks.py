"""Which label files a model wrote. A list of their digests lies beside them, so a corrected file no longer counts."""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from .tree import Tree

SUFFIX = ".sha256"
NAME = re.compile(r"(^|/)model-labelled[^/]*$")


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def mark_for(digests: Collection[str]) -> tuple[str, str]:
    """A file's name and text. The name is its own, so that several drafts can be copied into one folder."""
    text = "".join(f"{digest}\n" for digest in sorted(digests))
    return f"model-labelled-{digest_of(text.encode())[:8]}{SUFFIX}", text


def report_model_labelled(
    tree: Tree, images: Sequence[str], label_files: Sequence[str], counts: Sequence[int]
) -> list[int]:
    """Returns the images in which the model found nothing. It has often missed something there, so they teach harm."""
    drafts = _model_labelled(tree, label_files)
    drafted = [number for number, file in enumerate(label_files) if file in drafts]
    empty = [number for number in drafted if not counts[number]]
    doubt = "a score on those shows only how well a model copies its teacher"
    tree.count([images[number] for number in drafted], f"images are model-labelled; {doubt}")
    tree.count([images[number] for number in empty], "model-labelled images have no label, and are not trained on")
    return empty


def _model_labelled(tree: Tree, label_files: Iterable[str]) -> set[str]:
    """Those of the files that are as a model wrote them."""
    marks = filter(NAME.search, tree.ending(SUFFIX))
    digests = {text.strip() for mark in marks for _, text in tree.lines(mark)}
    paths = {file: Path(tree.path(file)) for file in set(label_files)} if digests else {}
    return {file for file, path in paths.items() if path.is_file() and digest_of(path.read_bytes()) in digests}
