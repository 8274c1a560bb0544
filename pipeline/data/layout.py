"""What kind of labels a folder holds, by its files' names and first bytes, and so which shipped config reads it."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pipeline.data.folder.class_evidence import classes_or_doubt
from pipeline.data.folder.good_parts import has_only_good_to_train_on
from pipeline.data.folder.names import stem
from pipeline.data.folder.tree import Tree
from pipeline.data.formats import FORMATS
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Format, sampled
from pipeline.data.formats.instance_files import instance_files
from pipeline.data.formats.tag_lists import tag_lists
from pipeline.errors import UsageError
from pipeline.tasks.registry import TASKS

NOT_LABELS = ("notes.json",)  # Label Studio's list of classes in a YOLO export, which starts as a COCO file does
IDX = re.compile(r"idx3.ubyte")


class Reading(NamedTuple):
    """A way to read a folder."""

    task: str
    config: str
    what: str
    is_usual: bool = True  # whether the folder gets it unasked


class Choice(NamedTuple):
    task: str
    config: str
    note: str  # for the user: what was found and chosen, and which other tasks the labels allow


def format_of(tree: Tree, file: str) -> Format | None:
    if file.endswith(NOT_LABELS):
        return None
    length = 65536 if file.lower().endswith(".json") else 4096
    head = tree.head(file, length).replace(b"\0", b"").lstrip(b"\xff\xfe")
    return next((each for each in FORMATS if file.lower().endswith(each.suffix) and each.recognises(head)), None)


def _sampled_files(tree: Tree) -> dict[Format, list[str]]:
    """Each format that some of the files look like, with those files."""
    found: dict[Format, list[str]] = {}
    for suffix in dict.fromkeys(each.suffix for each in FORMATS):
        files = tree.ending(suffix)
        if suffix == ".txt":  # lists and notes are text files too
            files = [file for file in files if stem(file) in tree.images] or files
        for file in sampled(files):
            if own := format_of(tree, file):
                found.setdefault(own, []).append(file)
    return found


def label_formats(tree: Tree) -> list[Format]:
    return list(_sampled_files(tree))


def read_labels(tree: Tree, wanted: Format) -> Iterable[Entry]:
    """Reads the files of a format's suffix, but for those that show themselves to be something else."""
    files = [file for file in tree.ending(wanted.suffix) if not file.endswith(NOT_LABELS)]

    def is_own(file: str) -> bool:
        found = format_of(tree, file)
        return found is wanted or (found is None and (stem(file) in tree.images or len(files) == 1))  # or is broken

    return wanted.read(tree, list(filter(is_own, files)) if wanted.shares_suffix else files)


def read_for(tree: Tree, task: str) -> Iterable[Entry]:
    """Reads the one format in the folder that has shapes for the task."""
    shapes, wanted = set(TASKS[task].shapes), TASKS[task].labels_noun
    able = {each: files for each, files in _sampled_files(tree).items() if shapes.intersection(each.holds)}
    formats = [each for each, files in able.items() if shapes & each.kinds_in(tree, files)] or list(able)
    if not formats:
        refuse_another_layout(tree, wanted)
        raise UsageError(f"{tree.root} holds no {wanted} in a layout that edgepipe knows; docs/data.md lists them")
    if len(formats) > 1:
        titles = " and ".join(each.title for each in formats)
        raise UsageError(f"{tree.root} holds both {titles} labels; give --data a folder with only one kind")
    return read_labels(tree, formats[0])


def label_readings(tree: Tree) -> list[Reading]:
    """The ways that its label files and masks allow."""
    found = []
    for each, files in _sampled_files(tree).items():
        kinds = each.kinds_in(tree, files)
        usual = each.usual_tasks(kinds, files)
        for name, task in TASKS.items():
            if name in usual or kinds.intersection(task.shapes):
                config = f"{each.name}.yml" if task.config_follows_format else task.config
                found.append(Reading(name, config, f"{each.title} {task.labels_noun}", name in usual))
    if tree.masks:
        found.append(Reading("masks", TASKS["masks"].config, "masks"))
    return list({reading.config: reading for reading in sorted(found, key=lambda reading: reading.is_usual)}.values())


def readings(tree: Tree) -> list[Reading]:
    """Every way to read the folder that there is evidence for."""
    if has_only_good_to_train_on(tree):
        others = [reading._replace(is_usual=False) for reading in label_readings(tree)]
        return [Reading("anomaly", TASKS["anomaly"].config, "only good parts to train on"), *others]
    if found := label_readings(tree):
        return found
    if any(map(IDX.search, tree.files)):
        return [Reading("classes", "mnist.yml", "IDX files")]
    has_classes, doubt = classes_or_doubt(tree)
    return [Reading("classes", TASKS["classes"].config, "a class for each image", not doubt)] if has_classes else []


def refuse_another_layout(tree: Tree, wanted: str) -> None:
    """For a reader that doesn't find its own kind of labels."""
    if others := [reading for reading in readings(tree) if reading.is_usual]:
        advice = " or ".join(f"--cfg {reading.config}" for reading in others)
        raise UsageError(f"{tree.root} holds {' and '.join(r.what for r in others)}, not {wanted}; use {advice}")


def choose(root: Path, task: str) -> Choice:
    """The one way to read a folder, or a file of class labels: for that task or, with '', for its usual one."""
    if not root.exists():
        raise UsageError(f"the data {root} doesn't exist; give its folder with --data DIR")
    tree = Tree(root.parent if root.is_file() else root)
    if root.is_file() and format_of(tree, root.name):
        raise UsageError(f"{root} is a label file; give --data the folder that holds it and the images")
    found = (
        [Reading("classes", TASKS["classes"].config, "a class for each image")] if root.is_file() else readings(tree)
    )
    if task == "classes" and task not in (reading.task for reading in found) and classes_or_doubt(tree)[0]:
        found.append(Reading(task, TASKS[task].config, "a class for each image"))
    if task == "anomaly" and task not in (reading.task for reading in found) and tree.photos():
        found.append(Reading(task, TASKS[task].config, "photos of good parts"))
    found += _readings_on_request(tree, root, {reading.task for reading in found})
    fitting = [reading for reading in found if (reading.task == task if task else reading.is_usual)]
    if len(fitting) > 1:
        ways = "; ".join(f"--cfg {reading.config} for its {reading.what}" for reading in fitting)
        raise UsageError(f"{root} can be read in {len(fitting)} ways, so choose one: {ways}")
    others = " or ".join(dict.fromkeys(f"--task {each.task}" for each in found if each not in fitting))
    if not fitting and task and found:
        raise UsageError(f"{root} holds {found[-1].what}, which don't serve --task {task}; they allow {others}")
    if not fitting:
        raise UsageError(_what_was_seen(tree, others))
    note = f"{root} holds {fitting[0].what}, so the config is {fitting[0].config}."
    return Choice(fitting[0].task, fitting[0].config, f"{note} They also serve {others}." if others else note)


def _readings_on_request(tree: Tree, root: Path, known: set[str]) -> list[Reading]:
    """Those of pictures and tables, which only --task can tell from a segmenter's or a classifier's."""
    found = []
    if tree.masks or instance_files(tree):
        found.append(Reading("instances", TASKS["instances"].config, "masks", False))
    if root.is_file() or tag_lists(tree) or ("classes" in known and not any(map(IDX.search, tree.files))):
        found.append(Reading("tags", TASKS["tags"].config, "labels for whole images", False))
    return [reading for reading in found if reading.task not in known]


def _what_was_seen(tree: Tree, others: str) -> str:
    suffixes = Counter(Path(file).suffix.lower() or "other" for file in tree.files)
    seen = ", ".join(f"{count} {suffix}" for suffix, count in suffixes.most_common(6)) or "no"
    lines = [f"{tree.root} holds no labels that edgepipe knows, nor plain folders of classes. It has {seen} files."]
    if doubt := classes_or_doubt(tree)[1]:
        lines.append(f"It is not taken for a class for each image, since {doubt}.")
    if others:
        lines.append(f"If that is what it holds all the same, add {others}.")
    return "\n  ".join([*lines, "docs/data.md lists the layouts."])


def readers_for(root: Path) -> list[str]:
    """Every shipped config that can read the folder."""
    return [reading.config for reading in readings(Tree(root))] if root.is_dir() else []
