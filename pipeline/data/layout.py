"""The tasks that a folder's labels allow, and so the shipped config that reads it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from pipeline.data.dead_ends import describe_file, describe_unknown_layout, is_unlabelled, require_data
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import REVIEW_SUFFIX
from pipeline.data.folder.parts import recognise_parts
from pipeline.data.formats.class_folders import open_archive
from pipeline.data.formats.class_lists import try_list
from pipeline.data.formats.format import LabelFormat
from pipeline.data.formats.image_labels import Guess, guess_image_labels
from pipeline.data.formats.instance_masks import do_masks_number_objects, find_instance_masks
from pipeline.data.formats.recognition import detect_formats, find_kinds
from pipeline.data.formats.reviewed import with_reviews
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.formats.tfrecord import SHARD_NAME
from pipeline.errors import UsageError
from pipeline.tasks.registry import TASKS

IDX_FILE = re.compile(r"idx3.ubyte")
CLASS_LABELS = "a class for each image"
TAG_LABELS = "tags for each image"


class Candidate(NamedTuple):
    """A task that a folder could serve, with the config that would read it."""

    task: str
    config: str
    description: str  # of the labels, for messages
    is_default: bool = True  # whether the folder gets it without --task
    label_format: LabelFormat | None = None  # if its labels are files of one


class AmbiguousLayoutError(UsageError):
    """A folder can be read in several ways, of which the user must choose one."""

    def __init__(self, root: Path, candidates: Sequence[Candidate]) -> None:
        super().__init__(root, candidates)
        self.root, self.candidates = root, candidates

    def describe(self, how_to_choose: Callable[[Candidate], str]) -> str:
        ways = "; ".join(f"{how_to_choose(way)} for its {way.description}" for way in self.candidates)
        return f"{self.root} can be read in {len(self.candidates)} ways, so choose one: {ways}"

    def __str__(self) -> str:
        return self.describe(lambda way: f"--cfg {way.config}")


class ConfigChoice(NamedTuple):
    task: str
    config: str
    note: str  # for the user: what was found and chosen, and which other tasks the labels allow


def detect_config(root: Path, task: str, columns: Mapping[str, str | None] | None = None) -> ConfigChoice:
    """Return the config of `choose_candidate`'s choice, with a note that tells the user of it."""
    chosen, others = choose_candidate(root, task, columns)
    if not chosen.description:
        return ConfigChoice(task, chosen.config, f"For --task {task}, the config is {chosen.config}.")
    note = f"{root} holds {chosen.description}, so the config is {chosen.config}."
    if others and not task:
        note += f" They also serve --task {', '.join(dict.fromkeys(other.task for other in others))}."
    return ConfigChoice(chosen.task, chosen.config, note)


def choose_candidate(
    root: Path, task: str, columns: Mapping[str, str | None] | None = None
) -> tuple[Candidate, list[Candidate]]:
    """Return the one way to read a folder, or a list of images, for that task, and the others. '' is its default task.

    A task that is asked for gets its config whatever a sample of the files shows, so only its reader can refuse it.
    `columns` is DATA.COLUMNS.
    """
    require_data(root)
    tree = FileTree(root)
    tree.columns = columns or {}
    candidates = _find_file_candidates(tree) if root.is_file() else _find_candidates(tree)
    fitting = [candidate for candidate in candidates if (candidate.task == task if task else candidate.is_default)]
    others = [other for other in candidates if other not in fitting]
    if len(fitting) > 1:
        raise AmbiguousLayoutError(root, fitting)
    if not (fitting or task):
        raise UsageError(describe_unknown_layout(tree, _task_flags(others)))
    return fitting[0] if fitting else _candidate(task, ""), others


def may_label_images(file: Path) -> bool:
    """Return whether a file is named as one that is a dataset by itself: a zip archive, a list or a shard."""
    return file.name.lower().endswith((".zip", ".csv", ".txt")) or bool(SHARD_NAME.search(file.name))


def find_fitting_configs(root: Path) -> list[str]:
    """Return every shipped config that can read the folder."""
    return [candidate.config for candidate in _find_candidates(FileTree(root))] if root.is_dir() else []


def read_task_labels(tree: FileTree, task: str, stand_ins: Collection[str] = ()) -> Iterator[ImageEntry]:
    """Read the one format in the folder that has shapes for the task or, failing those, of the kinds in `stand_ins`."""
    kinds, findings = set(TASKS[task].shapes), detect_formats(tree)
    formats = [fmt for fmt, finding in findings.items() if kinds & finding.kinds]
    if len(formats) > 1:
        titles = " and ".join(fmt.title for fmt in formats)
        raise UsageError(f"{tree.root} holds both {titles} labels; give a folder with only one kind")
    if not formats and len(findings) != 1:
        refuse_task(tree, task)
    (fmt,) = formats or findings  # the files outside the sample may well have such shapes
    return require_shapes(read_labels(tree, fmt), tree, task, stand_ins)


def read_labels(tree: FileTree, label_format: LabelFormat) -> Iterable[ImageEntry]:
    """Read a folder's files of that format, and the reviews that lie in it."""
    return with_reviews(tree, label_format.read(tree, tree.files_ending(label_format.suffix)))


def require_shapes(
    entries: Iterable[ImageEntry], tree: FileTree, task: str, stand_ins: Collection[str] = ()
) -> Iterator[ImageEntry]:
    """Yield the entries, and refuse them at the end if none had a shape for the task."""
    usable, seen, num_entries = {*TASKS[task].shapes, *stand_ins}, set[str](), 0
    for entry in entries:
        num_entries += 1
        if not seen & usable:
            seen |= find_kinds([entry], tree.metadata) if entry.shapes else set()
        yield entry
    if seen & usable or tree.faults or not num_entries:
        return
    if seen:
        refuse_task(tree, task)
    tree.report(
        "", f"there is nothing to learn from at all: the labels of its {num_entries} images have no annotations"
    )


def refuse_task(tree: FileTree, task: str) -> NoReturn:
    """Raise an error that says what the folder holds, and which tasks that allows."""
    candidates = [candidate for candidate in _find_candidates(tree) if candidate.task != task]
    defaults = [candidate for candidate in candidates if candidate.is_default]
    if not defaults:
        raise UsageError(describe_unknown_layout(tree, _task_flags(candidates)))
    labels, configs = _describe(defaults)
    allowed = f"they allow {_task_flags(candidates)}. For a config, use {configs}"
    raise UsageError(f"{tree.root} holds {labels}, which don't serve --task {task}; {allowed}")


def refuse_another_layout(tree: FileTree, expected: str) -> None:
    """Raise an error that names the right config, if the folder holds other labels than those expected, or none."""
    if defaults := [candidate for candidate in _find_candidates(tree) if candidate.is_default]:
        labels, configs = _describe(defaults)
        raise UsageError(f"{tree.root} holds {labels}, not {expected}; use {configs}")
    if is_unlabelled(tree):
        raise UsageError(describe_unknown_layout(tree, ""))


def find_label_candidates(tree: FileTree) -> list[Candidate]:
    """Return the candidates that the folder's label files and masks allow, one for each config."""
    candidates = []
    for fmt, finding in detect_formats(tree).items():
        defaults = fmt.default_tasks(finding.kinds, finding.files)
        for task, spec in TASKS.items():
            has_several_tags = task == "classes" and "tags" in defaults
            if task in defaults or (finding.kinds.intersection(spec.shapes) and not has_several_tags):
                config = f"{fmt.name}.yml" if spec.config_follows_format else spec.config
                candidates.append(Candidate(task, config, f"{fmt.title} {spec.labels_noun}", task in defaults, fmt))
    if tree.masks or find_instance_masks(tree):
        are_objects = do_masks_number_objects(tree)
        description = "masks that number their objects" if are_objects else "masks"
        is_default = are_objects and (bool(tree.masks) or not candidates)
        candidates.append(_candidate("instances", description, is_default=is_default))
        if tree.masks:
            candidates.append(_candidate("masks", description, is_default=not are_objects))
    candidates.sort(key=lambda candidate: candidate.is_default)  # so that a default one wins its config
    return list({candidate.config: candidate for candidate in candidates}.values())


def _candidate(task: str, description: str, *, is_default: bool = True) -> Candidate:
    return Candidate(task, TASKS[task].config, description, is_default)


def _task_flags(candidates: Iterable[Candidate]) -> str:
    return " or ".join(dict.fromkeys(f"--task {candidate.task}" for candidate in candidates))


def _describe(candidates: Collection[Candidate]) -> tuple[str, str]:
    """Return the candidates' labels in words, and the flags that give their configs."""
    labels = " and ".join(candidate.description for candidate in candidates)
    return labels, " or ".join(f"--cfg {candidate.config}" for candidate in candidates)


def _find_candidates(tree: FileTree) -> list[Candidate]:
    if not tree.files_ending(REVIEW_SUFFIX) and (description := recognise_parts(tree)):
        others = [candidate._replace(is_default=False) for candidate in find_label_candidates(tree)]
        return [_candidate("anomaly", description), *others]
    if candidates := find_label_candidates(tree):
        return candidates
    if any(map(IDX_FILE.search, tree.files)):
        return [Candidate("classes", "mnist.yml", "IDX files")]
    guess = guess_image_labels(tree)
    return _image_label_candidates(guess) if guess.is_possible else []


def _find_file_candidates(tree: FileTree) -> list[Candidate]:
    """Return the candidates for data that is one file: a list of images, an archive or a shard."""
    file = tree.root
    if file.suffix.lower() == ".zip" and open_archive(FileTree(file)) is None:
        raise UsageError(describe_file(file))
    tree.narrow_to(file.parent)
    tree.files = [file.name]
    if not may_label_images(file) or detect_formats(tree):
        raise UsageError(describe_file(file))
    finding = try_list(tree, file.name) if file.suffix.lower() in (".csv", ".txt") else None
    return _image_label_candidates(Guess(True, are_tags=bool(finding and finding.has_tags)))


def _image_label_candidates(guess: Guess) -> list[Candidate]:
    if guess.are_tags:
        return [_candidate("tags", TAG_LABELS)]
    classes = _candidate("classes", CLASS_LABELS, is_default=not guess.objection)
    return [classes, _candidate("tags", TAG_LABELS, is_default=False)]
