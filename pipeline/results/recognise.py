"""Knowing our own files by their content, in a folder with no ledger: a copy, or one that version 0.1 wrote."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from pipeline.config.choices import NCNN, TARGETS
from pipeline.imaging.drawing import as_jpeg
from pipeline.results.names import (
    BUNDLES,
    CACHE,
    CHECK,
    COCO_RESULTS,
    CONFIG,
    DETAILS,
    EVAL,
    EVENTS,
    FOLDS,
    HELD_OUT,
    KITTI_RESULTS,
    LOCK,
    LOG,
    METRICS,
    PICTURES,
    PREDICT,
    PREDICTIONS,
    PROOF,
    REFUSED,
    REPORT,
    SCORES,
    SHEET,
    SNAPSHOTS,
    SPLIT,
    STEPS,
    SUMMARY,
    TESTED,
    THROUGHPUT,
    VERDICT,
    WANDB_ID,
    WORST,
    for_target,
)

HEADS = {
    LOCK: rb"\Z",
    LOG: rb"\Z|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (INFO|WARNING|ERROR) ",
    STEPS: rb'\Z|\{"step": \d+, "epoch": \d+, "(training_losses|test_metrics)/',
    CONFIG: rb"VERSION: 1\nPIPELINE:\n  SEED: \d+\n  CLASS: ",
    SUMMARY: rb"epoch,step,lr,loss/",
    REPORT: rb"(?s)<!doctype html>.*: edgepipe report</title>",
    CHECK: rb'\{\n "splits": ',
    SPLIT: rb'\{\n "[^"]+": \[\n  "',
    THROUGHPUT: rb'\{\n "parameters": ',
    FOLDS: rb'\{\n "folds": ',
    HELD_OUT: rb"\[\n \d",
    WANDB_ID: rb"[0-9a-f]{8}\Z",
    METRICS: rb'\{\}\n|\{\n "',
    TESTED: rb'\{\n "weights": ',
    VERDICT: rb'\{\n "metric": ',
    DETAILS: rb'\{\n "curves": ',
    PREDICTIONS: rb'\[\n\{"file": ',
    COCO_RESULTS: rb'\[\n(\{"image_id": |\])',
    SCORES: rb"(?s)PK.{28}scores\.npy",
    **{for_target(PROOF, target): rb'\{\n "passed": ' for target in TARGETS},
}
PLACES = rf"(({EVAL}(/[^/]+)?|{PREDICT}|{REFUSED})/)?[^/]+"
GROWING = rf"{SNAPSHOTS}/.*(_\d+|_best\w*)\.pth|{EVENTS}/events\.out\.tfevents\..*\.\d{{4}}|{EVAL}/([^/]+/)?{CACHE}"
DRAWN = rf"{SHEET}|{EVAL}/([^/]+/)?({WORST}/\d+|{PICTURES}/\d{{5}}_.*)\.jpg|{PREDICT}/images/.*\.jpg"
CPP = ("CMakeLists.txt", "EdgePipe.java", "edgepipe.h", "jni.cpp", "main.cpp")  # for a proof that lists no `sources`


def looks_ours(path: Path) -> bool:
    return bool(re.match(HEADS[path.name], _head(path)))


def is_snapshot(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        return b"format_version" in archive.open("archive/data.pkl").read(64)
    return False


def unrecorded_results(root: Path) -> Iterator[tuple[str, bool]]:
    """The name of each file of ours, and whether its content may change without it ceasing to be ours."""
    listed = [name for folder in ("", *BUNDLES) for name in _bundle(root, folder and f"{folder}/")]
    if (root / LOG).is_file() and _head(root / LOG) and looks_ours(root / LOG):
        listed += _answers(root)
        yield from _known_by_content(root)
    yield from ((name, False) for name in listed if (root / name).is_file())


def _known_by_content(root: Path) -> Iterator[tuple[str, bool]]:
    deeper = (path for folder in (SNAPSHOTS, EVENTS, EVAL, PREDICT, REFUSED) for path in (root / folder).rglob("*"))
    for path in filter(Path.is_file, [*root.iterdir(), *deeper]):
        name = path.relative_to(root).as_posix()
        if re.fullmatch(GROWING, name) and (zipfile.is_zipfile(path) or b"brain.Event" in _head(path)):
            yield name, True
        elif re.fullmatch(DRAWN, name):
            if _is_our_jpeg(path):
                yield name, False
        elif re.fullmatch(PLACES, name) and path.name in HEADS and looks_ours(path):
            yield name, False


def _bundle(root: Path, folder: str) -> list[str]:
    """The files of the bundle in that folder, by its own list of them."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if looks_ours(root / folder / PROOF):
            proof = json.loads((root / folder / PROOF).read_bytes())
            files = [Path(name).name for name in proof.get("files", [])]
            models = [name.removesuffix(".json") + ".onnx" for name in files if name.endswith(".json")]
            if files:
                files += [f"cpp/{Path(name).name}" for name in proof.get("sources", CPP)]
            return [folder + name for name in (PROOF, *files)] + (
                models if "onnx" in proof and proof.get("runtime", NCNN) == NCNN else []
            )
    return []


def _answers(root: Path) -> list[str]:
    """The files that are named after the images in a list of predictions."""
    names = []
    for path in filter(looks_ours, [root / PREDICT / PREDICTIONS, *root.glob(f"{EVAL}/**/{PREDICTIONS}")]):
        folder = path.parent.relative_to(root).as_posix()
        with suppress(OSError, ValueError, LookupError, TypeError):
            for item in json.loads(path.read_bytes()):
                names += [f"{folder}/{name}" for name in _named_after(Path(item["file"]), "outputs" in item)]
    return list(dict.fromkeys(names))


def _named_after(image: Path, is_raw: bool) -> list[str]:
    if ".." in image.parts or image.is_absolute():
        return []
    labels = [f"labels/{image.with_suffix('.txt').as_posix()}", "labels/classes.txt"]
    names = [*labels, f"{image.parent}.mp4", f"{KITTI_RESULTS}/{image.stem}.txt"]
    return [*names, f"{image.as_posix()}.npz"] if is_raw else names


def _is_our_jpeg(path: Path) -> bool:
    """A JPEG file starts with its encoder's tables, which cameras and editors choose otherwise."""
    return _head(path)[:158] == as_jpeg(np.zeros((1, 1, 3), np.uint8))[:158]


def _head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(1024)
    return b"?"
