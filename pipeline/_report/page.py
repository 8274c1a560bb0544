"""report.html: one page, with no scripts and no links, made from whatever the results folder holds."""

import base64
import csv
import io
from pathlib import Path
from typing import Any

import jinja2

from .._bundling.publish import destinations_in
from .._bundling.table import proof_table, targets_table
from .._config.load import dump
from .._results.folder import Results
from .._results.names import DETAILS, EVAL, METRICS, PROOF, REPORT, SUMMARY, TARGETS, TESTED, WORST
from .._run.run import Run
from . import plots
from .metrics import grouped

PAGE = 6  # pictures


def write_report(run: Run, best_metric: str) -> None:
    results = run.results
    metrics, details, tested = (results.read_json(f"{EVAL}/{name}") for name in (METRICS, DETAILS, TESTED))
    overall, columns, rows = grouped(metrics)
    refused, passed = _proofs(results)
    entries = enumerate(details.get("worst", []))
    worst = [entry | {"picture": results.read(f"{EVAL}/{WORST}/{number}.jpg")} for number, entry in entries]
    worst = [entry for entry in worst if entry["picture"]]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["figure"] = lambda value: f"{value:.4f}" if isinstance(value, float) else value
    page = environment.get_template("report.html").render(
        title=results.root.resolve().name,
        run=tested,
        overall=overall,
        per_class=(["", *columns], rows),
        details=details,
        worst=worst,
        views=_views(worst),
        training=plots.training(_history(results.read(SUMMARY)), run.pipe.TRAIN.BEST_METRIC or best_metric),
        testing=plots.testing(columns, rows, details, best_metric),
        targets=targets_table(passed) if len(passed) > 1 else None,
        proofs=[
            proof | {"runtime": target, "table": proof_table(proof)}
            for target, proof in [*refused.items(), *passed.items()]
        ],
        config=dump(run.cfg),
    )
    results.write(REPORT, page)


def _proofs(results: Results) -> tuple[dict[str, Any], dict[str, Any]]:
    """By target, the records of refusals and the proofs of the bundles."""
    refused, passed = {}, {}
    for to in destinations_in(results, TARGETS):
        if record := results.read_json(to.refused_name):
            refused[to.target] = record
        if proof := results.read_json(to.name(PROOF)):
            passed[to.target] = proof
    return refused, passed


def _views(worst: list[dict[str, Any]]) -> dict[str, dict[str, list[list[int]]]]:
    """The ways to look through the worst images, each as pages of their numbers."""
    views = {"": {"all": list(range(len(worst)))}, "kind": {}, "class": {}}
    for number, entry in enumerate(worst):
        for group, field in (("kind", "kinds"), ("class", "classes")):
            for name in entry.get(field, ()):
                views[group].setdefault(name, []).append(number)
    return {
        group: {name: [own[at : at + PAGE] for at in range(0, len(own), PAGE)] for name, own in sorted(named.items())}
        for group, named in views.items()
    }


def _history(summary: bytes) -> list[dict[str, float]]:
    rows = csv.DictReader(io.StringIO(summary.decode(), newline=""))
    try:
        return [{name: float(value) for name, value in row.items() if value} for row in rows]
    except (ValueError, TypeError):  # saved anew by a spreadsheet; the report does without the curves
        return []
