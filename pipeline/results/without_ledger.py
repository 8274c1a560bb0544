"""Recognising our files in a results folder that has no ledger: a copy, or one that version 0.1 wrote.

A file is ours if it starts as ours do, or if such a file lists it. When in doubt, it is the user's.
"""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from pipeline.config.choices import NCNN, TARGETS
from pipeline.results import names
from pipeline.results.names import EVAL, PREDICT, REFUSED, SNAPSHOTS, TENSORBOARD_DIR

HEADERS = {
    names.LOCK: rb"\Z",
    names.PREDICT_LOCK: rb"\Z",
    names.LOG: rb"\Z|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (INFO|WARNING|ERROR) ",
    names.STEP_LOG: rb'\Z|\{"step": \d+, "epoch": \d+, "(training_losses|test_metrics)/',
    names.CONFIG: rb"VERSION: 1\nPIPELINE:\n  SEED: \d+\n  CLASS: ",
    names.SUMMARY: rb"epoch,step,lr,loss/",
    names.REPORT: rb"(?s)<!doctype html>.*: edgepipe report</title>",
    names.CHECK: rb'\{\n "splits": ',
    names.SPLIT: rb'\{\n "[^"]+": \[\n  "',
    names.THROUGHPUT: rb'\{\n "parameters": ',
    names.KFOLD_SUMMARY: rb'\{\n "folds": ',
    names.HELD_OUT: rb"\[\n \d",
    names.WANDB_ID: rb"[0-9a-f]{8}\Z",
    names.METRICS: rb'\{\}\n|\{\n "',
    names.EVAL_RUN: rb'\{\n "weights": ',
    names.VERDICT: rb'\{\n "metric": ',
    names.DETAILS: rb'\{\n "curves": ',
    names.PREDICTIONS: rb'\[\n\{"file": ',
    names.COCO_RESULTS: rb'\[\n(\{"image_id": |\])',
    names.SCORES: rb"(?s)PK.{28}scores\.npy",
    **{names.for_target(names.PROOF, target): rb'\{\n "passed": ' for target in TARGETS},
}
HEADER_PATHS = rf"(({EVAL}(/[^/]+)?|{PREDICT}|{REFUSED})/)?[^/]+"
GROWING_PATHS = rf"{SNAPSHOTS}/.*(_\d+|_best\w*)\.pth|{TENSORBOARD_DIR}/events\.out\.tfevents\..*\.\d{{4}}"
GROWING_PATHS += rf"|{EVAL}/([^/]+/)?{names.CACHE}"
V01_SOURCES = ("CMakeLists.txt", "EdgePipe.java", "edgepipe.h", "jni.cpp", "main.cpp")  # its proofs don't list them
BUNDLE_COPY_SECONDS = 60  # a bundle's files are copied into place in any order, so some are newer than its proof


def find_result_files(root: Path) -> Iterator[tuple[str, bool]]:
    """Yield the name of each file of ours, and whether its content may change without it ceasing to be ours."""
    listed = []
    for proof in filter(has_our_header, (root / folder / names.PROOF for folder in ("", *names.BUNDLE_DIRS))):
        written = proof.stat().st_mtime + BUNDLE_COPY_SECONDS
        listed += _listed_by(proof, _bundle_files, written) + _listed_by(proof, _onnx_files, written, root)
    if _read_header(root / names.LOG) and has_our_header(root / names.LOG):
        folders = SNAPSHOTS, TENSORBOARD_DIR, EVAL, PREDICT, REFUSED
        nested = (path for folder in folders for path in (root / folder).rglob("*"))
        for path in filter(Path.is_file, [*root.iterdir(), *nested]):
            name = path.relative_to(root).as_posix()
            if re.fullmatch(GROWING_PATHS, name) and (zipfile.is_zipfile(path) or b"brain.Event" in _read_header(path)):
                yield name, True
            elif re.fullmatch(HEADER_PATHS, name) and has_our_header(path):
                yield name, False
                written = max(path.stat().st_mtime, (root / names.LOG).stat().st_mtime)  # a run logs its end
                if path.name == names.CHECK:
                    listed += _listed_by(path, lambda _: [names.CHECK_SHEET], written)
                elif path.name == names.PREDICTIONS:
                    listed += _listed_by(path, _predict_files if name.startswith(PREDICT) else _eval_files, written)
                    listed += _listed_by(path.with_name(names.DETAILS), _worst_images, written)
    yield from ((path.relative_to(root).as_posix(), False) for path in listed)


def has_our_header(path: Path) -> bool:
    return path.name in HEADERS and bool(re.match(HEADERS[path.name], _read_header(path)))


def is_snapshot(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        return b"format_version" in archive.open("archive/data.pkl").read(64)
    return False


def is_inside(name: str) -> bool:
    """Return whether a name that was read from a file stays inside its folder."""
    return not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts


def _read_header(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(1024)
    return b"?"  # which no header matches


def _listed_by(
    listing: Path, list_names: Callable[[Any], Iterable[str]], written: float, folder: Path | None = None
) -> list[Path]:
    """Return the files that a JSON file names, but for those that were changed after the time `written`."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        listed = filter(is_inside, list_names(json.loads(listing.read_bytes())))
        paths = ((folder or listing.parent) / name for name in listed)
        return [path for path in paths if os.path.isfile(path) and path.stat().st_mtime <= written]
    return []


def _bundle_files(proof: dict[str, Any]) -> list[str]:
    files = proof.get("files", [])
    sources = proof.get("sources", V01_SOURCES) if files else []
    return [names.PROOF, *files, *(name if "/" in name else f"cpp/{name}" for name in sources)]


def _onnx_files(proof: dict[str, Any]) -> list[str]:
    if "onnx" not in proof or proof.get("runtime", NCNN) != NCNN:
        return []
    return [name.removesuffix(".json") + ".onnx" for name in proof["files"] if name.endswith(".json")]


def _worst_images(details: dict[str, Any]) -> list[str]:
    return [f"{names.WORST}/{number}.jpg" for number in range(len(details["worst"]))]


def _eval_files(predictions: list[dict[str, Any]]) -> Iterator[str]:
    for index, prediction in enumerate(predictions):
        yield f"{names.VIS}/{names.vis_image_name(index, prediction['file'])}"
        yield f"{names.KITTI_RESULTS}/{Path(prediction['file']).stem}.txt"


def _predict_files(predictions: list[dict[str, Any]]) -> Iterator[str]:
    yield "labels/classes.txt"  # PREDICT.YOLO_LABELS, now retired, wrote there
    for prediction in predictions:
        image = PurePosixPath(prediction["file"])
        yield names.annotated_image_name(str(image))
        yield f"{image.parent}.mp4"
        yield f"labels/{image.with_suffix('.txt')}"
        if "outputs" in prediction:
            yield f"{image}.npz"
