"""report.html: one page, with no scripts and no links, made from whatever the results folder holds."""

import csv
import io
from typing import Any

from pipeline.config.choices import TARGETS
from pipeline.config.load import dump
from pipeline.exporting.publish import destinations_in
from pipeline.exporting.table import proof_table, targets_table
from pipeline.report import plots
from pipeline.report.metrics import grouped, with_class_counts
from pipeline.report.templates import render
from pipeline.results.folder import Results
from pipeline.results.names import DETAILS, EVAL, METRICS, PROOF, REPORT, SUMMARY, TESTED, VERDICT, WORST
from pipeline.run.run import Run

PAGE = 6  # pictures


def write_report(run: Run, best_metric: str) -> None:
    results = run.results
    metrics, details, tested = (results.read_json(f"{EVAL}/{name}") for name in (METRICS, DETAILS, TESTED))
    verdict = results.read_json(f"{EVAL}/{VERDICT}")
    overall, columns, rows = grouped(with_class_counts(metrics, verdict.get("classes", {})))
    refused, passed = _proofs(results)
    entries = enumerate(details.get("worst", []))
    worst = [entry | {"picture": results.read(f"{EVAL}/{WORST}/{number}.jpg")} for number, entry in entries]
    worst = [entry for entry in worst if entry["picture"]]
    page = render(
        "report.html",
        title=results.root.resolve().name,
        run=tested,
        verdict=verdict,
        overall=overall,
        per_class=(["", *columns], rows),
        details=details,
        worst=worst,
        views=_views(worst),
        training=plots.training(history_in(results), run.pipe.TRAIN.BEST_METRIC or best_metric),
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


def history_in(results: Results) -> list[dict[str, float]]:
    """The rows of summary.csv."""
    rows = csv.DictReader(io.StringIO(results.read(SUMMARY).decode(), newline=""))
    try:
        return [{name: float(value) for name, value in row.items() if value} for row in rows]
    except (ValueError, TypeError):  # saved anew by a spreadsheet; the report does without the curves
        return []
