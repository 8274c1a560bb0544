"""A model's answers for the frames of a video."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from ..manifest import BundleError
from ..tracking.scene import Scene
from ..types import Answer
from .frames import Video, warn


class Stream:
    """An iterator of answers, each with its `frame` number, its `seconds` and the frames `dropped` so far.

    Where there are boxes, each has the tracker's `ids`, and the counter's `events`, `counts` and `inside`.
    `image` is the latest frame, in BGR. The source is let go when the frames end, or by `close()` or `with`.
    """

    def __init__(self, video: Video, look: Callable[[np.ndarray], Answer], scene: Scene) -> None:
        self.image: Any = None
        self._video, self._scene = video, scene
        self._answer: Answer = {}
        self._answers = _each_answer(video, look, scene)

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Answer:
        self.image, self._answer = next(self._answers)
        return self._answer

    def picture(self) -> np.ndarray:
        """A copy of the latest frame, in BGR, with its boxes, ids, trails, lines and counts."""
        picture = self.image.copy()
        if "ids" in self._answer:
            self._scene.draw(picture, self._answer)
        return picture

    def close(self) -> None:
        self._answers.close()
        self._video.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def _each_answer(
    video: Video, look: Callable[[np.ndarray], Answer], scene: Scene
) -> Generator[tuple[np.ndarray, Answer], None, None]:
    for count, (number, seconds, frame) in enumerate(video):
        answer = look(frame)
        if count == 0:
            for doubt in scene.doubts(frame.shape):
                warn(doubt)
        if "boxes" in answer:
            answer = scene.update(answer, seconds) | scene.totals()
        elif scene.counter.counts:
            raise BundleError("lines and zones count boxes, and this model gives none")
        yield frame, {"frame": number, "seconds": seconds, "dropped": video.dropped, **answer}
