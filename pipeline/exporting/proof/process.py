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

from pipeline.exporting.proof.job import ProofError
from pipeline.types import Answer, Arrays, ImageSource, PostProcess

WORKER = Path(__file__).with_name("worker.py")


class BundleProcess:
    """Each method is answered by the one of its name in worker.py. `code` holds infer.py, if `folder` doesn't."""

    def __init__(self, folder: Path, runtime: str, code: Path | None = None) -> None:
        self.runtime = runtime
        self.stderr = tempfile.TemporaryFile()  # noqa: SIM115
        command: list[str | Path] = [sys.executable, "-B", WORKER, folder, code or folder]
        # In the bundle's folder, a decoder can't find the project's files, as it couldn't on a device.
        self.python = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.stderr
        )

    def __enter__(self) -> "BundleProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.python.kill()
        self.python.communicate()
        self.stderr.close()

    def call(self, method: str, *arguments: object) -> Any:
        assert self.python.stdin and self.python.stdout
        try:
            pickle.dump((method, arguments), self.python.stdin)
            self.python.stdin.flush()
            failure, result = pickle.load(self.python.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise self.error(f"it crashed (status {self.python.wait()})") from None
        except ModuleNotFoundError:
            raise ProofError("decoding: an answer may hold only numbers, text, arrays, lists and dicts") from None
        if failure:
            raise self.error(failure)
        return result

    def error(self, failure: str) -> ProofError:
        """Return the error to raise, with the first line that the runtime printed, which often has the cause."""
        self.stderr.seek(0)
        line = self.stderr.read().decode(errors="replace").strip().partition("\n")[0]
        return ProofError(f"{self.runtime}: {line}; {failure}" if line else f"{self.runtime}: {failure}")

    def forward(self, sample: Arrays) -> Arrays:
        return self.call("forward", sample)

    def activations(self, sample: Arrays, names: Sequence[str]) -> Arrays:
        return self.call("activations", sample, names)

    def latency(self, sample: Arrays) -> float:
        return self.call("latency", sample)

    def answer(self, image: ImageSource, overrides: PostProcess) -> Answer:
        return self.call("answer", _absolute(image), overrides)

    def preprocess(self, image: ImageSource) -> np.ndarray:
        return self.call("preprocess", _absolute(image))

    def decode(self, outputs: Arrays, size: Sequence[int], overrides: PostProcess) -> Answer:
        return self.call("decode", outputs, size, overrides)

    def stable_answer(self, views: list[Arrays], size: Sequence[int], threshold: float) -> dict[str, bytes]:
        return self.call("stable_answer", views, size, threshold)

    def replay(self) -> str:
        return self.call("replay")


def _absolute(image: ImageSource) -> ImageSource:
    """Make a path hold in the child's working directory too."""
    return os.path.abspath(image) if isinstance(image, str | Path) else image
