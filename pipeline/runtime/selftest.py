"""Checking a device against what each step gave when the bundle was proven. docs/manifest.md gives the files' form."""

import io
import json
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .backends.backend import Provider
from .image import preprocess, read_image
from .manifest import BundleError
from .model import Model, find_backend, open_manifest
from .tracking.counter import Counter
from .tracking.tracker import Tracker
from .types import Answer, Arrays, ImageSpec, OutputSpec, PostProcess

TIMED_RUNS = 5
TRACKER_VERSION = b"2"  # of the rules by which the vectors' ids and events were made; the first had no such record
VECTORS_HEADER = b"edgepipe test vectors 1\n"
# How near a port must come. Rounding while resizing may move a pixel by a level or two, but few of them.
MAX_LEVEL_ERROR, MAX_MEAN_LEVEL_ERROR = 2.01, 0.25
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 2e-3, 1e-5  # for a score or a coordinate
MIN_SAME_PIXELS = 0.995  # of a mask

Records = dict[str, bytes]


def self_test(bundle: str | Path, threads: int = 0, providers: Sequence[Provider] | str | None = None) -> bool:
    """Run the reference input in each arithmetic and replay the test vectors, printing a line for each.

    Args:
        bundle: The bundle's folder or its manifest.
        threads: How many threads the runtime uses. 0 leaves that to the runtime, within the allowed cores.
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


def _network_error(model: Model, inputs: Arrays, stored: Arrays) -> float:
    return relative_error(model.kind.align_outputs(model.forward(*inputs), stored), stored)


def _check_network(model: Model, title: str) -> bool:
    inputs, outputs = _read_reference(model)
    error = _network_error(model, inputs, outputs)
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


def read_vectors(data: bytes) -> list[Records]:
    """Return the records before the first case, and then each case's."""
    file = io.BytesIO(data[len(VECTORS_HEADER) :])
    groups: list[Records] = [{}]
    for line in iter(file.readline, b""):
        name, length = line.decode().split()
        if name == "case":
            groups.append({})
        groups[-1][name] = file.read(int(length))
    return groups


def encode_names(post: PostProcess) -> Records:
    """Return each list of names as C strings, end to end."""
    lists = {"classes": post.get("classes"), "points": post.get("points")}
    return {
        key: "".join(name.partition("\0")[0] + "\0" for name in names).encode("utf-8", "replace")
        for key, names in lists.items()
        if names is not None
    }


def split_tensors(data: bytes, entries: Sequence[ImageSpec | OutputSpec]) -> list[Arrays]:
    """Split little-endian floats into one or more sets of tensors, each with the `dims` of those entries."""
    sizes = [int(np.prod(entry["dims"])) for entry in entries]
    sets = np.frombuffer(data, "<f4").reshape(-1, sum(sizes)).copy()
    parts = (np.split(values, np.cumsum(sizes)[:-1]) for values in sets)
    return [[array.reshape(entry["dims"]) for array, entry in zip(arrays, entries)] for arrays in parts]


def relative_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """Return the relative L2 error of the worst output. It is NaN if any of them is."""
    pairs = ((a.ravel(), b.astype(np.float64).ravel()) for a, b in zip(actual, expected))
    errors = [np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-12) for a, b in pairs]
    return float(np.max(errors))


def is_same_input(actual: np.ndarray, expected: np.ndarray, spec: ImageSpec) -> bool:
    """Return whether two preprocessed inputs differ by no more than resizing may round."""
    levels = np.abs((actual - expected) / np.reshape(spec["scale"], (-1, 1, 1)))
    return bool(levels.max() <= MAX_LEVEL_ERROR and levels.mean() <= MAX_MEAN_LEVEL_ERROR)


def decode_views(model: Model, size: Sequence[int], views: Sequence[Sequence[np.ndarray]]) -> Answer:
    """Return the answer that follows from the outputs for a photo and, if there are several sets, for its tiles."""
    answer = model.decode(views[0], size)
    merge = model.kind.merge_tile_predictions
    if len(views) == 1 or not merge:
        return answer
    tile_outputs = list(views[1:])
    blank = np.broadcast_to(np.uint8(0), (*size, 3))
    return merge(answer, blank, lambda tile: model.decode(tile_outputs.pop(0), tile.shape[:2]), model.post)


def encode_answer(model: Model, answer: Answer) -> Records:
    """Return an answer as the file holds it: a row of numbers for each object, or JSON from a user's decoder."""
    if model.decoder is not None:
        return {"json": json.dumps(answer, default=_to_json_value).encode()}
    fields: Mapping[str, Any] = answer
    class_ids = [model.post["classes"].index(label) for label in answer["labels"]]
    columns = [fields[name] for name in model.kind.object_fields]
    if model.kind.fingerprints:
        columns.append(model.kind.fingerprints(answer))
    rows = np.array([np.concatenate([np.ravel(value) for value in row]) for row in zip(class_ids, *columns)], "<f4")
    return {"rows": rows.tobytes()} | {name: fields[name].tobytes() for name in model.kind.image_fields}


def _to_json_value(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__


def is_same_answer(model: Model, answer: Answer, stored: Records) -> bool:
    """Return whether an answer is the stored one, but for rounding."""
    actual = encode_answer(model, answer)
    if "json" in actual:
        return _is_same_json(json.loads(actual["json"]), json.loads(stored["json"]))
    for field in model.kind.image_fields:
        if np.mean(np.frombuffer(actual[field], np.uint8) == np.frombuffer(stored[field], np.uint8)) < MIN_SAME_PIXELS:
            return False
    if not answer["labels"]:
        return not stored["rows"]
    rows = np.frombuffer(actual["rows"], "<f4").reshape(len(answer["labels"]), -1)
    expected = np.frombuffer(stored["rows"], "<f4").reshape(-1, rows.shape[1])
    # Near ties may come in either order, and a class with a few pixels of a mask may be missing.
    matches = np.isclose(rows[:, None], expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE).all(2)
    unmatched_scores = [*rows[~matches.any(1), 1], *expected[~matches.any(0), 1]]
    return max(unmatched_scores, default=0) <= ABSOLUTE_TOLERANCE


def _is_same_json(a: object, b: object) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_is_same_json(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_is_same_json, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return bool(np.isclose(a, b, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True))
    return bool(a == b)


def track_sequence(case: Records) -> Records:
    """Return the records `tracks` and `events`, from `sequence`, `line` and `zone`. Labels and names are numbers."""
    sequence, line, zone, header = (np.frombuffer(case[name], "<f4") for name in ("sequence", "line", "zone", "case"))
    table = sequence.reshape(-1, 7).astype(float)  # seconds, label, score and box
    tracker = Tracker(float(header[2]), object_fields=["rows"])
    counter = Counter({"0": line}, {"1": zone})
    tracks: list[tuple[float, ...]] = []
    events = []
    for frame, seconds in enumerate(np.unique(table[:, 0]).tolist()):
        rows = np.flatnonzero(table[:, 0] == seconds)
        answer = {"labels": table[rows, 1], "scores": table[rows, 2], "boxes": table[rows, 3:], "rows": rows}
        tracked: Mapping[str, Any] = tracker.update(answer, seconds)
        tracks += zip(tracked["rows"], tracked["ids"], tracked["labels"])
        for event in counter.update(tracked, seconds):
            events.append((frame, int(event["name"]), event["id"], event["label"], event["direction"] == "in"))
    results = {"tracks": np.array(tracks, "<f4").tobytes(), "events": np.array(events, "<f4").tobytes()}
    return results | {"tracker": TRACKER_VERSION}


def replay_case(model: Model, case: Records, with_network: bool) -> str:
    """Take each step from the stored result of the one before. Return what went wrong, or ''."""
    height, width, threshold = np.frombuffer(case["case"], "<f4").tolist()
    size = int(height), int(width)
    views = split_tensors(case.get("outputs", b""), model.post["outputs"])
    if "image" in case:
        ((expected,),) = split_tensors(case["input"], model.network["inputs"])
        actual = preprocess(np.frombuffer(case["image"], np.uint8).reshape(*size, 3), model.spec)
        if not is_same_input(actual, expected, model.spec):
            return "preprocessing gives another input"
        limit = model.network["self_test_limits"][model.backend.arithmetic]
        if with_network and views and not _network_error(model, [expected], views[0]) <= limit:
            return "the network gives other outputs"
    if "rows" in case or "json" in case:
        model.post = model.post | {"score_threshold": threshold}
        if "thresholds" in case:  # as they were proven, since the manifest's may be edited
            thresholds = np.frombuffer(case["thresholds"], "<f4").tolist()
            model.post |= {"fitted_threshold": threshold, "thresholds": thresholds}
        if not is_same_answer(model, decode_views(model, size, views), case):
            return "decoding gives another answer"
    if case.get("tracker") != TRACKER_VERSION:  # an older bundle's ids are those of its own code
        return ""
    records = track_sequence(case)
    if records["tracks"] != case["tracks"]:
        return "tracking gives other ids"
    return "" if records["events"] == case["events"] else "counting gives other events"


def replay(model: Model, with_network: bool = True) -> str:
    """Return the first step that doesn't give what the bundle's test vectors hold, or ''."""
    names, *cases = read_vectors(model.manifest.file("vectors").read_bytes())
    if names != encode_names(model.post):
        return "the classes or points are not the proven ones, in their order"
    post = model.post
    try:
        return next(filter(None, (replay_case(model, case, with_network) for case in cases)), "")
    finally:
        model.post = post
