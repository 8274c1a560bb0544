"""Knowing our own files by their content, in a folder with no ledger: a copy, or one that version 0.1 wrote."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from .._io.drawing import as_jpeg

HEADS = {
    ".lock": rb"\Z",
    "log.txt": rb"\Z|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (INFO|WARNING|ERROR) ",
    "metrics.jsonl": rb'\Z|\{"step": \d+, "epoch": \d+, "(training_losses|test_metrics)/',
    "config.yml": rb"VERSION: 1\nPIPELINE:\n  SEED: \d+\n  CLASS: ",
    "summary.csv": rb"epoch,step,lr,loss/",
    "report.html": rb"(?s)<!doctype html>.*: edgepipe report</title>",
    "check.json": rb'\{\n "splits": ',
    "split.json": rb'\{\n "[^"]+": \[\n  "',
    "throughput.json": rb'\{\n "parameters": ',
    "kfold.json": rb'\{\n "folds": ',
    "held_out.json": rb"\[\n \d",
    "wandb_id.txt": rb"[0-9a-f]{8}\Z",
    "metrics.json": rb'\{\}\n|\{\n "',
    "run.json": rb'\{\n "weights": ',
    "details.json": rb'\{\n "curves": ',
    "predictions.json": rb'\[\n\{"file": ',
    "coco_results.json": rb'\[\n(\{"image_id": |\])',
    "scores.npz": rb"(?s)PK.{28}scores\.npy",
    "verification.json": rb'\{\n "passed": ',
}
PLACES = r"((eval(/[^/]+)?|predict|deploy_failed)/)?[^/]+"
GROWING = r"snapshots/.*(_\d+|_best\w*)\.pth|tflog/events\.out\.tfevents\..*\.\d{4}|eval/([^/]+/)?cache\.pth"
PICTURES = r"check\.jpg|eval/([^/]+/)?(worst/\d+|vis/\d{5}_.*)\.jpg|predict/images/.*\.jpg"
CPP = ("CMakeLists.txt", "EdgePipe.java", "edgepipe.h", "jni.cpp", "main.cpp")


def looks_ours(path: Path) -> bool:
    return bool(re.match(HEADS[path.name], _head(path)))


def is_snapshot(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        return b"format_version" in archive.open("archive/data.pkl").read(64)
    return False


def unrecorded_results(root: Path) -> Iterator[tuple[str, bool]]:
    """The name of each file of ours, and whether its content may change without it ceasing to be ours."""
    listed = _bundle(root, "")
    if (root / "log.txt").is_file() and _head(root / "log.txt") and looks_ours(root / "log.txt"):
        listed += _bundle(root, "deploy/") + _answers(root)
        folders = ("snapshots", "tflog", "eval", "predict", "deploy_failed")
        files = [*root.iterdir(), *(path for folder in folders for path in (root / folder).rglob("*"))]
        for path, name in ((path, path.relative_to(root).as_posix()) for path in files if path.is_file()):
            if re.fullmatch(GROWING, name) and (zipfile.is_zipfile(path) or b"brain.Event" in _head(path)):
                yield name, True
            elif (re.fullmatch(PICTURES, name) and _is_our_jpeg(path)) or (
                re.fullmatch(PLACES, name) and path.name in HEADS and looks_ours(path)
            ):
                yield name, False
    yield from ((name, False) for name in listed if (root / name).is_file())


def _bundle(root: Path, folder: str) -> list[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if looks_ours(root / folder / "verification.json"):
            proof = json.loads((root / folder / "verification.json").read_bytes())
            files = [Path(name).name for name in proof.get("files", [])]
            models = [name.removesuffix(".param") + ".onnx" for name in files if name.endswith(".param")]
            names = ["verification.json", *files, *(f"cpp/{name}" for name in CPP if files)]
            return [folder + name for name in names] + models * ("onnx" in proof)
    return []


def _answers(root: Path) -> list[str]:
    """The files that are named after the images in a predictions.json."""
    names = []
    for path in [root / "predict/predictions.json", *root.glob("eval/**/predictions.json")]:
        folder = path.parent.relative_to(root).as_posix()
        with suppress(OSError, ValueError, LookupError, TypeError):
            for item in json.loads(path.read_bytes()) if looks_ours(path) else ():
                file = Path(item["file"])
                own = [f"labels/{file.with_suffix('.txt').as_posix()}", "labels/classes.txt", f"{file.parent}.mp4"]
                own += [f"{file.as_posix()}.npz"] * ("outputs" in item) + [f"kitti_results/{file.stem}.txt"]
                names += [f"{folder}/{name}" for name in own if ".." not in file.parts and not file.is_absolute()]
    return list(dict.fromkeys(names))


def _is_our_jpeg(path: Path) -> bool:
    """A JPEG file starts with its encoder's tables, which cameras and editors choose otherwise."""
    return _head(path)[:158] == as_jpeg(np.zeros((1, 1, 3), np.uint8))[:158]


def _head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(1024)
    return b"?"
