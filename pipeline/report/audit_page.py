"""audit/index.html: what an audit found, how far to trust it, and the related photos in two splits."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pipeline.imaging.drawing import encode_jpeg
from pipeline.report.page import render
from pipeline.results.folder import ResultsDir
from pipeline.results.names import AUDIT, AUDIT_PAGE
from pipeline.types import Fault

MAX_DUPLICATES = 40
PICTURE_SIDE = 400  # pixels, at most
MIN_CONFIRMED = 0.6  # of the labels, for the models' silence on one to mean something


def describe_doubts(faults: Sequence[Fault]) -> str:
    kinds = Counter(fault["kind"].replace("_", " ") for fault in faults)
    listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    return f"{len(faults)} doubt{'s' * (len(faults) > 1)} ({listed})." if faults else "no doubts."


def describe_strength(confirmed: float) -> str:
    """Return what the doubts are worth, given the share of the labels that the models would have given too."""
    share = f"{confirmed:.0%} of the labels"
    if confirmed >= MIN_CONFIRMED:
        return f"The models confirm {share}. They make mistakes too, so stop when most doubts are theirs."
    return (
        f"The models confirm only {share}, so they are too weak to clear any: they miss faults, and many "
        "doubts are their own mistakes. More photos or more --epochs would help."
    )


def write_audit_page(
    results: ResultsDir,
    read_photo: Callable[[str], np.ndarray],
    faults: Sequence[Fault],
    confirmed: float,
    duplicates: Sequence[Mapping[str, str]],
) -> None:
    """Write the page. `read_photo` takes a file's name in the data."""
    pairs = [
        {**pair, "pictures": [encode_jpeg(read_photo(pair[side]), PICTURE_SIDE) for side in ("file", "twin")]}
        for pair in duplicates[:MAX_DUPLICATES]
    ]
    page = render(
        "audit.html",
        title=results.root.resolve().name,
        doubts=describe_doubts(faults),
        strength=describe_strength(confirmed),
        duplicates=pairs,
        duplicate_count=len(duplicates),
    )
    results.write(f"{AUDIT}/{AUDIT_PAGE}", page)
