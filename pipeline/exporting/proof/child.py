"""Runs a bundle's own infer.py in a child process, since a runtime may crash on a broken model."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.exporting.proof.job import Refusal
from pipeline.types import Arrays

SERVER = Path(__file__).with_name("server.py")


class Child:
    """Each method is answered by the one of its name in server.py. `code` holds infer.py, if `folder` doesn't."""

    def __init__(self, folder: Path, runtime: str, code: Path | None = None) -> None:
        self.runtime = runtime
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        # In the bundle's folder, a decoder can't find the project's files, as it couldn't on a device.
        self.process = subprocess.Popen(
            [sys.executable, "-B", SERVER, folder, code or folder],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
        )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()
        self.errors.close()

    def call(self, method: str, *arguments: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            failure, result = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            failure, result = f"it crashed (status {self.process.wait()})", None
        except ModuleNotFoundError:
            raise Refusal("decoding: an answer may hold only numbers, text, arrays, lists and dicts") from None
        if failure:
            raise self.refusal(failure)
        return result

    def refusal(self, failure: str) -> Refusal:
        """With the first line that the runtime printed, which often has the cause."""
        self.errors.seek(0)
        said = self.errors.read().decode(errors="replace").strip().partition("\n")[0]
        return Refusal(f"{self.runtime}: {said}; {failure}" if said else f"{self.runtime}: {failure}")

    def forward(self, sample: Arrays) -> Arrays:
        return self.call("forward", sample)

    def blobs(self, sample: Arrays, names: Sequence[str]) -> Arrays:
        return self.call("blobs", sample, names)

    def latency(self, sample: Arrays) -> float:
        return self.call("latency", sample)

    def answer(self, image: Any, changes: dict[str, Any]) -> dict[str, Any]:
        return self.call("answer", _anywhere(image), changes)

    def preprocess(self, image: Any) -> np.ndarray:
        return self.call("preprocess", _anywhere(image))

    def decode(self, outputs: Arrays, size: Sequence[int], changes: dict[str, Any]) -> dict[str, Any]:
        return self.call("decode", outputs, size, changes)

    def steady_answer(self, views: list[Arrays], size: Sequence[int], threshold: float) -> dict[str, bytes]:
        return self.call("steady_answer", views, size, threshold)

    def replay(self) -> str:
        return self.call("replay")


def _anywhere(image: Any) -> Any:
    """A path that holds in the child's working directory too."""
    return os.path.abspath(image) if isinstance(image, str | Path) else image
