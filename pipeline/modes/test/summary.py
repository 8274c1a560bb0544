"""eval/verdict.json: the main figure, its margin, each class's counts, and what to do next."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.protocol import offers, spread, survey_of
from pipeline.engine.leaks import duplicates_across
from pipeline.errors import UsageError
from pipeline.log import log, logging_to
from pipeline.report.advice import Findings, next_steps
from pipeline.report.margin import left_out_figures, margin_of
from pipeline.report.page import history_in
from pipeline.results.names import CONFIG, DETAILS, EVAL, VERDICT
from pipeline.run.run import Run
from pipeline.tasks.decoder import answer_rows
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.user_decoder import decoder_of
from pipeline.types import Row

if TYPE_CHECKING:
    from pipeline.base import Pipeline

MOST_COMPARED, MOST_MEGAPIXELS = 5000, 1000  # of each split, in the search for leaks; the audit searches all


def write_verdict(run: Run, task: Pipeline, metrics: Mapping[str, float]) -> None:
    """For the test set in hand, whose rows are in the table and whose details are written."""
    metric = run.pipe.TRAIN.BEST_METRIC or task.best_metric
    if not math.isfinite(metrics.get(metric, math.nan)):
        return
    details, samples = run.results.read_json(f"{EVAL}/{DETAILS}"), len(run.test_set)
    rows = answer_rows(run.logger.table) if len(run.logger.table) == samples else []
    training, left_out = _training_photos(run) if rows else None, _left_out(run, task, rows, metric, metrics[metric])
    spec = spec_for_decoder(decoder_of(task))
    found = Findings(
        metric,
        metrics[metric],
        margin_of(left_out, samples) if left_out else 0.0,
        samples,
        _classes(rows, metrics, details, training),
        leaks=_leaks(run, training) if training and spec and spec.auditor else (),
        label_faults=details.get("label_faults", ()),
        validation=_validation(run, metric),
        steps=run.pipe.TRAIN.MAX_STEPS,
        sizes={} if run.pipe.DATA.TILE else details.get("sizes", {}),
        input_size=run.pipe.DATA.INPUT_SIZE,
        photo_size=survey_of(run.test_set).photo_size,
        can_tile=getattr(task, "can_tile", False),
        program=_program(run, task),
        folder=str(run.results.root),
    )
    # A fold's own findings are only a part of the answer, and a model from elsewhere can't be trained here.
    steps = next_steps(found) if not run.splits.fold and run.models.step else []
    verdict = {"metric": metric, "value": found.value, "margin": found.margin or None, "left_out": left_out}
    run.results.write_json(
        f"{EVAL}/{VERDICT}", verdict | {"classes": found.classes, "steps": [step._asdict() for step in steps]}
    )


def show_verdict(run: Run) -> None:
    verdict = run.results.read_json(f"{EVAL}/{VERDICT}")
    if verdict.get("margin"):
        log.info("{metric} is {value:.3f} +/- {margin:.3f}, given the size of the test split.".format(**verdict))
    for number, step in enumerate(verdict.get("steps", ()), 1):
        log.info(f"Next step {number}: {step['title']}. {step['evidence']}\n  {step['command']}")


def _left_out(run: Run, task: Pipeline, rows: Sequence[Row], metric: str, value: float) -> list[float]:
    """Empty unless the metric is a share that the decoder works out, since a task's own `eval` may do anything."""
    decoder = decoder_of(task)
    if not (rows and decoder and 0 <= value <= 1):
        return []

    def figure(some: Sequence[Row]) -> float:
        return (decoder.metrics(some, run.cfg) or {}).get(metric, math.nan)

    with logging_to(None, speak=False):
        return left_out_figures(rows, figure) if math.isclose(figure(rows), value) else []


def _training_photos(run: Run) -> Any:
    """None if they can't be had, or are the very ones that were tested."""
    data = run.pipe.DATA
    if not offers(run.test_set, "view") or data.TEST_SPLIT in ("all", data.TRAIN_SPLIT):
        return None
    try:
        return run.splits.plain_train
    except UsageError:
        return None


def _classes(
    rows: Sequence[Row], metrics: Mapping[str, float], details: Mapping[str, Any], training: Any
) -> dict[str, dict[str, Any]]:
    """How often each class is in training and in the test, and its precision and recall where those are known."""
    names = {name.rpartition("/")[0] for name in metrics}
    tested, trained = (
        _counts(row["truth"] for row in rows),
        _counts(map(training.truth, range(len(training))) if training else ()),
    )
    found: dict[str, dict[str, Any]] = {}
    for name in sorted(names & tested.keys()):
        found[name] = ({"trained": trained[name]} if name in trained else {}) | {"tested": tested[name]}
        found[name] |= _rates(name, details.get("confusion"))
        found[name] |= {key: metrics[f"{name}/{key}"] for key in ("precision", "recall") if f"{name}/{key}" in metrics}
    return found


def _counts(truths: Any) -> Counter[str]:
    return Counter(
        label
        for truth in truths
        for label, is_ignored in zip(truth.labels, truth.ignored, strict=True)
        if not is_ignored
    )


def _rates(name: str, confusion: Mapping[str, Any] | None) -> dict[str, float]:
    if not confusion or name not in confusion["names"]:
        return {}
    counts, place = np.array(confusion["counts"]), confusion["names"].index(name)
    hits, said, wanted = counts[place, place], counts[:, place].sum(), counts[place].sum()
    return {"precision": float(hits / max(said, 1)), "recall": float(hits / max(wanted, 1))}


def _leaks(run: Run, training: Any) -> list[dict[str, str]]:
    megapixels = max(math.prod(survey_of(training).photo_size), 1) / 1e6
    most = min(math.ceil(MOST_MEGAPIXELS / megapixels), MOST_COMPARED)
    try:
        return duplicates_across({"train": spread(training, most), "test": spread(run.test_set, most)})
    except UsageError:  # a training photo that can't be read is no reason to fail a test
        return []


def _validation(run: Run, metric: str) -> dict[int, float]:
    """The better of the model and its average, if the weights are this folder's and a higher figure is better."""
    if run.options.weights or run.pipe.TRAIN.BEST_MODE != "max":
        return {}
    rows = (row for row in history_in(run.results) if metric in row and "epoch" in row)
    return {int(row["epoch"]): max(row[metric], row.get(f"ema/{metric}", -math.inf)) for row in rows}


def _program(run: Run, task: Pipeline) -> list[str]:
    """The start of a command that has this run's task, config and data."""
    is_script = type(task).__module__ == "__main__" or Path(sys.argv[0]).name == "run.py"
    words, options = ["python", sys.argv[0]] if is_script else ["edgepipe"], run.options
    given = options.cfg if isinstance(options.cfg, list | tuple) else [options.cfg]
    if run.results.read(CONFIG):
        words += ["--cfg", str(run.results.root / CONFIG)]
    elif all(isinstance(entry, str | Path) for entry in given):
        words += ["--cfg", *map(str, given)]
    if options.data or not run.results.read(CONFIG):
        words += ["--data", str(options.data or run.splits.root)]
    return words + ["--cuda"] * options.cuda
