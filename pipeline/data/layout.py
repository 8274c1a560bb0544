"""Detecting a folder's label format from its files' names and first bytes, and so the shipped config that reads it."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pipeline.data.folder.anomaly_folders import trains_on_good_only
from pipeline.data.folder.class_folders import guess_classification
from pipeline.data.folder.file_tree import HEAD_BYTES, FileTree
from pipeline.data.formats import FORMATS
from pipeline.data.formats.entry import ImageEntry
from pipeline.data.formats.format import LabelFormat, sample_files
from pipeline.data.formats.instance_files import find_instance_masks
from pipeline.data.formats.tag_lists import find_tag_lists
from pipeline.errors import UsageError
from pipeline.tasks.registry import TASKS

NOT_LABELS = ("notes.json",)  # Label Studio's list of classes in a YOLO export, which starts as a COCO file does
JSON_HEAD_BYTES = 65536
IDX_FILE = re.compile(r"idx3.ubyte")
CLASS_LABELS = "a class for each image"


class Candidate(NamedTuple):
    """A task that a folder could serve, with the config that would read it."""

    task: str
    config: str
    description: str  # of the labels, for messages
    is_default: bool = True  # whether the folder gets it without --task


class ConfigChoice(NamedTuple):
    task: str
    config: str
    note: str  # for the user: what was found and chosen, and which other tasks the labels allow


def detect_config(root: Path, task: str) -> ConfigChoice:
    """Return the one config that reads a folder, or a file of class labels, for that task. '' is its default task."""
    if not root.exists():
        raise UsageError(f"the data {root} doesn't exist; give its folder with --data DIR")
    tree = FileTree(root.parent if root.is_file() else root)
    if root.is_file() and _detect_file_format(tree, root.name):
        raise UsageError(f"{root} is a label file; give --data the folder that holds it and the images")
    candidates = [_candidate("classes", CLASS_LABELS)] if root.is_file() else _find_candidates(tree)
    candidates += _candidates_on_request(tree, root, task, {candidate.task for candidate in candidates})

    fitting = [candidate for candidate in candidates if (candidate.task == task if task else candidate.is_default)]
    if len(fitting) > 1:
        ways = "; ".join(f"--cfg {candidate.config} for its {candidate.description}" for candidate in fitting)
        raise UsageError(f"{root} can be read in {len(fitting)} ways, so choose one: {ways}")
    others = " or ".join(dict.fromkeys(f"--task {other.task}" for other in candidates if other not in fitting))
    if not fitting and task and candidates:
        labels = candidates[-1].description
        raise UsageError(f"{root} holds {labels}, which don't serve --task {task}; they allow {others}")
    if not fitting:
        raise UsageError(_describe_unknown_layout(tree, others))
    chosen = fitting[0]
    note = f"{root} holds {chosen.description}, so the config is {chosen.config}."
    return ConfigChoice(chosen.task, chosen.config, f"{note} They also serve {others}." if others else note)


def find_fitting_configs(root: Path) -> list[str]:
    """Return every shipped config that can read the folder."""
    return [candidate.config for candidate in _find_candidates(FileTree(root))] if root.is_dir() else []


def detect_formats(tree: FileTree) -> dict[LabelFormat, list[str]]:
    """Return each format that some of a sample of the files are in, with those files."""
    formats: dict[LabelFormat, list[str]] = {}
    for suffix in dict.fromkeys(fmt.suffix for fmt in FORMATS):
        files = tree.files_ending(suffix)
        if suffix == ".txt":  # lists and notes are text files too
            files = list(filter(tree.has_photo, files)) or files
        for file in sample_files(files):
            if fmt := _detect_file_format(tree, file):
                formats.setdefault(fmt, []).append(file)
    return formats


def read_format(tree: FileTree, fmt: LabelFormat) -> Iterable[ImageEntry]:
    """Read the files of a format's suffix, but for those that show themselves to be something else."""
    files = [file for file in tree.files_ending(fmt.suffix) if not file.endswith(NOT_LABELS)]

    def is_in_format(file: str) -> bool:
        detected = _detect_file_format(tree, file)
        if detected is None:  # it may be broken, which the reader must say
            return tree.has_photo(file) or len(files) == 1
        return detected is fmt

    return fmt.read(tree, files if fmt.picks_its_files else list(filter(is_in_format, files)))


def read_task_labels(tree: FileTree, task: str) -> Iterable[ImageEntry]:
    """Read the one format in the folder that has shapes for the task."""
    kinds, noun = set(TASKS[task].shapes), TASKS[task].labels_noun
    capable = {fmt: files for fmt, files in detect_formats(tree).items() if kinds.intersection(fmt.readable_kinds)}
    formats = [fmt for fmt, files in capable.items() if kinds & fmt.detect_kinds(tree, files)] or list(capable)
    if not formats:
        refuse_another_layout(tree, noun)
        raise UsageError(f"{tree.root} holds no {noun} in a layout that edgepipe knows; docs/data.md lists them")
    if len(formats) > 1:
        titles = " and ".join(fmt.title for fmt in formats)
        raise UsageError(f"{tree.root} holds both {titles} labels; give --data a folder with only one kind")
    return read_format(tree, formats[0])


def refuse_another_layout(tree: FileTree, expected: str) -> None:
    """Raise an error that names the right config, if the folder holds other labels than those expected."""
    if defaults := [candidate for candidate in _find_candidates(tree) if candidate.is_default]:
        labels = " and ".join(candidate.description for candidate in defaults)
        advice = " or ".join(f"--cfg {candidate.config}" for candidate in defaults)
        raise UsageError(f"{tree.root} holds {labels}, not {expected}; use {advice}")


def find_label_candidates(tree: FileTree) -> list[Candidate]:
    """Return the candidates that the folder's label files and masks allow, one for each config."""
    candidates = []
    for fmt, files in detect_formats(tree).items():
        kinds = fmt.detect_kinds(tree, files)
        defaults = fmt.default_tasks(kinds, files)
        for task, spec in TASKS.items():
            if task in defaults or kinds.intersection(spec.shapes):
                config = f"{fmt.name}.yml" if spec.config_follows_format else spec.config
                candidates.append(Candidate(task, config, f"{fmt.title} {spec.labels_noun}", task in defaults))
    if tree.masks:
        candidates.append(_candidate("masks", "masks"))
    candidates.sort(key=lambda candidate: candidate.is_default)  # so that a default one wins its config
    return list({candidate.config: candidate for candidate in candidates}.values())


def _detect_file_format(tree: FileTree, file: str) -> LabelFormat | None:
    if file.endswith(NOT_LABELS):
        return None
    head = tree.head(file, JSON_HEAD_BYTES if file.lower().endswith(".json") else HEAD_BYTES)
    head = head.replace(b"\0", b"").lstrip(b"\xff\xfe")  # UTF-16
    return next((fmt for fmt in FORMATS if file.lower().endswith(fmt.suffix) and fmt.recognises(head)), None)


def _candidate(task: str, description: str, *, is_default: bool = True) -> Candidate:
    return Candidate(task, TASKS[task].config, description, is_default)


def _find_candidates(tree: FileTree) -> list[Candidate]:
    """Return every candidate that there is evidence for."""
    if trains_on_good_only(tree):
        others = [candidate._replace(is_default=False) for candidate in find_label_candidates(tree)]
        return [_candidate("anomaly", "only good parts to train on"), *others]
    if candidates := find_label_candidates(tree):
        return candidates
    if any(map(IDX_FILE.search, tree.files)):
        return [Candidate("classes", "mnist.yml", "IDX files")]
    has_classes, objection = guess_classification(tree)
    return [_candidate("classes", CLASS_LABELS, is_default=not objection)] if has_classes else []


def _candidates_on_request(tree: FileTree, root: Path, task: str, evident: set[str]) -> list[Candidate]:
    """Return the candidates, beyond the evident tasks, that only --task can choose."""
    candidates = []
    if task == "classes" and task not in evident and guess_classification(tree)[0]:
        candidates.append(_candidate(task, CLASS_LABELS))
        evident = evident | {task}
    if task == "anomaly" and task not in evident and tree.photos():
        candidates.append(_candidate(task, "photos of good parts"))
    if "instances" not in evident and (tree.masks or find_instance_masks(tree)):
        candidates.append(_candidate("instances", "masks", is_default=False))
    has_classes = "classes" in evident and not any(map(IDX_FILE.search, tree.files))
    if "tags" not in evident and (root.is_file() or has_classes or find_tag_lists(tree)):
        candidates.append(_candidate("tags", "labels for whole images", is_default=False))
    return candidates


def _describe_unknown_layout(tree: FileTree, task_flags: str) -> str:
    suffixes = Counter(Path(file).suffix.lower() or "other" for file in tree.files)
    counts = ", ".join(f"{count} {suffix}" for suffix, count in suffixes.most_common(6)) or "no"
    lines = [f"{tree.root} holds no labels that edgepipe knows, nor plain folders of classes. It has {counts} files."]
    if objection := guess_classification(tree)[1]:
        lines.append(f"It is not taken for {CLASS_LABELS}, since {objection}.")
    if task_flags:
        lines.append(f"If that is what it holds all the same, add {task_flags}.")
    return "\n  ".join([*lines, "docs/data.md lists the layouts."])
