"""Checking a device against what the bundle gave when it was proven."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from .backends.backend import Provider
from .image import read_image
from .manifest import BundleError
from .model import Model, find_backend, open_manifest
from .types import Arrays
from .vectors import relative_error, replay, split_tensors

TIMED_RUNS = 5


def self_test(bundle: str | Path, threads: int = 0, providers: Sequence[Provider] | str | None = None) -> bool:
    """Run the reference input in each arithmetic and replay the test vectors, printing a line for each.

    Args:
        bundle: The bundle's folder or its manifest.
        threads: How many threads the runtime uses. 0 leaves that to the runtime.
        providers: The providers to test, as `Model` takes them.

    Returns:
        Whether this device gives the proven results at every step.

    Example:
        assert self_test("deploy_onnxruntime", providers=["CUDA"])
    """
    backend = find_backend(open_manifest(bundle).runtime)
    load = partial(Model, bundle, threads, providers=providers)
    passed = [_check_network(load(fp16=fp16), title) for title, fp16 in backend.self_test_runs.items()]
    model = load()
    return all([*passed, _check_placement(model), _check_other_steps(model)])


def _read_reference(model: Model) -> tuple[Arrays, Arrays]:
    """Return the inputs and the outputs of one test sample."""
    inputs = model.network["inputs"]
    (tensors,) = split_tensors(model.manifest.file("self_test").read_bytes(), inputs + model.post["outputs"])
    return tensors[: len(inputs)], tensors[len(inputs) :]


def _check_network(model: Model, title: str) -> bool:
    inputs, outputs = _read_reference(model)
    error = relative_error(model.forward(*inputs), outputs)
    limit = model.network["self_test_limits"][model.backend.arithmetic]
    start = time.perf_counter()
    for _ in range(TIMED_RUNS):
        model.forward(*inputs)
    ms = 1000 * (time.perf_counter() - start) / TIMED_RUNS
    print(f"{title}: error {error:.2e} (limit {limit:.0e}), {ms:.2f} ms: {'ok' if error <= limit else 'FAILED'}")
    return error <= limit


def _check_placement(model: Model) -> bool:
    placement, is_as_asked = model.backend.placement(_read_reference(model)[0])
    if placement:
        print(f"ran on {placement}: {'ok' if is_as_asked else 'FAILED'}")
    return is_as_asked


def _check_other_steps(model: Model) -> bool:
    has_vectors = "vectors" in model.network["files"]
    try:
        read_image(cv2.imencode(".png", np.zeros((2, 3, 3), np.uint8))[1].tobytes())
        failure = replay(model) if has_vectors else _run_once(model)
    except BundleError:
        raise
    except Exception as error:  # an old library, or a manifest that was edited, can fail in any way
        failure = repr(error)
    if failure:
        print(f"test vectors: {failure}: FAILED")
    elif has_vectors:
        print("test vectors: every step gives the proven result")
    return not failure


def _run_once(model: Model) -> str:
    """Run each step once, which is all that can be checked of the first bundles: they have no test vectors."""
    if "resize" in model.spec:
        model.post = model.post | {"score_threshold": 0.0}  # so that there are boxes to suppress
        model.decode(_read_reference(model)[1], model.spec["shape"][:2])
        model(np.zeros((24, 32, 3), np.uint8))
    return ""
