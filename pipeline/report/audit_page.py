"""audit/index.html: each doubted label as a crop, with the model's suggestion."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.imaging.drawing import encode_jpeg
from pipeline.imaging.figures import make_mark, polygon_path
from pipeline.report.page import render
from pipeline.results.folder import ResultsDir
from pipeline.results.names import AUDIT, AUDIT_PAGE

MAX_FAULTS, MAX_DUPLICATES = 200, 40
CROP_SIDE = 400  # pixels, at most
CONTEXT, MIN_CROP = 1.6, 96  # a crop's side, as a multiple of its boxes' and in the photo's pixels


def write_audit_page(
    results: ResultsDir,
    read_photo: Callable[[str], np.ndarray],
    faults: Sequence[Mapping[str, Any]],
    duplicates: Sequence[Mapping[str, str]],
    likely_score: float,
) -> None:
    """Write the page. `read_photo` takes a file's name in the data."""
    pairs = [
        {**pair, "pictures": [encode_jpeg(read_photo(pair[side]), CROP_SIDE) for side in ("file", "twin")]}
        for pair in duplicates[:MAX_DUPLICATES]
    ]
    shown = [{**fault, **_crop_fault(read_photo(fault["file"]), fault)} for fault in faults[:MAX_FAULTS]]
    page = render(
        "audit.html",
        title=results.root.resolve().name,
        faults=shown,
        fault_count=len(faults),
        likely=likely_score,
        kinds=Counter(fault["kind"] for fault in faults if fault["score"] >= likely_score).most_common(),
        duplicates=pairs,
        duplicate_count=len(duplicates),
    )
    results.write(f"{AUDIT}/{AUDIT_PAGE}", page)


def _crop_fault(image: np.ndarray, fault: Mapping[str, Any]) -> dict[str, object]:
    """Return a crop around the label and the suggestion, with its size and marks; or the photo, if it has no box."""
    drawn = [(fault["box"], "label")] if fault["box"] and fault["label"] else []
    if fault.get("suggested_box") and (not drawn or fault["suggested_box"] != fault["box"]):
        drawn.append((fault["suggested_box"], "suggested"))
    left, top = 0, 0
    if drawn:
        corners = np.reshape([box for box, _ in drawn], (-1, 2))
        limits = np.array(image.shape[1::-1])
        sides = np.minimum(max(CONTEXT * np.ptp(corners, axis=0).max(), MIN_CROP), limits).astype(int)
        centre = (corners.min(0) + corners.max(0)) / 2
        left, top = np.clip(centre - sides / 2, 0, limits - sides).astype(int)
        image = image[top : top + sides[1], left : left + sides[0]]
    marks = [make_mark(polygon_path(np.subtract(box, [left, top, left, top])), outcome) for box, outcome in drawn]
    return {"picture": encode_jpeg(image, CROP_SIDE), "size": image.shape[:2], "marks": marks}
