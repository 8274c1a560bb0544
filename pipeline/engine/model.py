"""The Model that `load` and `train` give. A subclass runs a bundle, and another runs a task's own weights."""

from collections.abc import Collection, Generator, Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from textwrap import shorten
from typing import overload

import numpy as np

from pipeline.data.source import MediaSource
from pipeline.engine.answer import AnswerFormat, ModelAnswer
from pipeline.engine.pixels import ImageInput, Reload, open_image, reload_from
from pipeline.engine.stream import RecentFrames, Stream, Tracking, draw_tracks
from pipeline.errors import UsageError
from pipeline.runtime.tracking.scene import Overlay
from pipeline.runtime.tracking.shapes import Shapes
from pipeline.types import Answer, Metrics

CUSTOM = "custom"  # the `task` of a model whose answers are not those of a built-in one


class Model:
    """A trained model, which `load` and `train` give. It stays in memory, and only `test` and `deploy` write files.

    Attributes:
        task: What it answers, by the name that --task shows, such as "boxes". With a decoder of your own, "custom".
        classes: The names that its answers use, in the order of their `class_ids`.
        points: The names of each object's keypoints, if it has any.
        thresholds: The least score that is reported for each class, if it gives boxes or tags.
        metrics: The figures of the latest test of these very weights, or nothing if none is known. A bundle has
            only its main metric, as its proof measured it.

    Example:
        >>> model = load("results/first")
        >>> model.task, model.classes, model.metrics["AP"]
    """

    task: str
    classes: list[str]
    points: list[str]
    thresholds: dict[str, float]
    metrics: Metrics

    # For a subclass to set.
    _name: str  # of its file or folder
    _max_megapixels: float
    _main_metric = ""
    _object_fields: Collection[str] = ()  # of a user's decoder

    def __init__(self, answers: AnswerFormat, thresholds: Mapping[str, float] | None = None) -> None:
        if type(self) is Model:
            raise UsageError("a model is opened with edgepipe.load(PATH), or made with edgepipe.train(DATA)")
        self.task = answers.spec.name if answers.spec else CUSTOM
        self.classes, self.points = list(answers.classes), list(answers.points)
        self.thresholds, self.metrics = dict(thresholds or {}), {}
        self._spec = answers.spec

    @overload
    def __call__(  # type: ignore[overload-overlap]  # a str is a sequence too
        self, images: ImageInput, *, threshold: float | None = None
    ) -> ModelAnswer: ...
    @overload
    def __call__(self, images: Sequence[ImageInput], *, threshold: float | None = None) -> list[ModelAnswer]: ...
    def __call__(
        self, images: ImageInput | Sequence[ImageInput], *, threshold: float | None = None
    ) -> ModelAnswer | list[ModelAnswer]:
        """Answer for an image.

        Args:
            images: A path, a file's bytes, an RGB array or a PIL image, or a list of those.
            threshold: The least score of a box or a tag, from 0 to 1. For this call, it replaces every class's own.

        Returns:
            The image's answer. For a list, a list of answers.

        Example:
            >>> load()("photo.jpg", threshold=0.1).boxes
        """
        self._check_threshold(threshold)
        if isinstance(images, list | tuple) or (isinstance(images, np.ndarray) and images.ndim == 4):
            return [self._answer_image(image, threshold) for image in images]
        return self._answer_image(images, threshold)

    def stream(
        self,
        source: str | Path | int,
        lines: Shapes | None = None,
        zones: Shapes | None = None,
        *,
        threshold: float | None = None,
        track: bool = True,
    ) -> Stream:
        """Answer for each picture of a video or a folder in turn, as the predict command does.

        Each answer has its `file`. In a video it has its `frame`, its `seconds`, and the frames `dropped` so far.
        Boxes are tracked there, which adds their `ids`, and the `events`, `counts` and `inside` of lines and zones.

        Args:
            source: A video, a camera's number, an RTSP or HTTP address, or a folder of photos.
            lines: Those to count crossings of, each as a name and x1, y1, x2, y2 in the frame's pixels.
            zones: Those to count objects into and out of, each as a name and a polygon's x, y, x, y and so on.
            threshold: The least score of a box or a tag, in place of every class's own.
            track: Whether to track. A tracked object is left out until it has been seen for a few frames.

        Returns:
            An iterator of answers, which is also a context manager.

        Example:
            >>> for answer in load().stream("clip.mp4", lines={"door": [50, 0, 50, 60]}):
            ...     print(answer["ids"], answer["counts"])
        """
        self._check_threshold(threshold)
        has_boxes, is_counting = bool(self._spec and self._spec.has_boxes), bool(lines or zones)
        if is_counting and not track:
            raise UsageError("lines and zones count tracked objects, so they can't go with track=False")
        if is_counting and self._spec and not has_boxes:
            raise UsageError(f"lines and zones count boxes, and this model gives {self.task}")
        media, tracking = MediaSource(source, None, self._max_megapixels), None
        if is_counting or (track and media.video and (has_boxes or not self._spec)):
            trusted = self.thresholds if threshold is None else dict.fromkeys(self.classes, threshold)
            tracking = Tracking(media, trusted, lines, zones, self._object_fields)
            threshold = tracking.least_score
        return Stream(self._answer_each(media, tracking, threshold), media)

    def test(self, data: str | Path | None = None, *, output: str | Path | None = None) -> Metrics:
        """Measure the model and write its report, as the test command does. A bundle can't be tested.

        Args:
            data: A folder of labelled photos. By default, those that it was trained with.
            output: The folder to write to. By default, that of the run whose model it is. Any other model gets a
                folder of its own in results/.

        Returns:
            Each metric by its name, such as "AP" or "cat/AP". These are the model's `metrics` from then on.

        Example:
            >>> load("results/first").test()["AP"]
        """
        self.metrics = self._test(data, output)
        return dict(self.metrics)

    def deploy(
        self,
        *,
        target: str | None = None,
        precision: str | None = None,
        threshold: float | None = None,
        data: str | Path | None = None,
        output: str | Path | None = None,
    ) -> Path:
        """Export the model, and prove that the export gives the same answers, as the deploy command does.

        Args:
            target: The runtime: "ncnn", "onnxruntime", "openvino", "litert" or "web". By default, the run's.
            precision: "fp32", "fp16" or "int8". By default, the run's.
            threshold: The least score that the bundle reports, in place of every class's own.
            data: Labelled photos for the proof. By default, those that it was trained with.
            output: The folder that the bundle's own goes into, by default as for `test`.

        Returns:
            The bundle's folder, which `load` opens. If the run has several targets, that of the first.

        Raises:
            RunError: The export failed its proof.

        Example:
            >>> load("results/first").deploy(target="onnxruntime")
        """
        self._check_threshold(threshold)
        return self._deploy(data, output, {"target": target, "precision": precision, "threshold": threshold})

    def __repr__(self) -> str:
        names = shorten(", ".join(self.classes), 60, placeholder=f" ... {len(self.classes)} in all")
        figures = [f"{name} {value:.3f}" for name, value in self.metrics.items() if name == self._main_metric]
        return f"<Model {self._name}: {'; '.join(filter(None, [self.task, names, *figures]))}>"

    # What a subclass fills in.

    def _predict(self, image: np.ndarray, threshold: float | None) -> Answer:
        raise NotImplementedError

    def _draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        raise NotImplementedError

    def _test(self, data: str | Path | None, output: str | Path | None) -> Metrics:
        raise NotImplementedError

    def _deploy(self, data: str | Path | None, output: str | Path | None, flags: Mapping[str, object]) -> Path:
        raise NotImplementedError

    def _check_threshold(self, threshold: float | None) -> None:
        if threshold is None:
            return
        if not self.thresholds:
            own = "answers of its own; set any threshold in their decoder"
            gives = f"{self.task}: {self._spec.instead_of_threshold}" if self._spec else own
            raise UsageError(f"a threshold is the least score of a box or a tag, but this model gives {gives}")
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise UsageError(f"the threshold must be a score from 0 to 1, not {threshold!r}")

    def _answer_image(self, image: object, threshold: float | None) -> ModelAnswer:
        pixels, reload = open_image(image, self._max_megapixels)
        return ModelAnswer(self._predict(pixels, threshold), self.classes, partial(self._picture, reload, None))

    def _answer_each(
        self, media: MediaSource, tracking: Tracking | None, threshold: float | None
    ) -> Generator[ModelAnswer, None, None]:
        recent, count = RecentFrames(), 0
        for name, image in media:
            answer, overlay, count = self._predict(image, threshold), None, count + 1
            if tracking and ("boxes" in answer or tracking.scene.counter.counts):
                tracked, overlay = tracking.update(answer, image)
                answer = tracked | tracking.scene.totals()
            if media.video:
                place = {"file": name, "frame": media.frame, "seconds": media.seconds, "dropped": media.video.dropped}
                reload = recent.keep(media.frame, image)
            else:
                place, reload = {"file": name}, reload_from(media.files[name])
            yield ModelAnswer({**place, **answer}, self.classes, partial(self._picture, reload, overlay))
        if not count:
            raise UsageError(f"nothing in {media.name} could be read")

    def _picture(self, reload: Reload, overlay: Overlay | None, answer: Answer) -> np.ndarray | None:
        image = reload()
        annotated = self._draw(image, answer)
        return draw_tracks(overlay, image, annotated) if overlay else annotated
