"""A model's answers for the frames of a video."""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from ..manifest import BundleError
from ..tracking.scene import Scene
from ..types import Predict, TrackedAnswer
from .reader import VideoReader, print_warning


class Stream:
    """An iterator of answers, each with its `frame` number, its `seconds` and the frames `dropped` so far.

    Where there are boxes, each has the tracker's `ids`, and the counter's `events`, `counts` and `inside`.
    `image` is the latest frame, in BGR. The source is let go when the frames end, or by `close()` or `with`.
    """

    def __init__(self, video: VideoReader, predict: Predict, scene: Scene) -> None:
        self.image = np.zeros((0, 0, 3), np.uint8)
        self._video = video
        self._scene = scene
        self._answer: TrackedAnswer = {}
        self._answers = _answer_frames(video, predict, scene)

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> TrackedAnswer:
        self.image, self._answer = next(self._answers)
        return self._answer

    def picture(self) -> np.ndarray:
        """Return a copy of the latest frame, in BGR, with its boxes, ids, trails, lines and counts."""
        picture = self.image.copy()
        if "ids" in self._answer:
            self._scene.draw(picture, self._answer)
        return picture

    def close(self) -> None:
        self._answers.close()
        self._video.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _answer_frames(
    video: VideoReader, predict: Predict, scene: Scene
) -> Generator[tuple[np.ndarray, TrackedAnswer], None, None]:
    for count, (number, seconds, frame) in enumerate(video):
        answer: TrackedAnswer = {**predict(frame)}
        if count == 0:
            for warning in scene.placement_warnings(frame.shape):
                print_warning(warning)
        if "boxes" in answer:
            answer = scene.update(answer, seconds) | scene.totals()
        elif scene.counter.counts:
            raise BundleError("lines and zones count boxes, and this model gives none")
        yield frame, {"frame": number, "seconds": seconds, "dropped": video.dropped, **answer}
