"""What a test concludes: the main metric's margin, each class's counts, the next steps, and the labels' digest."""

import hashlib
import math
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from pipeline.data.protocol import LabelledDataset, get_survey, has_method, subsample_evenly
from pipeline.engine.leaks import find_leaked_duplicates
from pipeline.errors import UsageError
from pipeline.log import log, logging_to
from pipeline.report.advice import Diagnostics, suggest_next_steps
from pipeline.report.margin import jackknife, jackknife_margin
from pipeline.report.metrics import split_by_class
from pipeline.report.page import read_history
from pipeline.results.names import CONFIG, DETAILS, EVAL, VERDICT
from pipeline.results.records import ClassStats, EvalSummary
from pipeline.run.run import Run
from pipeline.tasks.decoder import prediction_rows
from pipeline.tasks.registry import spec_for_decoder
from pipeline.types import Confusion, Details, Metrics, Row, Truth

MAX_LEAK_PHOTOS, MAX_LEAK_MEGAPIXELS = 5000, 1000  # of each split, in the search for leaks; the audit searches all


def write_summary(run: Run, metrics: Metrics) -> None:
    """Write verdict.json for the test set in hand, whose rows are in the table and whose details are written."""
    metric = run.best_metric
    value = metrics.get(metric, math.nan)
    if not math.isfinite(value):
        return
    details: Details = run.results.read_json(f"{EVAL}/{DETAILS}")
    rows = rows_by_sample(run)
    train_set = _open_train_set(run) if rows else None
    left_out = _jackknife_metric(run, rows, metric, value)
    margin = jackknife_margin(left_out, len(rows)) if left_out else 0.0
    classes = _class_stats(rows, metrics, details, train_set)
    spec = spec_for_decoder(run.decoder())
    diagnostics = Diagnostics(
        metric,
        value,
        margin,
        len(run.test_set),
        classes,
        leaks=_find_leaks(run, train_set) if train_set and spec and spec.auditor else (),
        label_faults=details.get("label_faults", ()),
        validation=_validation_history(run, metric),
        max_steps=run.pipe.TRAIN.MAX_STEPS,
        sizes=None if run.pipe.DATA.TILE else details.get("sizes"),
        input_size=run.pipe.DATA.INPUT_SIZE,
        photo_size=get_survey(run.test_set).photo_size,
        can_tile=getattr(run.task, "can_tile", False),
        program=_command_prefix(run),
        folder=str(run.results.root),
    )
    # A fold is only a part of the answer, and a model from elsewhere can't be trained here.
    steps = suggest_next_steps(diagnostics) if not run.splits.fold and run.models.step else []
    summary = EvalSummary(
        metric=metric, value=value, margin=margin or None, left_out=left_out, classes=classes, steps=steps
    )
    run.results.write_json(f"{EVAL}/{VERDICT}", summary)


def log_summary(run: Run) -> None:
    summary: EvalSummary = run.results.read_json(f"{EVAL}/{VERDICT}")
    if summary.get("margin"):
        log.info("{metric} is {value:.3f} +/- {margin:.3f}, given the size of the test split.".format(**summary))
    for number, step in enumerate(summary.get("steps", ()), 1):
        log.info(f"Next step {number}: {step['title']}. {step['evidence']}\n  {step['command']}")


def rows_by_sample(run: Run) -> list[Row]:
    """Return a truth and a prediction for each test sample, or nothing if the task collects other rows."""
    return prediction_rows(run.logger.table) if len(run.logger.table) == len(run.test_set) else []


def _jackknife_metric(run: Run, rows: Sequence[Row], metric: str, value: float) -> list[float]:
    """Return the jackknife's values if the metric is a share from the decoder; a task's own `eval` may do anything."""
    decoder = run.decoder()
    if not (rows and decoder and 0 <= value <= 1):
        return []

    def compute(kept: Sequence[Row]) -> float:
        return (decoder.metrics(kept, run.cfg) or {}).get(metric, math.nan)

    with logging_to(None, speak=False):
        return jackknife(rows, compute) if math.isclose(compute(rows), value) else []


def _open_train_set(run: Run) -> LabelledDataset | None:
    """Return the training photos, or None if they can't be had or are the very ones that were tested."""
    data = run.pipe.DATA
    if not has_method(run.test_set, "view") or data.TEST_SPLIT in ("all", data.TRAIN_SPLIT):
        return None
    try:
        return run.splits.plain_train
    except UsageError:
        return None


def _class_stats(
    rows: Sequence[Row], metrics: Metrics, details: Details, train_set: LabelledDataset | None
) -> dict[str, ClassStats]:
    """Return how often each class is in training and in the test, and its precision and recall where known."""
    tested = _count_labels(row["truth"] for row in rows)
    trained = _count_labels(map(train_set.truth, range(len(train_set))) if train_set else ())
    _, per_class = split_by_class(metrics)
    classes = {}
    for name in sorted(per_class.keys() & tested.keys()):
        stats = classes[name] = ClassStats(trained=trained[name]) if name in trained else ClassStats()
        stats["tested"] = tested[name]
        rates = _precision_recall(name, details.get("confusion")) | per_class[name]
        for rate in ("precision", "recall"):
            if rate in rates:
                stats[rate] = rates[rate]
    return classes


def _count_labels(truths: Iterable[Truth]) -> Counter[str]:
    return Counter(label for truth in truths for label in compress(truth.labels, ~truth.ignored))


def _precision_recall(name: str, confusion: Confusion | None) -> Metrics:
    if not confusion or name not in confusion["names"]:
        return {}
    index = confusion["names"].index(name)
    gt, predicted = confusion["counts"][index], [row[index] for row in confusion["counts"]]
    return {"precision": gt[index] / max(sum(predicted), 1), "recall": gt[index] / max(sum(gt), 1)}


def _find_leaks(run: Run, train_set: LabelledDataset) -> list[dict[str, str]]:
    megapixels = max(math.prod(get_survey(train_set).photo_size), 1) / 1e6
    limit = min(math.ceil(MAX_LEAK_MEGAPIXELS / megapixels), MAX_LEAK_PHOTOS)
    splits = {"train": subsample_evenly(train_set, limit), "test": subsample_evenly(run.test_set, limit)}
    try:
        return find_leaked_duplicates(splits)
    except UsageError:  # a training photo that can't be read is no reason to fail a test
        return []


def _validation_history(run: Run, metric: str) -> dict[int, float]:
    """Return each epoch's better of the model and its EMA, if the weights are this folder's and higher is better."""
    if run.options.weights or run.pipe.TRAIN.BEST_MODE != "max":
        return {}
    rows = (row for row in read_history(run.results) if metric in row and "epoch" in row)
    return {int(row["epoch"]): max(row[metric], row.get(f"ema/{metric}", -math.inf)) for row in rows}


def _command_prefix(run: Run) -> list[str]:
    """Return the start of a command that has this run's task, config and data."""
    options = run.options
    is_script = type(run.task).__module__ == "__main__" or Path(sys.argv[0]).name == "run.py"
    words = ["python", sys.argv[0]] if is_script else ["edgepipe"]
    has_saved_config = bool(run.results.read(CONFIG))
    configs = options.cfg if isinstance(options.cfg, list | tuple) else [options.cfg]
    if has_saved_config:
        words += ["--cfg", str(run.results.root / CONFIG)]
    elif all(isinstance(config, str | Path) for config in configs):
        words += ["--cfg", *map(str, configs)]
    if options.data or not has_saved_config:
        words += ["--data", str(options.data or run.splits.root)]
    return [*words, "--cuda"] if options.cuda else words


def digest_test_labels(run: Run) -> str:
    """Return a digest of the test set's labels, which shows two runs to be comparable, or '' if no row holds any."""
    dataset = run.test_set
    truths: Iterable[Truth] = [row["truth"] for row in prediction_rows(run.logger.table)]
    if not truths:
        return ""
    if has_method(dataset, "truth"):  # a row's truth has no mask
        truths = map(dataset.truth, range(len(dataset)))
    classes, points = run.pipe.DATA.CLASSES, get_survey(dataset).points
    text = "".join(sorted(_describe_labels(truth, classes, points) for truth in truths))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe_labels(truth: Truth, classes: Sequence[str], points: Sequence[str]) -> str:
    """Return an image's labels as text that is the same for any order of the classes and of the keypoints."""
    fields: list[object] = [Path(truth.file).name, truth.size, truth.labels, np.round(truth.boxes, 1).tolist()]
    if truth.mask is not None:
        ranks = np.full(256, 255, np.uint8)
        ranks[: len(classes)] = np.argsort(np.argsort(classes))
        fields.append(zlib.crc32(ranks[truth.mask].tobytes()))
    if (keypoints := truth.details.get("keypoints")) is not None:
        fields.append(np.round(keypoints[:, np.argsort(points)] if points else keypoints, 1).tolist())
    return repr(fields)
