"""The command line."""

from __future__ import annotations

import argparse
import itertools
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .manifest import BundleError
from .model import Model
from .selftest import self_test


def _save_picture(picture: np.ndarray, folder: Path, photo: str) -> str:
    """Writes a PNG under a name that no file has yet, and returns that name."""
    folder.mkdir(parents=True, exist_ok=True)
    endings = itertools.chain([""], (f"_{number}" for number in itertools.count(1)))
    paths = (folder / f"{Path(photo).stem}{ending}.png" for ending in endings)
    path = next(path for path in paths if not path.exists())
    path.write_bytes(cv2.imencode(".png", picture)[1].tobytes())
    return str(path)


def _answer_files(model: Model, files: list[str], masks: str | None) -> list[dict[str, Any]]:
    """The answers for the files that can be read. Masks go into that folder, or into a new one."""
    if model.spec.get("assumed"):
        print("warning: this model's preprocessing was never declared; the manifest's is a guess", file=sys.stderr)
    answers = []
    for file in files:
        try:
            answer = {"file": file, **model(file)}
            for field in model.kind.pictures:
                masks = masks or tempfile.mkdtemp(prefix="masks_", dir=".")
                answer[field] = _save_picture(answer[field], Path(masks), file)
            answers.append(answer)
        except (OSError, ValueError) as error:
            print(f"error: {file}: {error}", file=sys.stderr)
    return answers


def main() -> int:
    parser = argparse.ArgumentParser(description="Run an edgepipe bundle on images.")
    parser.add_argument("images", nargs="*", help="image files; for a folder, write FOLDER/*")
    parser.add_argument("--bundle", default=Path(__file__).parent, help="its folder or manifest")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--provider", action="append", metavar="A,B", help="such as TensorRT,CUDA; in OpenVINO, GPU")
    parser.add_argument("--masks", metavar="FOLDER", help="where a segmenter's masks go; by default a new folder here")
    parser.add_argument("--self-test", action="store_true")
    args = parser.parse_args()
    if not (args.images or args.self_test) or any(Path(file).is_dir() for file in args.images):
        parser.error("give image files (for a folder, write FOLDER/*), or --self-test")
    providers = [name for names in args.provider or () for name in names.split(",")]
    try:
        if args.self_test:
            return 0 if self_test(args.bundle, args.threads, providers) else 1
        answers = _answer_files(Model(args.bundle, args.threads, providers=providers), args.images, args.masks)
    except BundleError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(json.dumps(answers, default=lambda array: array.tolist()))
    return 0 if len(answers) == len(args.images) else 2
