"""The service's own work: answering each frame, counting, and storing the events."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..tracking.counter import Counter, Stay
from ..tracking.shapes import placement_warnings
from ..tracking.tracker import Tracker
from ..video.reader import VideoFrame, VideoReader, print_warning
from .kept_frames import FrameKeeper
from .served_model import ServedModel, verdict_of
from .store import NewEvent, Shape, Store

STEADY_SECONDS = 0.15  # a verdict that lasts less long is a flicker, and no event
SAVE_STAYS_SECONDS = 30.0  # between events; no oftener, to spare an SD card
RETRY_SECONDS = 2.0  # while the disk refuses
MAX_UNSAVED_EVENTS = 100_000


class Sighting(NamedTuple):
    """The latest frame, with all that is known of it."""

    number: int
    bgr: np.ndarray
    answer: Mapping[str, Any]
    inside: "dict[int, int]"  # how many objects each zone holds, by its key
    answered_at: float  # on the monotonic clock


class Watcher:
    """`run` takes one thread. The others read `latest`, `verdict` and `trouble`, and call `answer`."""

    def __init__(
        self,
        model: ServedModel,
        threshold: float | None,
        video: VideoReader | None,
        store: Store,
        keeper: FrameKeeper | None,
    ) -> None:
        self.model, self.video = model, video
        self.latest: Sighting | None = None
        self.verdict: str | None = store.settings.get("verdict")  # of a model with no boxes
        self._threshold, self._store, self._keeper = threshold, store, keeper
        trusted = (model.thresholds if threshold is None else threshold) if model.has_boxes else 0.0
        self._tracker, self._counter = Tracker(trusted, model.object_fields), Counter()
        self._tracker.last_id = store.last_id
        self._shapes: Mapping[int, Shape] | None = None  # those that the counter has
        self._candidate, self._candidate_since, self._seconds = "", 0.0, 0.0  # the verdict that may become steady
        self._unsaved: deque[NewEvent] = deque(maxlen=MAX_UNSAVED_EVENTS)
        self._saved_at, self._disk_trouble = time.monotonic(), ""
        self._model_lock = threading.Lock()

    def answer(self, bgr: np.ndarray) -> Mapping[str, Any]:
        """Return the model's answer for any image, between two frames."""
        with self._model_lock:
            return self.model.predict(bgr, self._threshold)

    @property
    def trouble(self) -> str:
        """What keeps it from counting, or ''."""
        if self._disk_trouble or not self.video:
            return self._disk_trouble
        if self.latest and time.monotonic() - self.latest.answered_at < self.video.silent_seconds:
            return ""
        if self.latest and not self.video.is_live:
            return f"{self.video.name} has ended"
        return f"{self.video.name} gives no frames" + (f": {self.video.trouble}" if self.video.trouble else "")

    def run(self, stop: threading.Event) -> None:
        """Answer the frames until they end. A recording is played at its own rate."""
        start = None
        try:
            for frame in self.video or ():
                start = start or time.monotonic()
                if self.video and not self.video.is_live and stop.wait(start + frame.seconds - time.monotonic()):
                    break
                self.step(frame)
        finally:
            if self.latest:
                self._save(self.latest.bgr.shape[:2])

    def step(self, frame: VideoFrame) -> None:
        """Answer one frame, and store what happened in it."""
        bgr = frame.bgr
        with self._model_lock:  # weak detections keep tracks alive
            found = self.model.predict(bgr, self._tracker.least_score if self.model.has_boxes else self._threshold)
        if "boxes" in found:
            answer, events = self._count(found, frame.seconds, bgr.shape[:2])
        else:
            answer, events = found, self._follow_verdict(found, frame.seconds)
        self._seconds = frame.seconds
        self._unsaved += events
        inside = {int(key): len(ids) for key, ids in self._counter.inside.items()}
        waited = time.monotonic() - self._saved_at
        is_due = self._unsaved and (waited > RETRY_SECONDS or not self._disk_trouble)
        if is_due or (waited > SAVE_STAYS_SECONDS and any(inside.values())):
            self._save(bgr.shape[:2])
        self.latest = Sighting(frame.number, bgr, answer, inside, time.monotonic())
        if self._keeper:
            self._keeper.consider(bgr, found, frame.seconds)

    def _count(
        self, detections: Mapping[str, Any], seconds: float, size: tuple[int, ...]
    ) -> tuple[Mapping[str, Any], list[NewEvent]]:
        if self._shapes is not self._store.shapes:
            self._take_shapes(size)
        if self.latest is None:
            self._resume_stays(seconds, size)
        tracked, now = self._tracker.update(detections, seconds), time.time()
        return tracked, [
            NewEvent(now, int(event["name"]), event["id"], str(event["label"]), event["direction"], event.get("stay"))
            for event in self._counter.update(tracked, seconds)
        ]

    def _take_shapes(self, size: tuple[int, ...]) -> None:
        """Hand the stored shapes to the counter, in this frame's pixels. It knows each by its key."""
        if unsized := {shape.name: shape.points for shape in self._store.shapes.values() if not shape.size}:
            for warning in placement_warnings(unsized, size):
                print_warning(warning)
            # On a full disk they stay without a size, which means the size of any frame, until the next start.
            with suppress(sqlite3.Error), self._store.editing_shapes() as shapes:
                shapes.update({key: shape._replace(size=shape.size or list(size)) for key, shape in shapes.items()})
        self._shapes = self._store.shapes
        active = [shape for shape in self._shapes.values() if not shape.is_removed]
        lines, zones = (
            {str(shape.key): shape.points_in(size) for shape in active if shape.kind == kind}
            for kind in ("line", "zone")
        )
        self._counter.set_shapes(lines, zones)

    def _resume_stays(self, seconds: float, size: tuple[int, ...]) -> None:
        """Expect those who were in a zone before the restart, so that each goes on with its id, or is counted out."""
        downtime = max(time.time() - self._store.settings.get("saved_at", 0.0), 0.0)
        for stay in map(Stay._make, self._store.settings.get("stays", ())):
            if stay.zone in self._counter.zones:
                box = np.multiply(stay.box, size[::-1] * 2).tolist()
                self._tracker.resume(stay.id, stay.label, box, seconds)
                self._counter.resume(stay._replace(box=box), seconds - downtime, seconds)

    def _follow_verdict(self, answer: Mapping[str, Any], seconds: float) -> list[NewEvent]:
        if (verdict := verdict_of(answer)) != self._candidate:
            self._candidate, self._candidate_since = verdict, self._seconds  # it began after the frame before
        if verdict == self.verdict or seconds - self._candidate_since < STEADY_SECONDS:
            return []
        self.verdict = verdict
        return [NewEvent(time.time(), None, None, verdict)]

    def _save(self, size: tuple[int, ...]) -> None:
        """Store the new events, along with the state that they leave behind. On a full disk, they wait."""
        self._saved_at = time.monotonic()
        stays = [own._replace(box=np.divide(own.box, size[::-1] * 2).tolist()) for own in self._counter.open_stays()]
        try:
            self._store.save(self._unsaved, stays=stays, saved_at=time.time(), verdict=self.verdict)
        except sqlite3.Error as error:
            if not self._disk_trouble:
                print_warning(f"events can't be stored, and wait in memory: {error}")
            self._disk_trouble = f"events can't be stored: {error}"
        else:
            self._unsaved.clear()
            self._disk_trouble = ""
