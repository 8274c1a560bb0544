"""The command line of infer.py."""

import argparse
import itertools
import json
import signal
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .manifest import BundleError
from .model import Model
from .passwords import DiscreetParser, hide_passwords
from .selftest import self_test
from .sources import expand_sources
from .types import TrackedAnswer
from .video.addresses import is_video
from .video.reader import VideoReader, print_warning
from .video.writer import VideoWriter


def _print_json(value: object) -> None:
    print(json.dumps(value, default=lambda array: array.tolist()), flush=True)


def _open_writer(path: Path, video: VideoReader) -> VideoWriter:
    if path.exists():
        raise BundleError(f"{path} exists already; --video needs the name of a new .mp4 file")
    if path.suffix.lower() != ".mp4" or not path.parent.is_dir():
        raise BundleError(f"--video needs the name of a new .mp4 file in a folder that exists, not {path}")
    return VideoWriter(path, video)


def _run_video(model: Model, args: argparse.Namespace) -> int:
    """Print the events and the totals of lines and zones; without any, or with --track, each frame's answer."""
    video = VideoReader(args.images[0])
    signals = []
    is_counting = bool(args.line or args.zone)

    def stop(number: int, _frame: object) -> None:
        signals.append(number)
        video.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    frames = 0
    answer: TrackedAnswer = {}
    with ExitStack() as cleanup:
        stream = cleanup.enter_context(model.stream(video, args.line, args.zone))
        writer = cleanup.enter_context(closing(_open_writer(Path(args.video), video))) if args.video else None
        for answer in stream:
            frames += 1
            if args.track or not is_counting:
                _print_json({key: value for key, value in answer.items() if key not in model.kind.image_fields})
            for event in answer.get("events", ()):
                _print_json({"frame": answer["frame"], **event})
            if writer:
                writer.add(stream.picture(), answer["seconds"])
        if is_counting and frames:
            totals = {"counts": answer["counts"], "inside": answer["inside"]}
            _print_json({**totals, "frames": frames, "dropped": video.dropped})
    if not (frames or signals):
        raise BundleError(f"nothing in {video.name} could be read")
    print(f"{frames} frames of {video.name} were answered, and {video.dropped} dropped", file=sys.stderr)
    return 128 + signals[0] if signals else 0


def _save_png(image: np.ndarray, folder: Path, photo: str) -> str:
    """Write a PNG under a name that no file has yet, and return its path."""
    folder.mkdir(parents=True, exist_ok=True)
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(1)))
    paths = (folder / f"{Path(photo).stem}{suffix}.png" for suffix in suffixes)
    path = next(path for path in paths if not path.exists())
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
    return str(path)


def _new_masks_folder() -> str:
    folder = tempfile.mkdtemp(prefix="masks_", dir=".")
    Path(folder, ".edgepipe-masks").touch()  # so that a later run on this folder doesn't take them for photos
    return folder


def _predict_files(model: Model, files: list[str], masks: str | None) -> list[dict[str, Any]]:
    """Return the answers for the files that can be read. Masks are saved in that folder, or in a new one."""
    if model.spec.get("assumed"):
        print_warning("this model's preprocessing was never declared; the manifest's is a guess")
    answers = []
    for file in files:
        try:
            answer: dict[str, Any] = {"file": file, **model(file)}
            for field in model.kind.image_fields:
                masks = masks or _new_masks_folder()
                answer[field] = _save_png(answer[field], Path(masks), file)
            answers.append(answer)
        except (OSError, ValueError) as error:
            print(hide_passwords(f"error: {file}: {error}"), file=sys.stderr)
    return answers


def _is_one_video(sources: list[str]) -> bool:
    """Return whether there is one source, which is no file of another type. A missing one is reported on opening."""
    return len(sources) == 1 and (is_video(sources[0]) or not Path(sources[0]).is_file())


def _build_parser() -> argparse.ArgumentParser:
    parser = DiscreetParser(description="Run an edgepipe bundle on images, a video, a camera or a stream.")
    parser.add_argument("images", nargs="*", help="image files, folders or patterns; or one video, camera or URL")
    parser.add_argument("--bundle", default=Path(__file__).parent, help="its folder or manifest")
    parser.add_argument("--threads", type=int, default=0, help="by default, the runtime chooses")
    parser.add_argument("--provider", action="append", metavar="A,B", help="such as TensorRT,CUDA; in OpenVINO, GPU")
    parser.add_argument("--masks", metavar="FOLDER", help="where masks and heat maps go; by default a new folder here")
    parser.add_argument("--line", action="append", metavar="NAME=x1,y1,x2,y2", help="count what crosses it")
    parser.add_argument("--zone", action="append", metavar="NAME=x,y,x,y,...", help="count what enters and leaves it")
    parser.add_argument("--track", action="store_true", help="print each frame's answer, also while counting")
    parser.add_argument("--video", metavar="FILE.mp4", help="write the frames there, with their tracks and counts")
    parser.add_argument("--self-test", action="store_true")
    return parser


def _run(parser: argparse.ArgumentParser, args: argparse.Namespace) -> int:
    providers = [name for names in args.provider or () for name in names.split(",")]
    if args.self_test:
        return 0 if self_test(args.bundle, args.threads, providers) else 1
    args.images = expand_sources(args.images, args.masks)
    needs_video = any(map(is_video, args.images)) or args.line or args.zone or args.track or args.video
    if needs_video and not _is_one_video(args.images):
        parser.error("a video, camera or stream must be given by itself, and tracking needs one")
    model = Model(args.bundle, args.threads, providers=providers)
    if needs_video:
        return _run_video(model, args)
    answers = _predict_files(model, args.images, args.masks)
    _print_json(answers)
    return 0 if len(answers) == len(args.images) else 2


def main() -> int:
    parser = _build_parser()
    args = parser.parse_args()
    if not (args.images or args.self_test):
        parser.error("give images, a folder or a video; or --self-test")
    try:
        return _run(parser, args)
    except BundleError as error:
        print(hide_passwords(f"error: {error}"), file=sys.stderr)
        return 2
