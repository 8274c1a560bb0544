"""Timing our bundles and the peers' exports in turn."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import ncnn
import numpy as np

from pipeline import Preprocess
from pipeline.deploy import infer

SIZE, ROUNDS = 320, 3


def in_turn(models: Sequence[Callable[[np.ndarray], object]], images: Sequence[np.ndarray]) -> list[list[float]]:
    """For each model, the milliseconds that each image took."""
    times: list[list[float]] = [[] for _ in models]
    for image in list(images) * ROUNDS:
        for own, model in zip(times, models, strict=True):
            start = time.perf_counter()
            model(image)
            own.append(1000 * (time.perf_counter() - start))
    return times


def peer_from_photo(run: Path, classes: int) -> Callable[[np.ndarray], Any]:
    """The peer's ncnn export, behind our resizing."""
    runner, spec = (
        _peer_runner(run / "run/weights/last_ncnn_model", classes),
        Preprocess((SIZE, SIZE), "letterbox").spec,
    )
    return lambda image: runner(np.ascontiguousarray(infer.preprocess(image, spec)), image.shape[:2])


def latencies(bundle: Path, peers: dict[str, Path], images: Sequence[np.ndarray]) -> dict[str, tuple[float, float]]:
    """Each model's median milliseconds on one thread, from a prepared input to the answer, and its megabytes."""
    model, folders = infer.Model(bundle, 1), {name: run / "run/weights/last_ncnn_model" for name, run in peers.items()}
    runners = {name: _peer_runner(folder, len(model.post["classes"])) for name, folder in folders.items()}
    runners["edgepipe"], folders["edgepipe"] = lambda x, size: model.decode(model.forward(x), size), bundle
    times: dict[str, list[float]] = {name: [] for name in runners}
    for image in images:
        for name, runner in runners.items():
            spec = model.spec if name == "edgepipe" else Preprocess((SIZE, SIZE), "letterbox").spec
            x, start = np.ascontiguousarray(infer.preprocess(image, spec)), time.perf_counter()
            runner(x, image.shape[:2])
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: (median(times[name]), next(folders[name].glob("*.bin")).stat().st_size / 1e6) for name in runners}


def _peer_runner(folder: Path, classes: int) -> Callable[[np.ndarray, Sequence[int]], Any]:
    net = ncnn.Net()
    net.opt.num_threads = 1
    assert not (net.load_param(str(folder / "model.ncnn.param")) or net.load_model(str(folder / "model.ncnn.bin")))

    def run(x: np.ndarray, size: Sequence[int]) -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x))
            output, *_ = [np.array(extractor.extract(name)[1]) for name in sorted(net.output_names())]
        if output.ndim == 3:  # a segmenter's logits, which get the same decoding as ours
            post = {"task": "segmentation", "classes": range(classes)}
            return infer.decode([output], size, Preprocess((SIZE, SIZE), "letterbox").spec, post)
        rows = output[: 4 + classes].T  # centre, size, then a score for each class
        rows = rows[rows[:, 4:].max(1) > 0.25]
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
        return cv2.dnn.NMSBoxesBatched(boxes, rows[:, 4:].max(1), rows[:, 4:].argmax(1).tolist(), 0.25, 0.7)

    return run
