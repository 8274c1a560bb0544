"""The program behind a BundleProcess. It imports nothing of ours but the bundle's infer.py, as a device would."""

import importlib
import os
import pickle
import sys
import time
from collections.abc import Mapping, Sequence

import numpy as np

Arrays = list[np.ndarray]
NOISE, NOISE_TRIES = 1e-5, 3  # the relative noise stands for another language's rounding


class Worker:
    def __init__(self, folder: str, code: str) -> None:
        sys.path[0] = code
        self.infer = importlib.import_module("infer")
        self.model = self.infer.Model(folder, threads=1)
        self.post = self.model.post

    def forward(self, sample: Arrays) -> Arrays:
        return self.model.forward(*sample)

    def activations(self, sample: Arrays, names: Sequence[str]) -> Arrays:
        """Return the tensors of those names from inside the network."""
        return self.model.backend.run([np.array(array, np.float32, order="C") for array in sample], names)

    def latency(self, sample: Arrays) -> float:
        """Return the median time of a forward pass, in milliseconds."""
        times: list[float] = []
        while len(times) < 3 or (len(times) < 30 and sum(times) < 0.5):
            start = time.perf_counter()
            self.forward(sample)
            times.append(time.perf_counter() - start)
        return 1000 * float(np.median(times))

    def answer(self, image: object, overrides: Mapping[str, object]) -> object:
        self.model.post = self.post | overrides
        return self.model(image)

    def preprocess(self, image: object) -> np.ndarray:
        pixels = image if isinstance(image, np.ndarray) else self.infer.read_image(image)
        return self.infer.preprocess(pixels, self.model.spec)

    def decode(self, outputs: Arrays, size: Sequence[int], overrides: Mapping[str, object]) -> object:
        self.model.post = self.post | overrides
        return self.model.decode(outputs, size)

    def stable_answer(self, views: list[Arrays], size: Sequence[int], threshold: float) -> dict[str, bytes]:
        """Return the answer as a test vector holds it; or nothing, if it hangs on a tie that rounding could settle."""
        infer, model = self.infer, self.model
        model.post = self.post | {"score_threshold": threshold}
        rng = np.random.default_rng(0)

        def noisy_answer(noise: float) -> object:
            noisy = [[(x * rng.normal(1, noise, x.shape)).astype("f4") for x in view] for view in views]
            return infer.decode_views(model, size, noisy)

        records = infer.encode_answer(model, noisy_answer(0))
        # A user's decoder has no port, and only has to give the same answer twice.
        noise = NOISE if model.decoder is None else 0
        is_stable = all(infer.is_same_answer(model, noisy_answer(noise), records) for _ in range(NOISE_TRIES))
        return records if is_stable else {}

    def replay(self) -> str:
        """Replay the test vectors, and return the fault or ''. The folder is opened anew, since it now has them."""
        return self.infer.replay(self.infer.Model(self.model.folder, threads=1), with_network=False)


def serve(folder: str, code: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the runtime prints must stay out of the replies
    worker = None
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            worker = worker or Worker(folder, code)
            reply = pickle.dumps(("", getattr(worker, method)(*arguments)))
        except Exception as error:
            reply = pickle.dumps((f"{type(error).__name__}: {error}", None))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
