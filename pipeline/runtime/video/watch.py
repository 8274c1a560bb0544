"""The command line's work on a video: JSON lines as they happen, and an annotated copy."""

from __future__ import annotations

import argparse
import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..manifest import BundleError
from ..model import Model
from .frames import Video
from .writer import Film


def _print_line(value: Any) -> None:
    print(json.dumps(value, default=lambda array: array.tolist()), flush=True)


def _filming(path: Path, video: Video, cleanup: ExitStack) -> Film:
    """The file gets its name once it is whole."""
    if path.exists() or path.suffix.lower() != ".mp4" or not path.parent.is_dir():
        raise BundleError(f"--video needs the name of a new .mp4 file in a folder that exists, not {path}")
    partial = path.with_name(f".{path.stem}.partial.mp4")
    film = Film(partial, video)

    def finish() -> None:
        film.release()
        if partial.exists():
            film.finish()
            partial.replace(path)

    cleanup.callback(partial.unlink, missing_ok=True)
    cleanup.callback(finish)
    return film


def watch(model: Model, args: argparse.Namespace) -> int:
    """With lines or zones, prints the events and then the totals; otherwise, or with --track, each answer."""
    video, signals = Video(args.images[0]), []
    is_counting = bool(args.line or args.zone)

    def stop(number: int, _frame: Any) -> None:
        signals.append(number)
        video.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    frames, answer = 0, {}
    with ExitStack() as cleanup:
        stream = cleanup.enter_context(model.stream(video, args.line, args.zone))
        film = _filming(Path(args.video), video, cleanup) if args.video else None
        for answer in stream:
            frames += 1
            if args.track or not is_counting:
                _print_line({key: value for key, value in answer.items() if key not in model.kind.pictures})
            for event in answer.get("events", ()):
                _print_line({"frame": answer["frame"], **event})
            if film:
                film.add(stream.picture(), answer["seconds"])
        if is_counting and frames:
            _print_line(
                {"counts": answer["counts"], "inside": answer["inside"], "frames": frames, "dropped": video.dropped}
            )
    if not (frames or signals):
        raise BundleError(f"nothing in {video.name} could be read")
    print(f"{frames} frames of {video.name} were answered, and {video.dropped} dropped", file=sys.stderr)
    return 128 + signals[0] if signals else 0
