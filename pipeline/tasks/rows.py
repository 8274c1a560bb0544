"""What every kind reads from a test's rows."""

from collections.abc import Sequence
from typing import Any

from pipeline.types import Prediction, Row, Truth


def records(rows: Sequence[Row], cfg: Any) -> tuple[list[Truth], list[Prediction], list[str]]:
    """The truths, the predictions, and the classes: the configured ones, or else all that are labelled."""
    truths = [row["truth"] for row in rows]
    classes = cfg.PIPELINE.DATA.CLASSES or sorted({name for truth in truths for name in truth.labels})
    return truths, [row["prediction"] for row in rows], classes
