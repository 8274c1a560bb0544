"""Answers for the pictures of a video or a folder, one at a time, and the tracking that `predict` shares."""

from collections.abc import Collection, Generator, Iterator, Mapping
from functools import partial

import numpy as np
from typing_extensions import Self

from pipeline.data.source import MediaSource
from pipeline.engine.answer import ModelAnswer
from pipeline.engine.pixels import Reload
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.runtime.tracking.scene import Overlay, Scene
from pipeline.runtime.tracking.shapes import Shapes
from pipeline.types import Answer, TrackedAnswer

MAX_KEPT_BYTES = 200_000_000  # of a video's latest frames, for their answers' pictures


class Stream(Iterator[ModelAnswer]):
    """The iterator that `Model.stream` gives. It reads a picture only when its answer is asked for.

    It lets go of its source when the pictures end, on `close()`, or at the end of a `with` block.
    """

    def __init__(self, answers: Generator[ModelAnswer, None, None], source: MediaSource) -> None:
        self._answers, self._source = answers, source

    def __next__(self) -> ModelAnswer:
        return next(self._answers)

    def close(self) -> None:
        """Let go of the camera or the file. No more answers follow."""
        self._answers.close()
        if self._source.video:
            self._source.video.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Tracking:
    """Tracks and counts the objects of one video.

    Args:
        thresholds: From which each class's boxes are trusted. Empty for a user's decoder, which has applied its own.
        object_fields: The fields of that decoder's answers that follow their objects.
    """

    def __init__(
        self,
        source: MediaSource,
        thresholds: Mapping[str, float],
        lines: Shapes | None,
        zones: Shapes | None,
        object_fields: Collection[str],
    ) -> None:
        if not source.video:
            raise UsageError("tracks, lines and zones need the times of a video, a camera or a stream")
        try:
            self.scene = Scene(thresholds or 0.0, lines, zones, object_fields=object_fields)
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.source, self.is_first_frame = source, True
        # What to decode at, since a weak detection keeps a track alive.
        self.least_score = self.scene.tracker.least_score if thresholds else None

    def update(self, detections: Answer, image: np.ndarray) -> tuple[TrackedAnswer, Overlay]:
        """Return the tracked objects of the source's latest frame, and what draws them."""
        if self.is_first_frame:
            for warning in self.scene.placement_warnings(image.shape[:2]):
                log.warning(warning)
        self.is_first_frame = False
        try:
            tracked = self.scene.update(detections, self.source.seconds)
        except ValueError as error:
            raise UsageError(str(error)) from None
        return tracked, self.scene.overlay(tracked)


def draw_tracks(overlay: Overlay, image: np.ndarray, annotated: np.ndarray | None) -> np.ndarray:
    """Return a frame's tracks, lines and zones, drawn over the decoder's picture if there is one."""
    picture = np.array(image if annotated is None else annotated)
    overlay.draw(picture, with_boxes=annotated is None)
    return picture


class RecentFrames:
    """Keeps only a video's latest frames, so that a list of all its answers fits in memory."""

    def __init__(self) -> None:
        self.frames: dict[int, np.ndarray] = {}

    def keep(self, number: int, frame: np.ndarray) -> Reload:
        """Return a function that gives the frame again, for as long as it is kept."""
        while self.frames and (len(self.frames) + 1) * frame.nbytes > MAX_KEPT_BYTES:
            del self.frames[next(iter(self.frames))]
        self.frames[number] = frame
        return partial(self._get, number)

    def _get(self, number: int) -> np.ndarray:
        if number not in self.frames:
            raise UsageError(f"frame {number} is no longer in memory; call picture() inside the loop over the stream")
        return self.frames[number]
