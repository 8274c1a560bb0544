"""Metrics as tables, for the terminal and the report."""

from collections.abc import Mapping

from pipeline.log import log, log_table
from pipeline.types import Metrics

MAX_ROWS = 100


def split_by_class(metrics: Metrics) -> tuple[Metrics, dict[str, Metrics]]:
    """Return the overall metrics, and each class's, which are those named <class>/<metric>."""
    overall: Metrics = {}
    per_class: dict[str, Metrics] = {}
    for name, value in metrics.items():
        label, slash, metric = name.rpartition("/")
        if slash:
            per_class.setdefault(label, {})[metric] = value
        else:
            overall[metric] = value
    return overall, per_class


def class_table(per_class: Mapping[str, Metrics]) -> tuple[list[str], list[list[str | float]]]:
    """Return a header and a row for each class."""
    columns = list(dict.fromkeys(metric for metrics in per_class.values() for metric in metrics))
    rows = [[label, *(metrics.get(column, "") for column in columns)] for label, metrics in per_class.items()]
    return ["", *columns], rows


def log_metrics(metrics: Metrics, title: str = "") -> None:
    overall, per_class = split_by_class(metrics)
    log_table([title or "metric", "value"], overall.items())
    header, rows = class_table(per_class)
    if 0 < len(rows) <= MAX_ROWS:
        log_table(header, rows)
    if "moderate_R11" in header:
        log.info(
            "KITTI's figures are in percent. With under about 40 objects of a class and level, even a perfect "
            "detector scores under 100 on them; COCO's AP, beside them, has no such limit."
        )
