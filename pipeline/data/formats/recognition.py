"""Recognising a folder's label formats, by trying each format's reader on a sample of the files."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from pipeline.data.folder.file_tree import FileTree, LabelMetadata
from pipeline.data.formats import FORMATS, cvat
from pipeline.data.formats.format import FileReader, LabelFormat, may_hold_labels, sample_files
from pipeline.data.formats.parsing import MALFORMED_ERRORS, OtherFormatError, UnreadableError, read_json, read_xml
from pipeline.data.formats.shapes import AREA_KINDS, SKELETON, TRACED, ImageEntry
from pipeline.data.formats.trial_tree import TrialTree
from pipeline.errors import Problem

LARGE_BYTES = 20_000_000
PARSERS: dict[str, Callable[[FileTree, str], object]] = {
    ".json": read_json,
    ".xml": partial(read_xml, root_tag="", max_bytes=cvat.MAX_BYTES),
}
Trial = tuple[LabelFormat, set[str]] | None  # a file's format, and its kinds of shape
# A run asks several times, and a large file takes seconds to parse. The key is its path, size and time.
_large_trials: dict[tuple[str, int, int], Trial] = {}


@dataclass
class Finding:
    """The sampled files that are in one format, and the kinds of shape in them."""

    files: list[str] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)


def detect_formats(tree: FileTree) -> dict[LabelFormat, Finding]:
    """Return each format whose reader takes some of a sample of the files."""
    findings: dict[LabelFormat, Finding] = {}
    for suffix, files in _sample_label_files(tree).items():
        trees = {fmt: TrialTree(tree) for fmt in FORMATS if fmt.suffix == suffix}
        readers = {fmt: (fmt.file_reader(own), own.metadata) for fmt, own in trees.items()}
        versions = {file: _version(tree, file) for file in files}
        for file in sorted(files, key=lambda file: versions[file][1] > LARGE_BYTES):
            if versions[file][1] <= LARGE_BYTES:
                trial = _try_readers(readers, file)
            elif sibling := next((findings[fmt] for fmt in readers if fmt in findings), None):
                sibling.files.append(file)  # another split of the same export
                continue
            elif (trial := _large_trials.get(versions[file])) is None:
                trial = _large_trials[versions[file]] = _try_readers(readers, file)
            if trial:
                fmt, kinds = trial
                finding = findings.setdefault(fmt, Finding())
                finding.files.append(file)
                finding.kinds |= kinds
    return findings


def find_unreadable(tree: FileTree) -> list[Problem]:
    """Return the faults of the sampled files that may hold labels, but that no reader can even parse."""
    trial_tree = TrialTree(tree)
    for suffix, files in _sample_label_files(tree).items():
        for file in filter(partial(may_hold_labels, tree), files):
            try:
                PARSERS.get(suffix, FileTree.read_text)(trial_tree, file)
            except UnreadableError as error:
                trial_tree.report(file, str(error), error.lineno)
            except OtherFormatError:
                continue
    return trial_tree.faults


def find_kinds(entries: Iterable[ImageEntry], metadata: LabelMetadata) -> set[str]:
    """Return the kinds of shape in the entries. Keypoints count also where the labels only name them."""
    kinds = set()
    for shape in (shape for entry in entries for shape in entry.shapes):
        kinds.add(shape.kind)
        if shape.is_traced:
            kinds.add(TRACED)
        if shape.keypoints is not None and shape.kind in AREA_KINDS:
            kinds.add(SKELETON)
    return kinds | {SKELETON} if metadata.keypoint_lists else kinds


def _sample_label_files(tree: FileTree) -> dict[str, list[str]]:
    samples = {}
    for suffix in dict.fromkeys(fmt.suffix for fmt in FORMATS):
        files = tree.files_ending(suffix)
        if suffix == ".txt":  # lists and notes are text files too
            files = list(filter(tree.has_photo, files)) or files
        if files:
            samples[suffix] = sample_files(files)
    return samples


def _version(tree: FileTree, file: str) -> tuple[str, int, int]:
    path = os.path.abspath(tree.path(file))
    with suppress(OSError):
        status = os.stat(path)
        return path, status.st_size, status.st_mtime_ns
    return path, 0, 0


def _try_readers(readers: Mapping[LabelFormat, tuple[FileReader, LabelMetadata]], file: str) -> Trial:
    for fmt, (read, metadata) in readers.items():
        try:
            return fmt, find_kinds(read(file), metadata)
        except (OtherFormatError, UnreadableError):  # the next reader may allow a larger file
            continue
        except MALFORMED_ERRORS:  # it has the format's outline, and reading it in earnest will report the fault
            return fmt, set()
    return None
