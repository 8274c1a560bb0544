"""Detecting a folder's label format from its files' names and first bytes, and so the shipped config that reads it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from pipeline.data.folder.file_tree import HEAD_BYTES, FileTree
from pipeline.data.folder.names import (
    GOOD_FOLDER,
    PHOTO_FOLDER,
    canonical_split,
    folder_of,
    is_image,
    is_in_folder,
    stem,
)
from pipeline.data.formats import FORMATS
from pipeline.data.formats.class_lists import find_tag_lists, is_image_list, why_not_class_list
from pipeline.data.formats.format import LabelFormat, sample_files
from pipeline.data.formats.mask_files import find_instance_masks
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.formats.tfrecord import SHARD_NAME
from pipeline.errors import UsageError
from pipeline.tasks.registry import TASKS

NOT_LABELS = ("notes.json",)  # Label Studio's list of classes in a YOLO export, which starts as a COCO file does
JSON_HEAD_BYTES = 65536
IDX_FILE = re.compile(r"idx3.ubyte")
CLASS_LABELS = "a class for each image"
MAX_MASK_COLOURS = 32
MAX_OPENED_PIXELS = 30_000_000
MAX_OPENED_PAIRS = 3  # of images, for each pair of folders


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
        candidates.append(_candidate("masks", description="masks"))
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


def _trains_on_good_only(tree: FileTree) -> bool:
    """Return whether the layout is MVTec's: train/good/, and no other class beside it."""
    if not any(is_in_folder(f"{folder}/", GOOD_FOLDER) for folder in set(map(folder_of, tree.files))):
        return False
    train_photos = [file for file in tree.photos() if tree.split_from_folder(file) == ("train",)]
    return bool(train_photos) and all(is_in_folder(file, GOOD_FOLDER) for file in train_photos)


def _find_candidates(tree: FileTree) -> list[Candidate]:
    if _trains_on_good_only(tree):
        others = [candidate._replace(is_default=False) for candidate in find_label_candidates(tree)]
        return [_candidate("anomaly", "only good parts to train on"), *others]
    if candidates := find_label_candidates(tree):
        return candidates
    if any(map(IDX_FILE.search, tree.files)):
        return [Candidate("classes", "mnist.yml", "IDX files")]
    has_classes, objection = _guess_classification(tree)
    return [_candidate("classes", CLASS_LABELS, is_default=not objection)] if has_classes else []


def _candidates_on_request(tree: FileTree, root: Path, task: str, evident: set[str]) -> list[Candidate]:
    """Return the candidates, beyond the evident tasks, that only --task can choose."""
    candidates = []
    if task == "classes" and task not in evident and _guess_classification(tree)[0]:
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
    if objection := _guess_classification(tree)[1]:
        lines.append(f"It is not taken for {CLASS_LABELS}, since {objection}.")
    if task_flags:
        lines.append(f"If that is what it holds all the same, add {task_flags}.")
    return "\n  ".join([*lines, "docs/data.md lists the layouts."])


def _guess_classification(tree: FileTree) -> tuple[bool, str]:
    """Return whether the folder can be read as a class for each image, and what speaks against that, or ''.

    Any tree of photos could be, so this guess needs evidence.
    """
    if any(map(SHARD_NAME.search, tree.files)):
        return True, ""
    lists = [file for file in sample_files(tree.files_ending(".csv", ".txt")) if is_image_list(tree, file)]
    objections = [why_not_class_list(tree, file) for file in lists]
    if "" in objections:
        return True, ""
    folder_names = {folder_of(file).rpartition("/")[2] for file in tree.photos()}
    classes = [name for name in folder_names if name and not PHOTO_FOLDER.fullmatch(name)]
    if len(classes) < 2 or all(canonical_split(name) in tree.split_names for name in classes):
        return False, f"{lists[0]} {objections[0]}" if lists else ""
    return True, _describe_unknown_labels(tree) or _describe_unnamed_masks(tree)


def _describe_unknown_labels(tree: FileTree) -> str:
    """Return an objection if most photos have a file that holds numbers, as boxes or keypoints would be; else ''."""
    sidecars = [file for file in tree.files if not is_image(file) and tree.has_photo(file)]
    if 2 * len(set(map(stem, sidecars))) < len(tree.photos_by_stem):
        return ""
    heads = [tree.head(file) for file in sample_files(sidecars)]
    num_numeric = sum(b"\0" in head or len(re.findall(rb"\d[\d.]*", head)) >= 4 for head in heads)
    if 2 * num_numeric <= len(heads):
        return ""
    return f"its photos have label files of an unknown format, such as {sidecars[0]}"


def _describe_unnamed_masks(tree: FileTree) -> str:
    """Return an objection if one folder's images look like masks of another's with the same names; else ''."""
    pairs_by_folders = defaultdict(list)
    for first, *others in tree.photos_by_stem.values():
        for other in others[:MAX_OPENED_PAIRS]:
            pairs_by_folders[folder_of(first), folder_of(other)].append((first, other))
    for pairs in list(pairs_by_folders.values())[: 3 * MAX_OPENED_PAIRS]:
        verdicts = {tuple(_looks_like_mask(tree.path(file)) for file in pair) for pair in pairs[:MAX_OPENED_PAIRS]}
        if verdicts in ({(True, False)}, {(False, True)}):
            photo, mask = pairs[0] if verdicts == {(False, True)} else pairs[0][::-1]
            return f"{mask} looks like a mask of {photo}; for masks, name the two folders images and masks"
    return ""


def _looks_like_mask(path: str) -> bool | None:
    """Return whether an image has as few colours as a mask, or None if that can't be told."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_OPENED_PIXELS:
                return None
            return image.format != "JPEG" and image.convert("RGB").getcolors(MAX_MASK_COLOURS) is not None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
