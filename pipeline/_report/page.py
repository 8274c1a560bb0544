"""report.html: one page, with no scripts and no links, made from whatever the results folder holds."""

from __future__ import annotations

import base64
import csv
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from .._config.load import dump
from .._files import write_text
from . import plots
from .metrics import grouped
from .proof import proof_table

if TYPE_CHECKING:
    from .._base import Pipeline


def write_report(task: Pipeline) -> None:
    results = task._results
    metrics, details = _json(results / "eval/metrics.json"), _json(results / "eval/details.json")
    overall, columns, rows = grouped(metrics)
    best = task.pipe_cfg.TRAIN.BEST_METRIC or task.best_metric
    proofs = [_json(results / folder / "verification.json") for folder in ("deploy_failed", "deploy")]
    pictures = (results / f"eval/worst/{number}.jpg" for number in range(len(details.get("worst", []))))
    worst = [
        entry | {"picture": path.read_bytes()}
        for entry, path in zip(details.get("worst", []), pictures, strict=True)
        if path.exists()
    ]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["figure"] = lambda value: f"{value:.4f}" if isinstance(value, float) else value
    page = environment.get_template("report.html").render(
        title=results.resolve().name,
        run=_json(results / "eval/run.json"),
        overall=overall,
        per_class=(["", *columns], rows),
        details=details,
        worst=worst,
        training=plots.training(_history(results / "summary.csv"), best),
        testing=plots.testing(columns, rows, details),
        proofs=[proof | {"table": proof_table(proof)} for proof in proofs if proof],
        config=dump(task.cfg),
    )
    write_text(results / "report.html", page)


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _history(path: Path) -> list[dict[str, float]]:
    if not path.exists():
        return []
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]
        except (ValueError, TypeError):  # saved anew by a spreadsheet; the report does without the curves
            return []
