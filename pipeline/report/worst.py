"""The report's worst images: each with its marks, and the views that choose, order and caption them."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.results.folder import ResultsDir
from pipeline.results.names import EVAL, WORST, panel_name
from pipeline.types import Details, StoredPanel, WorstImage, WorstView

VIEW_HEADINGS = {"": "All", "kind": "By kind", "class": "By class", "training": "In training"}


class Photo(NamedTuple):
    entry: WorstImage
    panels: list[tuple[StoredPanel, bytes]]  # each with its JPEG


def read_gallery(results: ResultsDir, details: Details) -> tuple[list[Photo], list[WorstView]]:
    worst = details.get("worst", [])
    photos = [Photo(entry, _read_panels(results, number, entry)) for number, entry in enumerate(worst)]
    return photos, details["views"] if "views" in details else _views_from_entries(worst)


def _read_panels(results: ResultsDir, number: int, entry: WorstImage) -> list[tuple[StoredPanel, bytes]]:
    if "panels" in entry:
        panels = [(panel, panel_name(number, place)) for place, panel in enumerate(entry["panels"])]
    else:
        panels = [(StoredPanel(size=[], marks=[], title=""), f"{WORST}/{number}.jpg")]
    return [(panel, jpeg) for panel, name in panels if (jpeg := results.read(f"{EVAL}/{name}"))]


def _views_from_entries(worst: Sequence[WorstImage]) -> list[WorstView]:
    """Return the one view of a test from before version 0.3, which didn't rank or count by class."""
    shown = [(number, entry["note"]) for number, entry in enumerate(worst)]
    return [WorstView(by="", name="the worst", count=len(shown), shown=shown)] if shown else []
