"""Runs a web bundle's own infer.mjs under Node.js."""

import base64
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.infer_file import INFER, joined_runtime
from pipeline.exporting.proof.job import Refusal
from pipeline.runtime.backends.web import WebBackend
from pipeline.runtime.image import read_image
from pipeline.runtime.manifest import Manifest
from pipeline.runtime.model import kind_of
from pipeline.runtime.vectors import is_same_input
from pipeline.types import Arrays

SERVER = Path(__file__).with_name("server.mjs")


class WebChild(Child):
    """JavaScript runs the network and gives the answers.

    Python runs beside it, to make the test vectors that JavaScript must then match, and for a user's own decoder.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.kind = manifest, kind_of(manifest.task)
        self.code = tempfile.TemporaryDirectory()
        Path(self.code.name, INFER).write_text(joined_runtime(self.kind.name, WebBackend), "utf-8")
        super().__init__(manifest.folder, WebBackend.name, Path(self.code.name))
        self.node = subprocess.Popen(
            ["node", SERVER, manifest.folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors
        )

    def __exit__(self, *_: object) -> None:
        self.node.kill()
        self.node.communicate()
        super().__exit__()
        self.code.cleanup()

    def call_node(self, method: str, *arguments: Any) -> Any:
        assert self.node.stdin and self.node.stdout
        try:
            self.node.stdin.write(json.dumps([method, arguments], default=_pack).encode() + b"\n")
            self.node.stdin.flush()
            failure, result = json.loads(self.node.stdout.readline(), object_hook=_unpack)
        except (BrokenPipeError, json.JSONDecodeError):
            failure, result = f"Node.js crashed (status {self.node.wait()})", None
        if failure:
            raise self.refusal(failure)
        return result

    def forward(self, sample: Arrays) -> Arrays:
        pairs = zip(self.call_node("forward", _floats(sample)), self.manifest.post["outputs"], strict=True)
        try:
            return [output.reshape(entry["dims"]) for output, entry in pairs]
        except ValueError as error:
            raise self.refusal(f"an output has another size: {error}") from None

    def latency(self, sample: Arrays) -> float:
        return self.call_node("latency", _floats(sample))

    def preprocess(self, image: Any) -> np.ndarray:
        """Python's input, once JavaScript's is as near to it as a port's must be: OpenCV's builds round differently."""
        wanted = super().preprocess(image)
        found = self.call_node("preprocess", _picture(image)).reshape(wanted.shape)
        if not is_same_input(found, wanted, self.manifest.image):
            raise Refusal("preprocessing: JavaScript makes another input than Python does")
        return wanted

    def decode(self, outputs: Arrays, size: Sequence[int], changes: dict[str, Any]) -> dict[str, Any]:
        if self.kind.load_decoder:
            return super().decode(outputs, size, changes)
        return self._with_pictures(self.call_node("decode", _floats(outputs), size[:2], changes), size)

    def answer(self, image: Any, changes: dict[str, Any]) -> dict[str, Any]:
        picture = _picture(image)
        size = picture["height"], picture["width"]
        if self.kind.load_decoder:
            return super().decode(self.forward([self.call_node("preprocess", picture)]), size, changes)
        return self._with_pictures(self.call_node("answer", picture, changes), size)

    def replay(self) -> str:
        result = self.call_node("selfTest")
        return super().replay() if result["passed"] else "; ".join(result["lines"])

    def _with_pictures(self, answer: dict[str, Any], size: Sequence[int]) -> dict[str, Any]:
        return answer | {field: answer[field].reshape(size[:2]) for field in self.kind.pictures}


def _picture(image: Any) -> dict[str, Any]:
    """Reading files is the browser's work, so here JavaScript gets their pixels."""
    pixels = image if isinstance(image, np.ndarray) else read_image(image)
    return {"data": pixels, "height": pixels.shape[0], "width": pixels.shape[1]}


def _floats(arrays: Arrays) -> Arrays:
    return [np.asarray(array, np.float32) for array in arrays]


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return {"dtype": value.dtype.name, "base64": base64.b64encode(value.tobytes()).decode()}


def _unpack(value: dict[str, Any]) -> Any:
    return np.frombuffer(bytearray(base64.b64decode(value["base64"])), value["dtype"]) if "dtype" in value else value
