"""Runs a bundle's own infer.py in a child process, since ncnn crashes on some broken models."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Child:
    """`refusal` is what to raise. This file imports nothing of ours, since it is the child's program too."""

    def __init__(self, folder: Path, refusal: type[Exception]) -> None:
        self.refusal = refusal
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-B", __file__, str(folder)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors)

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
        if failure:
            self.errors.seek(0)
            said = self.errors.read().decode(errors="replace").strip().partition("\n")[0]
            raise self.refusal(f"ncnn: {said or failure}")
        return result

    def forward(self, sample: list[np.ndarray]) -> list[np.ndarray]:
        return self.call("forward", sample)

    def blobs(self, sample: list[np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
        return self.call("blobs", sample, names)

    def latency(self, sample: list[np.ndarray]) -> float:
        return self.call("latency", sample)

    def answer(self, image: Any, changes: dict[str, Any]) -> dict[str, Any]:
        return self.call("answer", image, changes)

    def preprocess(self, image: Any) -> np.ndarray:
        return self.call("preprocess", image)

    def decode(self, outputs: list[np.ndarray], size: Sequence[int], changes: dict[str, Any]) -> dict[str, Any]:
        return self.call("decode", outputs, size, changes)


class Server:
    """The child's side."""

    def __init__(self, folder: str) -> None:
        sys.path[0] = folder  # in place of this file's own, whose infer.py is not the bundle's
        self.infer: Any = __import__("infer")
        self.model = self.infer.Model(folder, threads=1)
        self.post = self.model.post

    def forward(self, arrays: list[np.ndarray]) -> Any:
        return self.model.forward(*arrays)

    def blobs(self, arrays: list[np.ndarray], names: Sequence[str]) -> Any:
        network = self.model.network
        self.model.network, self.model.net.opt.lightmode = network | {"outputs": names}, False
        try:
            return self.forward(arrays)
        finally:
            self.model.network, self.model.net.opt.lightmode = network, True

    def latency(self, arrays: list[np.ndarray]) -> float:
        times: list[float] = []
        while len(times) < 3 or (len(times) < 30 and sum(times) < 0.5):
            start = time.perf_counter()
            self.forward(arrays)
            times.append(time.perf_counter() - start)
        return 1000 * float(np.median(times))

    def answer(self, image: Any, changes: dict[str, Any]) -> Any:
        self.model.post = self.post | changes
        return self.model(image)

    def preprocess(self, image: Any) -> Any:
        pixels = image if isinstance(image, np.ndarray) else self.infer.read_image(image)
        return self.infer.preprocess(pixels, self.model.spec)

    def decode(self, outputs: list[np.ndarray], size: Sequence[int], changes: dict[str, Any]) -> Any:
        self.model.post = self.post | changes
        return self.model.decode(outputs, size)


def serve(folder: str) -> None:
    replies, server = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)  # whatever ncnn prints must stay out of the replies
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            server = server or Server(folder)
            reply = "", getattr(server, method)(*arguments)
        except Exception as error:
            reply = f"{type(error).__name__}: {error}", None
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
