"""From an image to its answer."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .backends import BACKENDS
from .backends.backend import Backend, Request
from .image import Frame, network_input, read_image
from .kinds import KINDS
from .kinds.kind import Kind
from .manifest import BundleError, Manifest, find_manifest
from .tracking.scene import Scene
from .types import Answer, ImageSpec, PostProcess
from .video.frames import Video
from .video.stream import Stream


def kind_of(task: str) -> Kind:
    """The kind of answer that a manifest's `task` gives."""
    for kind in KINDS:
        if task in kind.tasks:
            return kind
    raise BundleError(f"the bundle has the unknown task {task!r}; use the infer.py that came with it")


def backend_of(runtime: str) -> type[Backend]:
    for backend in BACKENDS:
        if backend.name == runtime:
            return backend
    raise BundleError(f"the bundle is for the unknown runtime {runtime!r}; use the infer.py that came with it")


def start_backend(manifest: Manifest, request: Request) -> Backend:
    backend = backend_of(manifest.runtime)
    if request.providers and not backend.has_providers:
        raise BundleError(f"a bundle for {backend.name} runs on the processor, and has no providers to choose from")
    try:
        return backend(manifest, request)
    except ImportError as error:
        raise BundleError(f"this bundle needs its runtime ({error}): pip install {backend.package}") from None


def open_manifest(bundle: str | Path) -> Manifest:
    return Manifest(find_manifest(Path(bundle), [backend.suffix for backend in BACKENDS]))


def decode(outputs: Sequence[np.ndarray], size: Sequence[int], spec: ImageSpec, post: PostProcess) -> dict[str, Any]:
    """The answer for an image of that original size, best first."""
    return kind_of(post["task"]).decode(outputs, Frame(size, spec), post)


class Model:
    """A bundle, loaded from its folder or its manifest.

    `fp16` switches fp16 arithmetic in ncnn and OpenVINO. `providers` are ONNX Runtime's execution providers, best
    first, each a name such as "CUDA" or a pair of name and options; or OpenVINO's one device.
    """

    def __init__(
        self,
        bundle: str | Path = Path(__file__).parent,
        threads: int = 0,
        fp16: bool | None = None,
        providers: Sequence[Any] | str | None = None,
    ) -> None:
        self._manifest = manifest = open_manifest(bundle)
        self.folder = manifest.folder
        self.network, self.post, self.spec = manifest.network, manifest.post, manifest.image
        self.kind = kind_of(manifest.task)
        self.decoder = self.kind.load_decoder(manifest) if self.kind.load_decoder else None
        providers = providers.split(",") if isinstance(providers, str) else list(providers or ())
        self.backend = start_backend(manifest, Request(threads, fp16, providers))
        self.net = self.backend.net

    def file(self, kind: str) -> Path:
        """One of the bundle's files, checked against the manifest."""
        return self._manifest.file(kind)

    def decode(self, outputs: Sequence[np.ndarray], size: Sequence[int]) -> dict[str, Any]:
        """The answer in the raw outputs for an image of that (height, width)."""
        outputs = [output.reshape(entry["dims"]) for output, entry in zip(outputs, self.post["outputs"])]
        frame = Frame(size, {"resize": "stretch", **self.spec})  # an input that is no image has no way of its own
        if self.decoder is None:
            return self.kind.decode(outputs, frame, self.post)
        return self.decoder.decode(outputs, frame)

    def forward(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The raw outputs for preprocessed inputs. Neither has a batch axis."""
        arrays = [np.array(array, np.float32, order="C") for array in inputs]
        given = [list(array.shape) for array in arrays]
        wanted = [entry["dims"] for entry in self.network["inputs"]]
        if given != wanted:
            raise BundleError(f"the model takes inputs of shape {wanted}, not {given}")
        return self.backend.run(arrays)

    def __call__(self, image: str | Path | bytes | np.ndarray, bgr: bool = False) -> dict[str, Any]:
        """The answer for a file, its bytes, or 8-bit RGB pixels (`bgr=True` for OpenCV's frames)."""
        if "resize" not in self.spec:
            raise BundleError("this model's input is not one image; call forward() with arrays")
        if not isinstance(image, np.ndarray):
            image, bgr = read_image(image), False
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise BundleError(f"pixels must be uint8 of shape (height, width, 3), not {image.dtype} {image.shape}")
        look = partial(self._look, bgr=bgr)
        answer = look(image)
        if self.kind.look_closer:
            return self.kind.look_closer(answer, image, look, self.post)
        return answer

    def stream(self, source: str | Path | int | Video, lines: Any = None, zones: Any = None) -> Stream:
        """A tracked answer for each frame of a video file, a camera's number, or an RTSP or HTTP address.

        `lines` and `zones` are as Counter takes them. A live source gives its newest frame each time.
        """
        has_boxes = "boxes" in self.kind.object_fields
        try:
            # A user's decoder has applied its own threshold, so all that it gives is trusted.
            scene = Scene(
                self.post["score_threshold"] if has_boxes else 0.0,
                lines,
                zones,
                object_fields=getattr(self.decoder, "object_fields", ()),
            )
        except ValueError as error:
            raise BundleError(str(error)) from None
        keener = copy.copy(self)
        if has_boxes:
            keener.post = self.post | {"score_threshold": scene.least_score}
        return Stream(source if isinstance(source, Video) else Video(source), partial(keener, bgr=True), scene)

    def _look(self, image: np.ndarray, bgr: bool) -> Answer:
        outputs = self.forward(network_input(image, self.spec, bgr))
        if not all(np.isfinite(output).all() for output in outputs):
            raise BundleError("the model's outputs are not finite; run --self-test on this device")
        return self.decode(outputs, image.shape[:2])
