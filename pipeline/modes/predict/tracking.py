"""--track, --line and --zone in `predict`: the bundle's tracker and counter, and the files that they fill."""

import itertools
import os
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from pipeline.data.source import MediaSource
from pipeline.engine.stream import Tracking, draw_tracks
from pipeline.errors import RunError
from pipeline.log import log
from pipeline.modes.predict.inference import class_thresholds, decode_at_threshold, object_fields
from pipeline.results.folder import ResultsDir
from pipeline.results.names import COUNTS, CROSSINGS, EARLIER_EVENTS, PREDICT, TRACKS
from pipeline.run.run import Run
from pipeline.runtime.spreadsheet import csv_line
from pipeline.runtime.tracking.scene import Overlay
from pipeline.runtime.types import TrackedAnswer

EVENT_COLUMNS = ("frame", "seconds", "name", "id", "label", "direction", "stay")


class VideoTracking:
    """Tracks and counts the objects of one video, and writes tracks.txt, events.csv and counts.json."""

    def __init__(self, run: Run, source: MediaSource, cleanup: ExitStack) -> None:
        self.run, self.source, self.cleanup, self.decoder = run, source, cleanup, run.decoder()
        thresholds, options = class_thresholds(self.decoder), run.options
        self.tracking = Tracking(source, thresholds, options.line, options.zone, object_fields(self.decoder))
        self.files: dict[str, IO[bytes]] = {}
        self.overlay: Overlay | None = None

    def update(self, image: np.ndarray, output: Any) -> TrackedAnswer:
        """Return the tracked objects in the model's output for a frame, and write them down."""
        if self.decoder and self.tracking.least_score is not None:
            detections = decode_at_threshold(self.run, self.decoder, image, output, self.tracking.least_score)
        else:
            detections = self.run.task.predict_step(image, output) or {}
        tracked, self.overlay = self.tracking.update(detections, image)
        if not self.files:
            self._open_files()
        frame = self.source.frame
        for event in tracked["events"]:
            cells = [{"frame": frame, **event}.get(column, "") for column in EVENT_COLUMNS]
            self._append(CROSSINGS, csv_line(round(cell, 3) if isinstance(cell, float) else cell for cell in cells))
        for track_id, score, (x1, y1, x2, y2) in zip(tracked["ids"], tracked["scores"], tracked["boxes"], strict=True):
            mot_box = f"{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"
            self._append(TRACKS, f"{frame + 1},{track_id},{mot_box},{score:.4f},-1,-1,-1\n")
        return tracked

    def draw(self, image: np.ndarray, annotated: np.ndarray | None) -> np.ndarray:
        """Return the last frame's tracks, lines and zones, drawn over the decoder's picture if there is one."""
        assert self.overlay
        return draw_tracks(self.overlay, image, annotated)

    def finish(self, frames: int) -> None:
        totals = self.tracking.scene.totals()
        self.run.results.write_json(f"{PREDICT}/{COUNTS}", totals["counts"])
        log.info(f"Tracked {self.tracking.scene.tracker.last_id} objects in {frames} frames")
        for name, labels in totals["counts"].items():
            counts = [f"{label} {count['in']} in, {count['out']} out" for label, count in labels.items()]
            inside = f"; {len(totals['inside'][name])} inside at the end" if name in totals["inside"] else ""
            why = "" if inside else ", since no box's centre crossed it and went well beyond"
            log.info(f"{name}: {'; '.join(counts) or 'nothing was counted' + why}{inside}")
        log.info(f"Tracks: {self.run.results.root / PREDICT / TRACKS}, beside {COUNTS} and {CROSSINGS}")

    def _open_files(self) -> None:
        for name in (TRACKS, CROSSINGS):
            path = self.cleanup.enter_context(self.run.results.growing(f"{PREDICT}/{name}"))
            self.files[name] = self.cleanup.enter_context(path.open("wb", buffering=0))
        self._append(CROSSINGS, csv_line(EVENT_COLUMNS))

    def _append(self, name: str, line: str) -> None:
        """Write a whole line or none of it. An event is on the disk when this returns."""
        file, rest = self.files[name], line.encode("utf-8", "backslashreplace")
        length = file.tell()
        try:
            while rest:  # a disk that fills up takes a part, and refuses only the next
                rest = rest[file.write(rest) :]
            if name == CROSSINGS:
                os.fsync(file.fileno())
        except OSError as error:
            file.truncate(length)
            raise RunError(f"could not write {self.run.results.root / PREDICT / name}: {error.strerror}") from None


def set_aside_events(results: ResultsDir) -> None:
    """Move the last count's events out of predict/, since a camera won't show them again."""
    name = f"{PREDICT}/{CROSSINGS}"
    if results.owns(name) and results.read(name).count(b"\n") > 1:
        numbered = (f"{EARLIER_EVENTS}/{number}.csv" for number in itertools.count(1))
        target = next(name for name in numbered if not os.path.lexists(results.root / name))
        results.move(name, target)
        log.info(f"The events of the count before are now in {results.root / target}")
