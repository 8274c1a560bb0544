"""--track, --line and --zone in --mode predict: the bundle's tracker and counter, and the files that they fill."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from pipeline.data.source import Source
from pipeline.engine.loading import forward
from pipeline.errors import RunError, UsageError
from pipeline.log import log
from pipeline.results.files import csv_line
from pipeline.results.names import COUNTS, CROSSINGS, PREDICT, TRACKS
from pipeline.run.run import Run
from pipeline.runtime.tracking.scene import Scene
from pipeline.tasks.decoder import each_sample
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.user_decoder import decoder_of

if TYPE_CHECKING:
    from pipeline.base import Pipeline

COLUMNS = ("frame", "seconds", "name", "id", "label", "direction", "stay")


class Following:
    def __init__(self, run: Run, task: Pipeline, source: Source, cleanup: ExitStack) -> None:
        if not source.video:
            raise UsageError("--track, --line and --zone need the times of a video, a camera or a stream")
        self.run, self.task, self.source, self.video, self.cleanup = run, task, source, source.video, cleanup
        self.decoder = decoder_of(task)
        self.has_boxes = bool((spec := spec_for_decoder(self.decoder)) and spec.has_boxes)
        # Any other decoder has applied its own threshold, so all that it gives is trusted.
        threshold = self.decoder.score_threshold if self.decoder and self.has_boxes else 0.0
        try:
            self.scene = Scene(threshold, run.options.line, run.options.zone)
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.files: dict[str, IO[bytes]] = {}
        self.objects = 0

    def answer(self, image: np.ndarray, output: Any, outputs: list[np.ndarray]) -> dict[str, Any]:
        """The frame's tracked objects, which are also written down."""
        if not self.files:
            self._begin(image.shape[:2])
        found = self._with_weak_boxes(image, outputs) if self.has_boxes else None
        try:
            tracked = self.scene.update(found or self.task.predict_step(image, output) or {}, self.source.seconds)
        except ValueError as error:
            raise UsageError(str(error)) from None
        frame = self.source.frame
        for number, score, (x1, y1, x2, y2) in zip(tracked["ids"], tracked["scores"], tracked["boxes"], strict=True):
            self._add(
                TRACKS, f"{frame + 1},{number},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.4f},-1,-1,-1\n"
            )
        for event in tracked["events"]:
            cells = [{"frame": frame, **event}.get(column, "") for column in COLUMNS]
            self._add(CROSSINGS, csv_line(round(cell, 3) if isinstance(cell, float) else cell for cell in cells))
        self.objects = max([self.objects, *tracked["ids"]])
        return tracked

    def draw(self, image: np.ndarray, drawn: np.ndarray | None, tracked: Mapping[str, Any]) -> np.ndarray:
        """Over what the decoder has drawn, if it draws."""
        picture = np.array(image if drawn is None else drawn)
        self.scene.draw(picture, tracked, with_boxes=drawn is None)
        return picture

    def finish(self, frames: int) -> None:
        totals = self.scene.totals()
        self.run.results.write_json(f"{PREDICT}/{COUNTS}", totals["counts"])
        log.info(f"Tracked {self.objects} objects in {frames} frames")
        for name, labels in totals["counts"].items():
            words = [f"{label} {count['in']} in, {count['out']} out" for label, count in labels.items()]
            inside = f"; {len(totals['inside'][name])} inside at the end" if name in totals["inside"] else ""
            log.info(f"{name}: {'; '.join(words) or 'nothing was counted'}{inside}")

    def _begin(self, size: tuple[int, ...]) -> None:
        for doubt in self.scene.doubts(size):
            log.warning(doubt)
        for name in (TRACKS, CROSSINGS):
            path = self.cleanup.enter_context(self.run.results.made_by_others(f"{PREDICT}/{name}"))
            self.files[name] = self.cleanup.enter_context(path.open("wb", buffering=0))
        self._add(CROSSINGS, csv_line(COLUMNS))

    def _add(self, name: str, text: str) -> None:
        try:
            self.files[name].write(text.encode("utf-8", "backslashreplace"))
        except OSError as error:
            raise RunError(f"could not write {self.run.results.root / PREDICT / name}: {error.strerror}") from None

    def _with_weak_boxes(self, image: np.ndarray, outputs: list[np.ndarray]) -> Mapping[str, Any]:
        assert self.decoder
        decoder, preprocess = self.decoder.at_threshold(self.scene.least_score), self.run.preprocess()

        def look(part: np.ndarray) -> dict[str, Any]:
            (own,) = each_sample(forward(self.task.model, (preprocess(part)[None], None), self.task.device))
            return decoder.decode(own, preprocess.frame(part.shape))

        return decoder.look_closer(decoder.decode(outputs, preprocess.frame(image.shape)), image, look)
