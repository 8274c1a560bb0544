"""Reading anyone's anomaly scores, for `score`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pipeline.errors import DataError, Problem, UsageError
from pipeline.imaging.images import read_image
from pipeline.log import log
from pipeline.runtime.image import resize
from pipeline.tasks.result_files import read_json_list
from pipeline.types import Answer, Truth


def read_answers(source: Path, truths: Sequence[Truth]) -> Iterator[Answer]:
    """Yield the answer for each truth. One that has none is refused, since either verdict would be made up."""
    items = read_json_list(source)
    if problems := [
        Problem(str(source), None, f"item {number} {fault}")
        for number, item in enumerate(items)
        if (fault := _find_fault(item))
    ]:
        raise DataError(problems)
    by_stem: dict[str, list[Mapping[str, Any]]] = {}
    for item in items:
        by_stem.setdefault(_path_parts(item["file"])[-1], []).append(item)
    matched = [_find_item(truth.file, by_stem.get(_path_parts(truth.file)[-1], []), source) for truth in truths]
    if missing := [truth.file for truth, item in zip(truths, matched, strict=True) if item is None]:
        raise UsageError(
            f"{source} has no result for {len(missing)} of the {len(truths)} test photos, such as {missing[0]}"
        )
    owners: dict[int, str] = {}
    for truth, item in zip(truths, matched, strict=True):
        if (other := owners.setdefault(id(item), truth.file)) != truth.file:
            raise UsageError(f"a result in {source} fits both {other} and {truth.file}; give each `file` its folders")
    if len(items) > len(truths):
        log.info(f"{len(items) - len(truths)} results are for photos that are not in the test split.")
    found = [item for item in matched if item]
    has_heat, has_labels = (all(item.get(field) for item in found) for field in ("heat", "labels"))
    for truth, item in zip(truths, found, strict=True):
        answer = Answer(labels=item["labels"] if has_labels else [], scores=[], anomaly=item["anomaly"])
        if "unusable" in item:
            answer["unusable"] = item["unusable"]
        if has_heat:
            answer["heat"] = _read_heat(item["heat"], source, truth)
        yield answer


def _find_fault(item: Any) -> str:
    if not (isinstance(item, dict) and isinstance(item.get("file"), str) and _path_parts(item["file"])):
        return "has no `file`"
    if type(item.get("anomaly")) not in (int, float) or not math.isfinite(item["anomaly"]):
        return "has no `anomaly` that is a finite number"
    if item.get("labels", ["good"]) not in (["good"], ["defect"]):
        return 'has `labels` other than ["good"] or ["defect"]'
    return "" if isinstance(item.get("heat", ""), str) else "has a `heat` that is not the path of a PNG"


def _path_parts(file: str) -> tuple[str, ...]:
    path = PurePosixPath(file.replace("\\", "/"))
    return (*path.parent.parts, path.stem) if path.stem else ()


def _find_item(file: str, items: Sequence[Mapping[str, Any]], source: Path) -> Mapping[str, Any] | None:
    """Return the item whose path ends as the file's does for longest. Each folder of a dataset may have a 000.png."""
    wanted = _path_parts(file)

    def shared_parts(item: Mapping[str, Any]) -> int:
        pairs = list(zip(wanted[::-1], _path_parts(item["file"])[::-1], strict=False))
        return len(pairs) if all(one == other for one, other in pairs) else 0

    longest = max(map(shared_parts, items), default=0)
    best = [item for item in items if longest and shared_parts(item) == longest]
    best = [item for item in best if PurePosixPath(item["file"]).suffix == PurePosixPath(file).suffix] or best
    if len(best) > 1:
        raise UsageError(f"{source} has {len(best)} results for {file}")
    return best[0] if best else None


def _read_heat(name: str, source: Path, truth: Truth) -> np.ndarray:
    """Read a heat map. Its path is from the listing's folder or, as a bundle's infer.py prints it, from here."""
    beside = source.parent / name
    heat = read_image(name if Path(name).exists() and not beside.exists() else beside)
    return (resize(heat, truth.size) if all(truth.size) else heat)[..., 0]
