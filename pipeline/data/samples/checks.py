"""The checks that every built-in dataset makes of its classes and images. They report to the tree."""

import hashlib
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from textwrap import shorten

import numpy as np
from easydict import EasyDict

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.index import DatasetIndex
from pipeline.data.folder.names import canonical_split
from pipeline.errors import Problem, suggest

MISSPELLING = 0.8  # how alike two names are, by difflib, if one was meant for the other


def check_class_names(tree: FileTree, index: DatasetIndex, classes: Sequence[str], has_teacher: bool) -> None:
    """Warn of classes that differ only in case, and of names in DATA.CLASS_MAP that the data lacks."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
    for first, *others in spellings.values():
        if others:
            advice = f"{_class_map_option(dict.fromkeys(others, first))} makes them one class"
            tree.warn("", f"{first} and {', '.join(others)} differ only in case; {advice}")
    written = [*tree.metadata.classes, *index.raw_class_names, *sorted(tree.dropped_classes)]
    new_names = [new for old, new in tree.class_map.items() if new != old]
    unnamed = [name.lower() for name in tree.dropped_classes if name not in tree.class_map]  # which "*" has dropped
    for name, new_name in tree.class_map.items():
        if name not in (*written, "*", *new_names):
            loses_a_class = bool(new_name and get_close_matches(name.lower(), unnamed, cutoff=MISSPELLING))
            if loses_a_class or not has_teacher:  # whose classes the map renames too
                tree.report("", f"DATA.CLASS_MAP: the data has no {name}{suggest(name, written)}", fatal=loses_a_class)


def _class_map_option(class_map: Mapping[str, str]) -> str:
    """Return the words that give that map on the command line. --classes can't take a name with its separators."""
    if any(re.search("[,=]", name) for pair in class_map.items() for name in pair):
        return f"--opts DATA.CLASS_MAP={shlex.quote(json.dumps(class_map, ensure_ascii=False))}"
    return f"--classes {shlex.quote(','.join(f'{old}={new}' for old, new in class_map.items()))}"


def check_class_coverage(
    tree: FileTree, classes: Sequence[str], split_classes: Mapping[str, Collection[str]], data: EasyDict
) -> None:
    """Compare the classes of each split with those of training, and the data's with DATA.CLASSES."""
    trained = split_classes.get(canonical_split(data.TRAIN_SPLIT))
    if trained is not None:
        for split, names in split_classes.items():
            if untrained := [name for name in names if name not in trained]:
                tree.warn("", f"{split} has classes that training lacks: {', '.join(untrained)}")
    if not (classes and data.CLASSES):
        return
    if absent := [name for name in data.CLASSES if name not in classes]:
        message = f"the data has no {', '.join(absent)} of DATA.CLASSES; its classes are {', '.join(classes)}"
        if all(map(str.isdigit, classes)):
            message += f". Give the folder that has their names, or name them, as in --classes {classes[0]}={absent[0]}"
        tree.report("", message, fatal=len(absent) == len(data.CLASSES))
    if left_out := [name for name in classes if name not in data.CLASSES]:
        tree.warn("", f"labels that are not in DATA.CLASSES are left out: {', '.join(left_out)}")


def check_learnable(
    tree: FileTree, classes: Sequence[str], learnable_by_cause: Mapping[str, Collection[str]], fatal: bool
) -> Problem | None:
    """Report the classes that training has nothing to learn from. If that is all of them, return the problem."""
    causes = []
    for cause, learnable in learnable_by_cause.items():
        if lacking := [name for name in classes if name not in learnable]:
            causes.append(f"{shorten(', '.join(lacking), 120)}: {cause}")
            classes = [name for name in classes if name in learnable]
    if not causes:
        return None
    message = f"training has nothing to learn from {'for these classes' if classes else 'at all'}. {'; '.join(causes)}"
    tree.report("", message, fatal=fatal and not classes)
    return None if classes else tree.problems[-1]


def check_duplicates(
    tree: FileTree, index: DatasetIndex, splits: Mapping[str, np.ndarray], is_single_label: bool
) -> None:
    """Warn of the same image in two splits, or under two classes."""
    first_seen: dict[bytes, tuple[int, str]] = {}
    for split, image_indices in splits.items():
        for image_index in image_indices.tolist():
            source = index.store.source(index.files[image_index])
            content = Path(source).read_bytes() if isinstance(source, str) else bytes(source)
            first, first_split = first_seen.setdefault(hashlib.sha256(content).digest(), (image_index, split))
            if first == image_index:
                continue
            conflicts = []
            if first_split != split:
                conflicts.append(f"in both {first_split} and {split}")
            if is_single_label and index.truth(first).labels != index.truth(image_index).labels:
                conflicts.append("under two classes")
            if conflicts:
                message = f"the same image as {index.files[first]}, {' and '.join(conflicts)}"
                tree.warn(index.files[image_index], message)
