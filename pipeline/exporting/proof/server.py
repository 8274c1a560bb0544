"""The child's program. It imports nothing of ours but the bundle's infer.py, as a device would."""

import os
import pickle
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

NUDGE, NUDGES = 1e-5, 3  # the relative size of the noise that stands for another language's rounding, and the tries


class Server:
    def __init__(self, folder: str, code: str) -> None:
        sys.path[0] = code
        self.infer: Any = __import__("infer")
        self.model = self.infer.Model(folder, threads=1)
        self.post = self.model.post

    def forward(self, arrays: list[np.ndarray]) -> Any:
        return self.model.forward(*arrays)

    def blobs(self, arrays: list[np.ndarray], names: Sequence[str]) -> Any:
        return self.model.backend.run([np.array(array, np.float32, order="C") for array in arrays], names)

    def latency(self, arrays: list[np.ndarray]) -> float:
        """The median, in milliseconds."""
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

    def steady_answer(self, views: list[list[np.ndarray]], size: Sequence[int], threshold: float) -> dict[str, bytes]:
        """The answer as a test vector holds it; empty if it hangs on a tie that rounding could settle otherwise."""
        infer, model = self.infer, self.model
        model.post = self.post | {"score_threshold": threshold}
        generator = np.random.default_rng(0)

        def answer(noise: float) -> Any:
            nudged = [[(a * generator.normal(1, noise, a.shape)).astype("f4") for a in view] for view in views]
            return infer.answer_from_views(model, size, nudged)

        stored = infer.answer_records(model, answer(0))
        # A user's decoder has no port, and only has to give the same answer twice.
        noise = NUDGE if model.decoder is None else 0
        return stored if all(infer.same_answer(model, answer(noise), stored) for _ in range(NUDGES)) else {}

    def replay(self) -> str:
        """From the finished folder, whose manifest lists the vectors."""
        return self.infer.replay(self.infer.Model(self.model.folder, threads=1), with_network=False)


def serve(folder: str, code: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the runtime prints must stay out of the replies
    server = None
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            server = server or Server(folder, code)
            reply = pickle.dumps(("", getattr(server, method)(*arguments)))
        except Exception as error:
            reply = pickle.dumps((f"{type(error).__name__}: {error}", None))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
