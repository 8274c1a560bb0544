"""Test vectors: what each step gave when the bundle was proven. docs/manifest.md gives the file's form."""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from .image import preprocess
from .model import Model
from .tracking.sequence import replay_sequence
from .types import Answer, ImageSpec, PostProcess

VECTORS_HEAD = b"edgepipe test vectors 1\n"
NAME_LISTS = ("classes", "points")  # the manifest's lists whose order matters
# How near a port must come. Rounding while resizing may move a pixel by a level or two, but few of them.
MOST_LEVELS, MEAN_LEVELS = 2.01, 0.25
NEAR_ABSOLUTE, NEAR_RELATIVE = 2e-3, 1e-5  # for a score or a coordinate
SAME_PIXELS = 0.995  # of a mask

Records = dict[str, bytes]


def read_vectors(data: bytes) -> list[Records]:
    """The records before the first case, and then each case's."""
    file = io.BytesIO(data[len(VECTORS_HEAD) :])
    groups: list[Records] = [{}]
    for line in iter(file.readline, b""):
        name, length = line.decode().split()
        if name == "case":
            groups.append({})
        groups[-1][name] = file.read(int(length))
    return groups


def name_records(post: PostProcess) -> Records:
    """Each list of names as C strings, end to end."""
    lists = {key: [name.encode("utf-8", "replace") for name in post[key]] for key in NAME_LISTS if key in post}
    return {key: b"".join(name.partition(b"\0")[0] + b"\0" for name in names) for key, names in lists.items()}


def split_tensors(data: bytes, entries: Sequence[ImageSpec]) -> list[list[np.ndarray]]:
    """Little-endian floats as one or more sets of tensors, each with the `dims` of those entries."""
    sizes = [int(np.prod(entry["dims"])) for entry in entries]
    sets = np.frombuffer(data, "<f4").reshape(-1, sum(sizes)).copy()
    parts = (np.split(values, np.cumsum(sizes)[:-1]) for values in sets)
    return [[array.reshape(entry["dims"]) for array, entry in zip(arrays, entries)] for arrays in parts]


def relative_error(found: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> float:
    """The relative L2 error of the worst output. It is NaN if any of them is."""
    pairs = ((one.ravel(), other.astype(np.float64).ravel()) for one, other in zip(found, wanted))
    errors = [np.linalg.norm(one - other) / (np.linalg.norm(other) + 1e-12) for one, other in pairs]
    return float(np.max(errors))


def is_same_input(found: np.ndarray, wanted: np.ndarray, spec: ImageSpec) -> bool:
    levels = np.abs((found - wanted) / np.reshape(spec["scale"], (-1, 1, 1)))
    return bool(levels.max() <= MOST_LEVELS and levels.mean() <= MEAN_LEVELS)


def answer_from_views(model: Model, size: Sequence[int], views: Sequence[Sequence[np.ndarray]]) -> Answer:
    """The answer that follows from the outputs for a photo and, if there are several sets, for its tiles."""
    answer = model.decode(views[0], size)
    if len(views) == 1 or not model.kind.look_closer:
        return answer
    waiting = list(views[1:])
    blank = np.broadcast_to(np.uint8(0), (*size, 3))
    return model.kind.look_closer(answer, blank, lambda part: model.decode(waiting.pop(0), part.shape[:2]), model.post)


def answer_records(model: Model, answer: Answer) -> Records:
    """An answer as the file holds it: a row of numbers for each object, or JSON from a user's decoder."""
    if model.decoder is not None:
        return {"json": json.dumps(answer, default=_as_plain).encode()}
    numbers = [model.post["classes"].index(label) for label in answer["labels"]]
    further = [model.kind.fingerprints(answer)] if model.kind.fingerprints else []
    fields = zip(numbers, *(answer[field] for field in model.kind.object_fields), *further)
    rows = np.array([np.concatenate([np.ravel(value) for value in values]) for values in fields], "<f4")
    return {"rows": rows.tobytes()} | {field: answer[field].tobytes() for field in model.kind.pictures}


def _as_plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__


def same_answer(model: Model, answer: Answer, stored: Records) -> bool:
    """Whether an answer is the stored one, but for rounding."""
    found = answer_records(model, answer)
    if "json" in found:
        return _same_values(json.loads(found["json"]), json.loads(stored["json"]))
    for field in model.kind.pictures:
        if np.mean(np.frombuffer(found[field], np.uint8) == np.frombuffer(stored[field], np.uint8)) < SAME_PIXELS:
            return False
    if not answer["labels"]:
        return not stored["rows"]
    rows = np.frombuffer(found["rows"], "<f4").reshape(len(answer["labels"]), -1)
    wanted = np.frombuffer(stored["rows"], "<f4").reshape(-1, rows.shape[1])
    # Near ties may come in either order, and a class with a few pixels of a mask may be missing.
    twins = np.isclose(rows[:, None], wanted, NEAR_RELATIVE, NEAR_ABSOLUTE).all(2)
    lonely = [*rows[~twins.any(1), 1], *wanted[~twins.any(0), 1]]
    return max(lonely, default=0) <= NEAR_ABSOLUTE


def _same_values(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same_values(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_values, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return bool(np.isclose(one, other, NEAR_RELATIVE, NEAR_ABSOLUTE, equal_nan=True))
    return bool(one == other)


def replay_case(model: Model, case: Records, with_network: bool) -> str:
    """Takes each step from the stored result of the one before. Returns what went wrong, or ''."""
    height, width, threshold = np.frombuffer(case["case"], "<f4").tolist()
    size = int(height), int(width)
    views = split_tensors(case.get("outputs", b""), model.post["outputs"])
    if "image" in case:
        ((wanted,),) = split_tensors(case["input"], model.network["inputs"])
        found = preprocess(np.frombuffer(case["image"], np.uint8).reshape(*size, 3), model.spec)
        if not is_same_input(found, wanted, model.spec):
            return "preprocessing gives another input"
        limit = model.network["self_test_limits"][model.backend.arithmetic]
        if with_network and views and not relative_error(model.forward(wanted), views[0]) <= limit:
            return "the network gives other outputs"
    if "rows" in case or "json" in case:
        model.post = model.post | {"score_threshold": threshold}
        if not same_answer(model, answer_from_views(model, size, views), case):
            return "decoding gives another answer"
    return replay_sequence(case) if "sequence" in case else ""


def replay(model: Model, with_network: bool = True) -> str:
    """Returns the first step that doesn't give what the bundle's test vectors hold, or ''."""
    names, *cases = read_vectors(model.file("vectors").read_bytes())
    if names != name_records(model.post):
        return "the classes or points are not the proven ones, in their order"
    post = model.post
    try:
        return next(filter(None, (replay_case(model, case, with_network) for case in cases)), "")
    finally:
        model.post = post
