"""Metrics as tables, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from pipeline.log import log, log_table

MOST_ROWS = 100


def grouped(metrics: Mapping[str, Any]) -> tuple[dict[str, Any], list[str], list[list[Any]]]:
    """The overall metrics, then those named <class>/<metric> as columns and rows."""
    overall, rows = dict[str, Any](), dict[str, dict[str, Any]]()
    for name, value in metrics.items():
        group, slash, metric = name.rpartition("/")
        (rows.setdefault(group, {}) if slash else overall)[metric] = value
    columns = list(dict.fromkeys(metric for row in rows.values() for metric in row))
    return overall, columns, [[group, *(row.get(metric, "") for metric in columns)] for group, row in rows.items()]


def with_class_counts(metrics: Mapping[str, Any], classes: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The metrics, after each class's counts, and its precision and recall where they lack those."""
    titles = {"trained": "in training", "tested": "in test", "precision": "precision", "recall": "recall"}
    return {
        f"{name}/{title}": own[key] for name, own in classes.items() for key, title in titles.items() if key in own
    } | {**metrics}


def show_metrics(metrics: Mapping[str, float], title: str = "") -> None:
    overall, columns, rows = grouped(metrics)
    log_table([title or "metric", "value"], overall.items())
    if 0 < len(rows) <= MOST_ROWS:
        log_table(["", *columns], rows)
    if "moderate_R11" in columns:
        log.info(
            "KITTI's figures are in percent. With under about 40 objects of a class and level, even a perfect "
            "detector scores under 100 on them; COCO's AP, beside them, has no such limit."
        )
