"""Checking a device against what the bundle gave when it was proven."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .image import read_image
from .manifest import BundleError
from .model import Model, backend_of, open_manifest
from .vectors import relative_error, replay, split_tensors

TIMED_RUNS = 5


def self_test(bundle: str | Path, threads: int = 0, providers: Sequence[Any] | str | None = None) -> bool:
    """Runs the reference input in each arithmetic, and replays the test vectors. Prints a line for each."""
    trials = backend_of(open_manifest(bundle).runtime).trials
    load = partial(Model, bundle, threads, providers=providers)
    passed = [_network_passes(load(**keywords), title) for title, keywords in trials.items()]
    model = load()
    return all([*passed, _runs_where_asked(model), _other_steps_pass(model)])


def _reference(model: Model) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The inputs and the outputs of one test sample."""
    inputs = model.network["inputs"]
    (tensors,) = split_tensors(model.file("self_test").read_bytes(), inputs + model.post["outputs"])
    return tensors[: len(inputs)], tensors[len(inputs) :]


def _network_passes(model: Model, title: str) -> bool:
    inputs, outputs = _reference(model)
    error = relative_error(model.forward(*inputs), outputs)
    limit = model.network["self_test_limits"][model.backend.arithmetic]
    start = time.perf_counter()
    for _ in range(TIMED_RUNS):
        model.forward(*inputs)
    ms = 1000 * (time.perf_counter() - start) / TIMED_RUNS
    print(f"{title}: error {error:.2e} (limit {limit:.0e}), {ms:.2f} ms: {'ok' if error <= limit else 'FAILED'}")
    return error <= limit


def _runs_where_asked(model: Model) -> bool:
    where, is_as_asked = model.backend.placement(_reference(model)[0])
    if where:
        print(f"ran on {where}: {'ok' if is_as_asked else 'FAILED'}")
    return is_as_asked


def _other_steps_pass(model: Model) -> bool:
    has_vectors = "vectors" in model.network["files"]
    try:
        read_image(cv2.imencode(".png", np.zeros((2, 3, 3), np.uint8))[1].tobytes())
        fault = replay(model) if has_vectors else _run_once(model)
    except BundleError:
        raise
    except Exception as error:  # an old library, or a manifest that was edited, can fail in any way
        fault = repr(error)
    if fault:
        print(f"test vectors: {fault}: FAILED")
    elif has_vectors:
        print("test vectors: every step gives the proven result")
    return not fault


def _run_once(model: Model) -> str:
    """The first bundles have no test vectors, so all that can be seen is that each step runs."""
    if "resize" in model.spec:
        model.post = model.post | {"score_threshold": 0.0}  # so that there are boxes to suppress
        model.decode(_reference(model)[1], model.spec["shape"][:2])
        model(np.zeros((24, 32, 3), np.uint8))
    return ""
