"""report.html: one page, with no scripts and no links, made from whatever the results folder holds."""

import base64
import csv
import io
import math
import shlex
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

import jinja2
import numpy as np
from easydict import EasyDict

from pipeline.config.choices import TARGETS
from pipeline.config.load import dump_config, to_plain
from pipeline.config.resolve import CLASS_MAP
from pipeline.config.schema import TRAIN
from pipeline.exporting.destinations import run_destinations
from pipeline.exporting.proof.record import Proof, holds_a_sample, proof_table, targets_table
from pipeline.imaging.figures import OUTCOME_COLOURS
from pipeline.privacy import HIDDEN, hide_locations, hide_paths, is_location, name_weights
from pipeline.report import plots
from pipeline.report.metrics import split_by_class
from pipeline.report.worst import VIEW_HEADINGS, read_gallery
from pipeline.results.folder import ResultsDir
from pipeline.results.names import CONFIG, DETAILS, EVAL, EVAL_RUN, METRICS, PROOF, REPORT, SUMMARY, VERDICT
from pipeline.results.records import ClassStats, EvalRun, EvalSummary, WeightsId, are_same_weights
from pipeline.run.run import Run
from pipeline.runtime.passwords import hide_passwords
from pipeline.types import Details, Metrics, Paths

# The first of these that the classes have leads their table, unless the task's own metric does.
CLASS_METRICS = ("AP", "F1", "IoU", "recall")
COUNT_COLUMNS = {"trained": "in training", "tested": "in test"}
MAX_MATRIX_CLASSES, MAX_CONFUSIONS = 13, 15


def write_report(run: Run) -> None:
    results = run.results
    metrics, details, eval_run = (results.read_json(f"{EVAL}/{name}") for name in (METRICS, DETAILS, EVAL_RUN))
    summary: EvalSummary = results.read_json(f"{EVAL}/{VERDICT}")
    overall, per_class = split_by_class(metrics)
    photos, views = read_gallery(results, details)
    destinations = run_destinations(results, TARGETS)
    refused = {to.target: proof for to in destinations if (proof := results.read_json(to.refused_name))}
    passed = {to.target: proof for to in destinations if (proof := results.read_json(to.name(PROOF)))}
    proofs = [*refused.items(), *passed.items()]
    tested: WeightsId = eval_run or next(iter(passed.values()), WeightsId())
    comparable = {target: proof for target, proof in passed.items() if are_same_weights(proof, tested)}
    is_one_model = len({str(proof.get("settings", {}).get(CLASS_MAP)) for proof in comparable.values()}) == 1
    steps = [step | {"command": _hide_folders(step["command"])} for step in summary.get("steps", [])]
    page = render(
        "report.html",
        title=results.root.resolve().name,
        finalize=_hide_private,
        run=eval_run,
        steps=steps,
        summary=summary,
        overall=overall,
        per_class=_class_table(per_class, summary.get("classes", {}), details, run.task.best_metric),
        details=details,
        confusions=_top_confusions(details),
        photos=photos,
        views=views,
        view_headings=VIEW_HEADINGS,
        training=plots.training(read_history(results), run.best_metric),
        testing=plots.testing(details),
        targets=targets_table(comparable) if len(comparable) > 1 and is_one_model else None,
        proofs=[_proof_section(target, proof, eval_run) for target, proof in proofs],
        config=dump_config(EasyDict(hide_locations("", to_plain(run.cfg)))),
    )
    results.write(REPORT, page)


def _proof_section(target: str, proof: Proof, test: EvalRun) -> dict[str, object]:
    return {
        **proof,
        "runtime": target,
        "table": proof_table(proof),
        "is_of_other_weights": bool(test) and not are_same_weights(proof, test),
        "holds_a_sample": holds_a_sample(proof),
    }


def _hide_private(value: object) -> object:
    """Reports are passed around, so no text in one may hold a password or an absolute path."""
    return hide_paths(hide_passwords(value)) if type(value) is str else value


def _hide_folders(command: str) -> str:
    """Return a command without the user's folders. The run keeps its name, and the default folder above it."""
    words = shlex.split(command)
    for number, (flag, word) in enumerate(pairwise(words), 1):
        if flag == "--data":
            words[number] = f"{HIDDEN}/DATA"
        elif is_location(word):
            path = PurePath(word)
            num_kept = 2 if flag == "--cfg" and path.name == CONFIG else 1
            if path.parts[:-num_kept] not in ((), (TRAIN["RESULTS_ROOT"].default,)):
                words[number] = "/".join([HIDDEN, *path.parts[-num_kept:]])
    return shlex.join(words)


def read_history(results: ResultsDir) -> list[Metrics]:
    """Return the rows of summary.csv."""
    rows = csv.DictReader(io.StringIO(results.read(SUMMARY).decode(), newline=""))
    try:
        return [{name: float(value) for name, value in row.items() if value} for row in rows]
    except (ValueError, TypeError):  # saved anew by a spreadsheet; the report does without the curves
        return []


def _class_table(
    per_class: Mapping[str, Metrics], stats: Mapping[str, ClassStats], details: Details, main_metric: str
) -> tuple[list[str], list[list[str | float]]]:
    """Return a header and a row for each class, with the worst class and the main metric first."""
    table: dict[str, dict[str, Any]] = {name: dict(metrics) for name, metrics in per_class.items()}
    for name, class_stats in stats.items():
        table[name] = {COUNT_COLUMNS.get(key, key): value for key, value in class_stats.items()} | table.get(name, {})
    for name in table.keys() & details.get("thresholds", {}).keys():
        table[name]["threshold"] = details["thresholds"][name]
    columns = dict.fromkeys(column for row in table.values() for column in row)
    leading = [column for column in (main_metric, *CLASS_METRICS) if column in columns][:1]
    preferred = [*leading, "recall", "precision", "F1", "f1", "threshold", *COUNT_COLUMNS.values()]
    header = list(dict.fromkeys([*filter(columns.__contains__, preferred), *columns]))
    names = sorted(
        table, key=lambda name: [math.inf if (value := table[name].get(key)) is None else value for key in leading]
    )
    return ["class", *header], [[name, *(table[name].get(column, "") for column in header)] for name in names]


def _top_confusions(details: Details) -> list[list[str | int]]:
    """Return the commonest mistakes as rows of true class, answer and count, if the matrix is too large to read."""
    confusion = details.get("confusion")
    if not confusion or len(confusion["names"]) <= MAX_MATRIX_CLASSES:
        return []
    names, counts = confusion["names"], np.array(confusion["counts"])
    np.fill_diagonal(counts, 0)
    cells = np.unravel_index(np.argsort(-counts, axis=None, kind="stable")[:MAX_CONFUSIONS], counts.shape)
    return [
        [names[true], names[said], int(counts[true, said])]
        for true, said in zip(*cells, strict=True)
        if counts[true, said]
    ]


def render(template: str, finalize: Callable[[object], object] | None = None, **values: object) -> str:
    """Fill in a page. It holds its own pictures and style. `finalize` changes each value that is shown."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, finalize=finalize)
    environment.filters["weights"] = name_weights
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["figure"] = lambda value: f"{value:.4f}" if isinstance(value, float) else value
    environment.filters["css"] = lambda colour: "rgb({:d} {:d} {:d})".format(*colour)
    environment.filters["svg_paths"] = _svg_paths
    environment.globals.update(colours=OUTCOME_COLOURS, max_matrix_classes=MAX_MATRIX_CLASSES)
    return environment.get_template(template).render(**values)


def _svg_paths(paths: Paths) -> list[tuple[str, str]]:
    """Return the SVG data of the lines and of the dots. A dot is a line of no length, with a round cap."""
    lines = "".join("M" + " ".join(f"{value:g}" for value in path) for path in paths if len(path) > 2)
    dots = "".join(f"M{path[0]:g} {path[1]:g}h0" for path in paths if len(path) == 2)
    return [(kind, data) for kind, data in (("line", lines), ("dot", dots)) if data]
