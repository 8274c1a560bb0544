"""The command line's work on a video: JSON lines as they happen, and an annotated copy."""

from __future__ import annotations

import argparse
import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from ..manifest import BundleError
from ..model import Model
from ..types import TrackedAnswer
from .reader import VideoReader
from .writer import VideoWriter


def _print_json(value: object) -> None:
    print(json.dumps(value, default=lambda array: array.tolist()), flush=True)


def _open_writer(path: Path, video: VideoReader, cleanup: ExitStack) -> VideoWriter:
    """Return a writer whose file gets its name on cleanup, once it is whole."""
    if path.exists() or path.suffix.lower() != ".mp4" or not path.parent.is_dir():
        raise BundleError(f"--video needs the name of a new .mp4 file in a folder that exists, not {path}")
    partial = path.with_name(f".{path.stem}.partial.mp4")
    writer = VideoWriter(partial, video)

    def finish() -> None:
        writer.release()
        if partial.exists():
            writer.finish()
            partial.replace(path)

    cleanup.callback(partial.unlink, missing_ok=True)
    cleanup.callback(finish)
    return writer


def run_video(model: Model, args: argparse.Namespace) -> int:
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
        writer = _open_writer(Path(args.video), video, cleanup) if args.video else None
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
