"""audit/index.html: each doubted label as a crop, with the model's suggestion."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.imaging.drawing import SUGGESTED, WHITE, Picture, as_jpeg
from pipeline.report.templates import render
from pipeline.results.folder import Results
from pipeline.results.names import AUDIT, AUDIT_PAGE

MOST_FAULTS, MOST_DUPLICATES = 200, 40
SIDE = 300  # of a crop, in pixels
CONTEXT, LEAST_CROP = 1.6, 96  # a crop's side, as a multiple of its boxes' and in the photo's pixels


def write_audit_page(
    results: Results,
    photo: Callable[[str], np.ndarray],
    faults: Sequence[Mapping[str, Any]],
    duplicates: Sequence[Mapping[str, str]],
    likely: float,
) -> None:
    """`photo` reads a file of the data. A fault with at least the score `likely` is counted as likely."""
    pairs = [
        {**pair, "pictures": [as_jpeg(photo(pair[side]), SIDE) for side in ("file", "twin")]}
        for pair in duplicates[:MOST_DUPLICATES]
    ]
    page = render(
        "audit.html",
        title=results.root.resolve().name,
        faults=[{**fault, "picture": _crop(photo(fault["file"]), fault)} for fault in faults[:MOST_FAULTS]],
        fault_count=len(faults),
        likely=likely,
        kinds=Counter(fault["kind"] for fault in faults if fault["score"] >= likely).most_common(),
        duplicates=pairs,
        duplicate_count=len(duplicates),
    )
    results.write(f"{AUDIT}/{AUDIT_PAGE}", page)


def _crop(image: np.ndarray, fault: Mapping[str, Any]) -> bytes:
    """The label is white, and the suggestion is in colour. A whole photo's label has no box to draw."""
    if not fault["box"]:
        return as_jpeg(image, SIDE)
    drawn = [(fault["box"], WHITE)] if fault["label"] else []
    if fault["suggested_box"] and (not drawn or fault["suggested_box"] != fault["box"]):
        drawn.append((fault["suggested_box"], SUGGESTED))
    corners, limits = np.reshape([box for box, _ in drawn], (-1, 2)), np.array(image.shape[1::-1])
    sides = np.minimum(max(CONTEXT * np.ptp(corners, axis=0).max(), LEAST_CROP), limits).astype(int)
    middle = (corners.min(0) + corners.max(0)) / 2
    left, top = np.clip(middle - sides / 2, 0, limits - sides).astype(int)
    picture = Picture(image[top : top + sides[1], left : left + sides[0]], (), SIDE / sides.max())
    for box, colour in drawn:
        picture.outline(np.subtract(box, [left, top, left, top]), colour)
    return as_jpeg(np.asarray(picture.image))
