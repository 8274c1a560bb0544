"""Metrics as tables, for the terminal and the report."""

import logging
import math
import re
from collections.abc import Mapping, Sequence

from pipeline.log import COLUMNS, format_table, log, log_briefly, log_table
from pipeline.types import Metrics

MAX_ROWS = 100
MAX_SHOWN_ROWS = 10  # on the screen
KITTI_METRIC = re.compile(r"/(easy|moderate|hard)(_R11)?$")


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


def log_metrics(metrics: Metrics, title: str = "", level: int = logging.INFO) -> None:
    """Log the overall metrics and each class's at that level. KITTI's, which a config asks for, are always shown."""
    kitti = {name: value for name, value in metrics.items() if KITTI_METRIC.search(name)}
    has_kitti = any(name.endswith("/moderate_R11") for name in kitti)
    overall, per_class = split_by_class({name: metrics[name] for name in metrics if not (has_kitti and name in kitti)})
    log_briefly(format_table([title or "metric", "value"], overall.items()), _side_by_side(overall, title), level)
    if per_class:
        _log_class_table(*class_table(per_class), level)
    if has_kitti:
        header, rows = class_table(split_by_class(kitti)[1])
        log_table(["KITTI, %", *header[1:]], rows)
        log.log(
            level,
            "With under about 40 objects of a class and level, even a perfect detector scores under 100 on KITTI's "
            "figures; COCO's AP has no such limit.",
        )


def _side_by_side(metrics: Metrics, title: str) -> str:
    """Return the metrics in as few lines as will hold them, each after a line break."""
    values = {name: f"{value:.4f}" for name, value in metrics.items()}
    width = max((len(name) + len(value) + 1 for name, value in values.items()), default=0)
    cells = [name + value.rjust(width - len(name)) for name, value in values.items()]
    across = max((COLUMNS + 2) // (width + 3), 1)
    lines = ["   ".join(cells[start : start + across]) for start in range(0, len(cells), across)]
    return "".join(f"\n {line}" for line in ([f"{title}:"] if title else []) + lines)


def _log_class_table(header: Sequence[str], rows: Sequence[Sequence[str | float]], level: int) -> None:
    """Log a row for each class. Of many, the screen shows those that are lowest in the first column of figures."""
    brief = format_table(header, rows[:MAX_SHOWN_ROWS])
    if len(rows) > MAX_SHOWN_ROWS:
        lowest = sorted(rows, key=lambda row: math.inf if isinstance(row[1], str) or math.isnan(row[1]) else row[1])
        brief = format_table(header, lowest[:MAX_SHOWN_ROWS])
        brief += f"\nThose are the {MAX_SHOWN_ROWS} of {len(rows)} classes with the lowest {header[1]}."
    log_briefly(format_table(header, rows) if len(rows) <= MAX_ROWS else brief, brief, level)
