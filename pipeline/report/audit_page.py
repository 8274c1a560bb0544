"""audit/index.html: each doubted label as a crop, with the model's suggestion."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.imaging.drawing import SUGGESTION_COLOUR, WHITE, Picture, encode_jpeg
from pipeline.report.page import render
from pipeline.results.folder import ResultsDir
from pipeline.results.names import AUDIT, AUDIT_PAGE

MAX_FAULTS, MAX_DUPLICATES = 200, 40
CROP_SIDE = 300  # pixels on the page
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
    shown = [{**fault, "picture": _draw_fault(read_photo(fault["file"]), fault)} for fault in faults[:MAX_FAULTS]]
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


def _draw_fault(image: np.ndarray, fault: Mapping[str, Any]) -> bytes:
    """Return a JPEG crop with the label in white and the suggestion in colour, or the photo if it has no box."""
    if not fault["box"]:
        return encode_jpeg(image, CROP_SIDE)
    drawn = [(fault["box"], WHITE)] if fault["label"] else []
    if fault["suggested_box"] and (not drawn or fault["suggested_box"] != fault["box"]):
        drawn.append((fault["suggested_box"], SUGGESTION_COLOUR))
    corners = np.reshape([box for box, _ in drawn], (-1, 2))
    limits = np.array(image.shape[1::-1])
    sides = np.minimum(max(CONTEXT * np.ptp(corners, axis=0).max(), MIN_CROP), limits).astype(int)
    centre = (corners.min(0) + corners.max(0)) / 2
    left, top = np.clip(centre - sides / 2, 0, limits - sides).astype(int)
    picture = Picture(image[top : top + sides[1], left : left + sides[0]], (), CROP_SIDE / sides.max())
    for box, colour in drawn:
        picture.outline(np.subtract(box, [left, top, left, top]), colour)
    return encode_jpeg(np.asarray(picture.image))
