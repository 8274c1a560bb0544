"""report.html: one page, with no scripts and no links, made from whatever the results folder holds."""

import base64
import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from pipeline.config.choices import TARGETS
from pipeline.config.load import dump_config
from pipeline.exporting.destinations import run_destinations
from pipeline.exporting.proof.record import proof_table, targets_table
from pipeline.imaging.drawing import OUTCOME_COLOURS, SUGGESTION_COLOUR
from pipeline.report import plots
from pipeline.report.metrics import class_table, split_by_class
from pipeline.results.folder import ResultsDir
from pipeline.results.names import DETAILS, EVAL, EVAL_RUN, METRICS, PROOF, REPORT, SUMMARY, VERDICT, WORST
from pipeline.results.records import ClassStats, EvalSummary
from pipeline.run.run import Run
from pipeline.types import Metrics, WorstImage

PICTURES_PER_PAGE = 6
CLASS_COLUMNS = {"trained": "in training", "tested": "in test", "precision": "precision", "recall": "recall"}


def write_report(run: Run) -> None:
    results = run.results
    metrics, details, eval_run = (results.read_json(f"{EVAL}/{name}") for name in (METRICS, DETAILS, EVAL_RUN))
    summary: EvalSummary = results.read_json(f"{EVAL}/{VERDICT}")
    overall, per_class = split_by_class(_class_stats_as_metrics(summary.get("classes", {})) | metrics)
    worst = []
    for number, entry in enumerate(details.get("worst", [])):
        if picture := results.read(f"{EVAL}/{WORST}/{number}.jpg"):
            worst.append(entry | {"picture": picture})
    destinations = run_destinations(results, TARGETS)
    refused = {to.target: proof for to in destinations if (proof := results.read_json(to.refused_name))}
    passed = {to.target: proof for to in destinations if (proof := results.read_json(to.name(PROOF)))}
    proofs = [*refused.items(), *passed.items()]
    page = render(
        "report.html",
        title=results.root.resolve().name,
        run=eval_run,
        summary=summary,
        overall=overall,
        per_class=class_table(per_class),
        details=details,
        worst=worst,
        views=_paginate(worst),
        training=plots.training(read_history(results), run.best_metric),
        testing=plots.testing(per_class, details, run.task.best_metric),
        targets=targets_table(passed) if len(passed) > 1 else None,
        proofs=[proof | {"runtime": target, "table": proof_table(proof)} for target, proof in proofs],
        config=dump_config(run.cfg),
    )
    results.write(REPORT, page)


def read_history(results: ResultsDir) -> list[Metrics]:
    """Return the rows of summary.csv."""
    rows = csv.DictReader(io.StringIO(results.read(SUMMARY).decode(), newline=""))
    try:
        return [{name: float(value) for name, value in row.items() if value} for row in rows]
    except (ValueError, TypeError):  # saved anew by a spreadsheet; the report does without the curves
        return []


def _class_stats_as_metrics(classes: Mapping[str, ClassStats]) -> dict[str, object]:
    return {f"{name}/{CLASS_COLUMNS[key]}": value for name, stats in classes.items() for key, value in stats.items()}


def _paginate(worst: Sequence[WorstImage]) -> dict[str, dict[str, list[list[int]]]]:
    """Return the ways to look through the worst images (all, by kind of error, by class), as pages of their numbers."""

    def pages(numbers: list[int]) -> list[list[int]]:
        return [numbers[start : start + PICTURES_PER_PAGE] for start in range(0, len(numbers), PICTURES_PER_PAGE)]

    views = {"": {"all": pages(list(range(len(worst))))}, "kind": {}, "class": {}}
    kinds, classes = [entry.get("kinds", []) for entry in worst], [entry.get("classes", []) for entry in worst]
    for view, tags in (("kind", kinds), ("class", classes)):
        for name in sorted(set().union(*tags)):
            views[view][name] = pages([number for number, names in enumerate(tags) if name in names])
    return views


def render(template: str, **values: object) -> str:
    """Fill in a page. It holds its own pictures and style."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["figure"] = lambda value: f"{value:.4f}" if isinstance(value, float) else value
    colours = {name: f"rgb{colour}" for name, colour in (OUTCOME_COLOURS | {"suggested": SUGGESTION_COLOUR}).items()}
    return environment.get_template(template).render(colours=colours, **values)
