"""Runs a web bundle's own infer.mjs under Node.js."""

import base64
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.exporting.proof.infer_file import INFER, joined_runtime
from pipeline.exporting.proof.job import ProofError
from pipeline.exporting.proof.process import BundleProcess
from pipeline.runtime.backends.web import WebBackend
from pipeline.runtime.image import read_image
from pipeline.runtime.manifest import Manifest
from pipeline.runtime.model import find_kind
from pipeline.runtime.selftest import is_same_input
from pipeline.types import Answer, Arrays, ImageSource, PostProcess

WORKER = Path(__file__).with_name("worker.mjs")


class WebBundleProcess(BundleProcess):
    """JavaScript runs the network and gives the answers.

    Python runs beside it, to make the test vectors that JavaScript must then match, and for a user's own decoder.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.kind = find_kind(manifest.task)
        self.code = tempfile.TemporaryDirectory()
        Path(self.code.name, INFER).write_text(joined_runtime(self.kind.name, WebBackend), "utf-8")
        super().__init__(manifest.folder, WebBackend.name, Path(self.code.name))
        self.node = subprocess.Popen(
            ["node", WORKER, manifest.folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.stderr
        )

    def __exit__(self, *_: object) -> None:
        self.node.kill()
        self.node.communicate()
        super().__exit__()
        self.code.cleanup()

    def call_node(self, method: str, *arguments: object) -> Any:
        assert self.node.stdin and self.node.stdout
        try:
            self.node.stdin.write(json.dumps([method, arguments], default=_pack).encode() + b"\n")
            self.node.stdin.flush()
            failure, result = json.loads(self.node.stdout.readline(), object_hook=_unpack)
        except (BrokenPipeError, json.JSONDecodeError):
            raise self.error(f"Node.js crashed (status {self.node.wait()})") from None
        if failure:
            raise self.error(failure)
        return result

    def forward(self, sample: Arrays) -> Arrays:
        pairs = zip(self.call_node("forward", _as_float32(sample)), self.manifest.post["outputs"], strict=True)
        try:
            return [output.reshape(spec["dims"]) for output, spec in pairs]
        except ValueError as error:
            raise self.error(f"an output has another size: {error}") from None

    def latency(self, sample: Arrays) -> float:
        return self.call_node("latency", _as_float32(sample))

    def preprocess(self, image: ImageSource) -> np.ndarray:
        """Return Python's input, if JavaScript's is near enough to it. OpenCV's own builds round differently too."""
        expected = super().preprocess(image)
        actual = self.call_node("preprocess", _image_data(image)).reshape(expected.shape)
        if not is_same_input(actual, expected, self.manifest.image):
            raise ProofError("preprocessing: JavaScript makes another input than Python does")
        return expected

    def decode(self, outputs: Arrays, size: Sequence[int], overrides: PostProcess) -> Answer:
        if self.kind.load_decoder:
            return super().decode(outputs, size, overrides)
        return self._reshape_images(self.call_node("decode", _as_float32(outputs), size[:2], overrides), size)

    def answer(self, image: ImageSource, overrides: PostProcess) -> Answer:
        pixels = _image_data(image)
        size = pixels["height"], pixels["width"]
        if self.kind.load_decoder:
            return super().decode(self.forward([self.call_node("preprocess", pixels)]), size, overrides)
        return self._reshape_images(self.call_node("answer", pixels, overrides), size)

    def replay(self) -> str:
        result = self.call_node("selfTest")
        return super().replay() if result["passed"] else "; ".join(result["lines"])

    def _reshape_images(self, answer: Any, size: Sequence[int]) -> Answer:
        """Give the answer's images their shape, since JavaScript's arrays are flat."""
        return answer | {field: answer[field].reshape(size[:2]) for field in self.kind.image_fields}


def _image_data(image: ImageSource) -> dict[str, Any]:
    """Return an image's pixels for JavaScript, since reading files is the browser's work."""
    pixels = image if isinstance(image, np.ndarray) else read_image(image)
    return {"data": pixels, "height": pixels.shape[0], "width": pixels.shape[1]}


def _as_float32(arrays: Arrays) -> Arrays:
    return [np.asarray(array, np.float32) for array in arrays]


def _pack(value: np.ndarray | np.generic) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return {"dtype": value.dtype.name, "base64": base64.b64encode(value.tobytes()).decode()}


def _unpack(value: dict[str, Any]) -> object:
    return np.frombuffer(bytearray(base64.b64decode(value["base64"])), value["dtype"]) if "dtype" in value else value
