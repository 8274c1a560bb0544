"""From an image, or from the frames of a video, to the answers."""

from __future__ import annotations

import copy
from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .backends import BACKENDS
from .backends.backend import Backend, BackendOptions, Provider
from .image import Frame, preprocess, read_image
from .kinds import KINDS
from .kinds.kind import Kind
from .manifest import BundleError, Manifest, find_manifest
from .thresholds import class_thresholds
from .tracking.scene import Scene
from .tracking.shapes import Shapes
from .types import Answer, Arrays, ImageSpec, PostProcess, Predict, TrackedAnswer
from .video.reader import VideoReader, print_warning


def find_kind(task: str) -> Kind:
    """Return the kind of answer that a manifest's `task` gives."""
    for kind in KINDS:
        if task in kind.tasks:
            return kind
    known = ", ".join(name for kind in KINDS for name in kind.tasks)
    raise BundleError(
        f"the bundle has the unknown task {task!r}: this code decodes only {known}; use the infer.py that came with it"
    )


def find_backend(runtime: str) -> type[Backend]:
    for backend in BACKENDS:
        if backend.name == runtime:
            return backend
    raise BundleError(f"the bundle is for the unknown runtime {runtime!r}; use the infer.py that came with it")


def open_manifest(bundle: str | Path) -> Manifest:
    return Manifest(find_manifest(Path(bundle), [backend.suffix for backend in BACKENDS]))


def decode(outputs: Sequence[np.ndarray], size: Sequence[int], spec: ImageSpec, post: PostProcess) -> Answer:
    """Return the answer, best first, in the raw outputs for an image of that original (height, width)."""
    return find_kind(post["task"]).decode(list(outputs), Frame(size, spec), post)


class Model:
    """A bundle's model, as a function from an image to its answer.

    Args:
        bundle: The bundle's folder or its manifest. By default, the folder of this file.
        threads: How many threads the runtime uses. 0 leaves that to the runtime, within the cores that are allowed.
        fp16: Switches fp16 arithmetic in ncnn, OpenVINO and TensorRT. None follows the bundle's precision.
        providers: ONNX Runtime's execution providers, best first, each a name such as "CUDA" or a pair of name and
            options; or OpenVINO's one device.

    Example:
        answer = Model("deploy")("photo.jpg")
        print(answer["labels"], answer["scores"])
    """

    def __init__(
        self,
        bundle: str | Path = Path(__file__).parent,
        threads: int = 0,
        fp16: bool | None = None,
        providers: Sequence[Provider] | str | None = None,
    ) -> None:
        self.manifest = manifest = open_manifest(bundle)
        self.folder = manifest.folder
        self.network, self.post, self.spec = manifest.network, manifest.post, manifest.image
        self.kind = find_kind(manifest.task)
        self.decoder = self.kind.load_decoder(manifest) if self.kind.load_decoder else None
        providers = providers.split(",") if isinstance(providers, str) else list(providers or ())
        backend = find_backend(manifest.runtime)
        if providers and not backend.has_providers:
            raise BundleError(f"a bundle for {backend.name} runs on the processor, and has no providers to choose from")
        try:
            self.backend = backend(manifest, BackendOptions(threads, fp16, providers))
        except ImportError as error:
            raise BundleError(f"this bundle needs its runtime ({error}): pip install {backend.package}") from None

    def __call__(self, image: str | Path | bytes | np.ndarray, bgr: bool = False) -> Answer:
        """Run the model on an image, and on its tiles if the manifest has them.

        Args:
            image: A file, its bytes, or 8-bit RGB pixels of shape (height, width, 3).
            bgr: Whether the pixels are in BGR order, as OpenCV's frames are.

        Returns:
            The `labels` and `scores`, best first, and the task's other fields in the image's own pixels.
        """
        if "resize" not in self.spec:
            raise BundleError("this model's input is not one image; call forward() with arrays")
        if not isinstance(image, np.ndarray):
            image, bgr = read_image(image), False
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise BundleError(f"pixels must be uint8 of shape (height, width, 3), not {image.dtype} {image.shape}")
        predict = partial(self._predict_view, bgr=bgr)
        answer = predict(image)
        if self.kind.merge_tile_predictions:
            return self.kind.merge_tile_predictions(answer, image, predict, self.post)
        return answer

    @property
    def thresholds(self) -> dict[str, float]:
        """The least score that is reported for each class, if the model gives boxes or tags."""
        has_boxes = "boxes" in self.kind.object_fields
        scores = class_thresholds(self.post).tolist() if has_boxes else self.post.get("thresholds", ())
        return dict(zip(self.post.get("classes", ()), scores))

    def at_threshold(self, score: float) -> Model:
        """Return the same model, but with that score in place of each of its `thresholds`."""
        if not self.thresholds:
            raise BundleError("a threshold is the least score of a box or a tag, and this model gives neither")
        model, scores = copy.copy(self), [score] * len(self.post["classes"])
        model.post = self.post | {"score_threshold": score, "fitted_threshold": score, "thresholds": scores}
        return model

    def stream(
        self, source: str | Path | int | VideoReader, lines: Shapes | None = None, zones: Shapes | None = None
    ) -> Stream:
        """Run the model on a video, tracking and counting its objects if it gives boxes.

        Args:
            source: A video file, a camera's number, or an RTSP or HTTP address.
            lines: The lines to count at, as `Counter` takes them.
            zones: The zones to count in, likewise.

        Returns:
            An iterator with an answer for each frame, which is also a context manager.

        Example:
            with model.stream(0, lines={"door": [0, 340, 768, 340]}) as frames:
                for answer in frames:
                    print(answer["ids"], answer["counts"])
        """
        has_boxes = "boxes" in self.kind.object_fields
        threshold = self.thresholds if has_boxes else 0.0  # a user's decoder has applied its own, so all is trusted
        try:
            scene = Scene(threshold, lines, zones, object_fields=getattr(self.decoder, "object_fields", ()))
        except ValueError as error:
            raise BundleError(str(error)) from None
        model = self.at_threshold(scene.tracker.least_score) if has_boxes else self  # weak detections keep tracks alive
        video = source if isinstance(source, VideoReader) else VideoReader(source)
        return Stream(video, partial(model, bgr=True), scene)

    def forward(self, *inputs: np.ndarray) -> Arrays:
        """Return the raw outputs for preprocessed inputs. Neither has a batch axis."""
        arrays = [np.array(array, np.float32, order="C") for array in inputs]
        shapes = [list(array.shape) for array in arrays]
        expected = [entry["dims"] for entry in self.network["inputs"]]
        if shapes != expected:
            raise BundleError(f"the model takes inputs of shape {expected}, not {shapes}")
        return self.backend.run(arrays)

    def decode(self, outputs: Sequence[np.ndarray], size: Sequence[int]) -> Answer:
        """Return the answer in the raw outputs for an image of that (height, width)."""
        outputs = [output.reshape(entry["dims"]) for output, entry in zip(outputs, self.post["outputs"])]
        frame = Frame(size, {"resize": "stretch", **self.spec})  # an input that is no image names no way to resize
        if self.decoder is None:
            return self.kind.decode(outputs, frame, self.post)
        return self.decoder.decode(outputs, frame)

    def _predict_view(self, image: np.ndarray, bgr: bool) -> Answer:
        outputs = self.forward(preprocess(image, self.spec, bgr=bgr))
        if not all(np.isfinite(output).all() for output in outputs):
            raise BundleError("the model's outputs are not finite; run --self-test on this device")
        return self.decode(outputs, image.shape[:2])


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
            self._scene.overlay(self._answer).draw(picture)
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
