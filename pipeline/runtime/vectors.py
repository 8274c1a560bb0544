"""Test vectors: what each step gave when the bundle was proven. docs/manifest.md gives the file's form."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .image import preprocess
from .model import Model
from .tracking.sequence import replay_sequence
from .types import Answer, Arrays, ImageSpec, OutputSpec, PostProcess

VECTORS_HEADER = b"edgepipe test vectors 1\n"
# How near a port must come. Rounding while resizing may move a pixel by a level or two, but few of them.
MAX_LEVEL_ERROR, MAX_MEAN_LEVEL_ERROR = 2.01, 0.25
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 2e-3, 1e-5  # for a score or a coordinate
MIN_SAME_PIXELS = 0.995  # of a mask

Records = dict[str, bytes]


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
        if with_network and views and not relative_error(model.forward(expected), views[0]) <= limit:
            return "the network gives other outputs"
    if "rows" in case or "json" in case:
        model.post = model.post | {"score_threshold": threshold}
        if not is_same_answer(model, decode_views(model, size, views), case):
            return "decoding gives another answer"
    return replay_sequence(case) if "sequence" in case else ""


def replay(model: Model, with_network: bool = True) -> str:
    """Return the first step that doesn't give what the bundle's test vectors hold, or ''."""
    names, *cases = read_vectors(model.manifest.file("vectors").read_bytes())
    if names != encode_names(model.post):
        return "the classes or points are not the proven ones, in their order"
    post = model.post
    try:
        for case in cases:
            if failure := replay_case(model, case, with_network):
                return failure
        return ""
    finally:
        model.post = post
