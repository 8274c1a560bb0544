"""--track, --line and --zone in `predict`: the bundle's tracker and counter, and the files that they fill."""

from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from pipeline.data.source import MediaSource
from pipeline.engine.loading import run_model
from pipeline.errors import RunError, UsageError
from pipeline.log import log
from pipeline.results.files import csv_line
from pipeline.results.names import COUNTS, CROSSINGS, PREDICT, TRACKS
from pipeline.run.run import Run
from pipeline.runtime.tracking.scene import Scene
from pipeline.runtime.types import TrackedAnswer
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.decoder import Decoder, unbatch_outputs
from pipeline.types import Answer, Arrays

EVENT_COLUMNS = ("frame", "seconds", "name", "id", "label", "direction", "stay")


class VideoTracking:
    """Tracks and counts the objects of one video, and writes tracks.txt, events.csv and counts.json."""

    def __init__(self, run: Run, source: MediaSource, cleanup: ExitStack) -> None:
        if not source.video:
            raise UsageError("--track, --line and --zone need the times of a video, a camera or a stream")
        self.run, self.task, self.source, self.cleanup = run, run.task, source, cleanup
        decoder = run.decoder()
        # Any other decoder has applied its own threshold, so all that it gives is trusted.
        self.box_decoder = decoder if isinstance(decoder, Boxes) else None
        threshold = self.box_decoder.thresholds if self.box_decoder else 0.0
        # The hook gives a user's decoder itself, where `decoder` is our wrapper of it.
        object_fields = getattr(type(run.task).decoder(run.task), "object_fields", ()) if decoder else ()
        try:
            self.scene = Scene(threshold, run.options.line, run.options.zone, object_fields=object_fields)
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.files: dict[str, IO[bytes]] = {}
        self.tracked: TrackedAnswer = {}
        self.last_id = 0

    def update(self, image: np.ndarray, output: Any, outputs: Arrays) -> TrackedAnswer:
        """Return a frame's tracked objects, and write them down. `outputs` is the model's `output` as arrays."""
        if not self.files:
            self._start(image.shape[:2])
        detections = self._detect_with_low_scores(self.box_decoder, image, outputs) if self.box_decoder else None
        try:
            tracked = self.scene.update(detections or self.task.predict_step(image, output) or {}, self.source.seconds)
        except ValueError as error:
            raise UsageError(str(error)) from None
        frame = self.source.frame
        for track_id, score, (x1, y1, x2, y2) in zip(tracked["ids"], tracked["scores"], tracked["boxes"], strict=True):
            mot_box = f"{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"
            self._append(TRACKS, f"{frame + 1},{track_id},{mot_box},{score:.4f},-1,-1,-1\n")
        for event in tracked["events"]:
            cells = [{"frame": frame, **event}.get(column, "") for column in EVENT_COLUMNS]
            self._append(CROSSINGS, csv_line(round(cell, 3) if isinstance(cell, float) else cell for cell in cells))
        self.last_id = max([self.last_id, *tracked["ids"]])
        self.tracked = tracked
        return tracked

    def draw(self, image: np.ndarray, annotated: np.ndarray | None) -> np.ndarray:
        """Return the last frame's tracks, lines and zones, drawn over the decoder's picture if there is one."""
        picture = np.array(image if annotated is None else annotated)
        self.scene.draw(picture, self.tracked, with_boxes=annotated is None)
        return picture

    def finish(self, frames: int) -> None:
        totals = self.scene.totals()
        self.run.results.write_json(f"{PREDICT}/{COUNTS}", totals["counts"])
        log.info(f"Tracked {self.last_id} objects in {frames} frames")
        for name, labels in totals["counts"].items():
            counts = [f"{label} {count['in']} in, {count['out']} out" for label, count in labels.items()]
            inside = f"; {len(totals['inside'][name])} inside at the end" if name in totals["inside"] else ""
            log.info(f"{name}: {'; '.join(counts) or 'nothing was counted'}{inside}")

    def _start(self, size: tuple[int, ...]) -> None:
        for warning in self.scene.placement_warnings(size):
            log.warning(warning)
        for name in (TRACKS, CROSSINGS):
            path = self.cleanup.enter_context(self.run.results.writing_path(f"{PREDICT}/{name}"))
            self.files[name] = self.cleanup.enter_context(path.open("wb", buffering=0))
        self._append(CROSSINGS, csv_line(EVENT_COLUMNS))

    def _append(self, name: str, text: str) -> None:
        try:
            self.files[name].write(text.encode("utf-8", "backslashreplace"))
        except OSError as error:
            raise RunError(f"could not write {self.run.results.root / PREDICT / name}: {error.strerror}") from None

    def _detect_with_low_scores(self, decoder: Decoder, image: np.ndarray, outputs: Arrays) -> Answer:
        """Decode below the score threshold, since a weak detection keeps a track alive."""
        decoder = decoder.at_threshold(self.scene.tracker.least_score)
        preprocess = self.run.preprocess()

        def detect(tile: np.ndarray) -> Answer:
            output = run_model(self.task.model, (preprocess(tile)[None], None), self.task.device)
            (tile_outputs,) = unbatch_outputs(output)
            return decoder.decode(tile_outputs, preprocess.frame(tile.shape))

        return decoder.merge_tile_predictions(decoder.decode(outputs, preprocess.frame(image.shape)), image, detect)
