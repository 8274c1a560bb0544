"""What a test concludes: the main metric's margin, each class's counts, and the next steps."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress

from pipeline.data.groups.grouping import Grouping
from pipeline.data.protocol import LabelledDataset, get_examples, get_grouping, get_survey, image_files, is_built_in
from pipeline.engine.leaks import find_leaks
from pipeline.engine.provenance import holds_photos
from pipeline.errors import UsageError
from pipeline.log import COLUMNS, STANDALONE, log, log_briefly, logging_to
from pipeline.modes.test.cross_fitting import CROSS_FITTED
from pipeline.report.advice import Diagnostics, suggest_next_steps
from pipeline.report.commands import Commands
from pipeline.report.margin import jackknife, jackknife_margin
from pipeline.report.metrics import split_by_class
from pipeline.report.page import read_history
from pipeline.results.names import DETAILS, EVAL, VERDICT
from pipeline.results.records import ClassStats, EvalSummary
from pipeline.run.run import Run
from pipeline.tasks.decoder import prediction_rows
from pipeline.tasks.registry import evaluator_for, spec_for_decoder
from pipeline.types import Confusion, Details, Metrics, Provenance, Row, Truth

MIN_GROUPS = 3  # for a margin. Fewer are cut into stretches
CHOSEN_ON_TEST = (
    "These photos also chose the weights, so the figure is too good. Test on other photos, or give the data a "
    "validation split beside its test split, and train again."
)
MODEL_LABELLED = "Test photos are model-labelled, so the figure says only how well the two models agree."
SPLIT_UNKNOWN = (
    "This checkpoint is from before version 0.3, and the split or the data has changed since. So it may have been "
    "trained on photos of this test. Use the split.json of its own run, or train again."
)
MARGIN_BY_GROUP = "The margin counts each group once."
ComputeMetric = Callable[[Sequence[Row]], float]


def write_summary(run: Run, metrics: Metrics, provenance: Provenance, notes: Sequence[str]) -> None:
    """Write verdict.json for the test set in hand, whose rows are in the table and whose details are written."""
    metric = run.best_metric
    value = metrics.get(metric, math.nan)
    if not math.isfinite(value):
        return
    details: Details = run.results.read_json(f"{EVAL}/{DETAILS}")
    rows = rows_by_sample(run)
    classes = _class_stats(rows, metrics, details, provenance.get("label_counts", {}))
    summary = EvalSummary(metric=metric, value=value, margin=None, left_out=[], classes=classes, notes=list(notes))
    if rows and (decoder := run.decoder()) and (conclusion := evaluator_for(decoder, run.cfg).conclusion(metrics)):
        summary["notes"].append(conclusion)
    if holds_photos(run.test_set, provenance.get("trained_on", ())):
        summary["notes"].append("The model was trained on photos of this test, so the figure says little of new ones.")
    elif holds_photos(run.test_set, provenance.get("chosen_on", ())):
        summary["notes"].append(CHOSEN_ON_TEST)
    elif _is_split_unknown(run, provenance):
        summary["notes"].append(SPLIT_UNKNOWN)
    if (drafts := get_survey(run.test_set).model_labelled) and not drafts.isdisjoint(image_files(run.test_set)):
        summary["notes"].append(MODEL_LABELLED)
    leaks = _find_leaks(run, provenance) if rows else []
    with logging_to(None, speak=False):
        if compute := _metric_function(run, rows, metric, value):
            _add_margin(summary, rows, get_grouping(run.test_set), compute)
        if leaks:
            _add_unleaked(summary, rows, {leak["file"] for leak in leaks}, compute)
    # A fold is only a part of the answer, and a model from elsewhere can't be trained here.
    can_advise = not run.splits.fold and run.models.step
    summary["steps"] = suggest_next_steps(_diagnose(run, summary, details, leaks)) if can_advise else []
    run.results.write_json(f"{EVAL}/{VERDICT}", summary)


def _is_split_unknown(run: Run, provenance: Provenance) -> bool:
    """Return whether an old checkpoint was trained on this very folder, but not with the split that is made now."""
    survey, stored_data = get_survey(run.test_set), run.stored.config["PIPELINE"]["DATA"] if run.stored else {}
    is_changed = provenance.get("fingerprint", "") not in ("", survey.fingerprint)
    return is_changed and bool(survey.made_split) and stored_data.get("ROOT") == run.pipe.DATA.ROOT


def _diagnose(run: Run, summary: EvalSummary, details: Details, leaks: Sequence[Mapping[str, str]]) -> Diagnostics:
    spec = spec_for_decoder(run.decoder())
    train = run.stored.config["PIPELINE"].get("TRAIN", run.pipe.TRAIN) if run.stored else run.pipe.TRAIN  # as trained
    return Diagnostics(
        metric=summary["metric"],
        value=summary["value"],
        margin=summary["margin"] or 0.0,
        samples=len(run.test_set),
        groups=summary.get("groups", 0),
        classes=summary["classes"],
        leaks=leaks if _can_mend_leaks(run, leaks) else (),
        has_made_split=bool(get_survey(run.test_set).made_split),
        label_faults=details.get("label_faults", ()),
        validation=_validation_history(run, summary["metric"]),
        max_steps=train["MAX_STEPS"],
        epochs=train["END_EPOCH"] if train["MAX_STEPS"] <= 0 else 0,
        sizes=None if run.pipe.DATA.TILE else details.get("sizes"),
        input_size=run.pipe.DATA.INPUT_SIZE,
        photo_size=get_survey(run.test_set).photo_size,
        can_audit=bool(spec and spec.find_faults),
        can_cross_validate=getattr(run.test_set, "TRAINS_ON_ALL_CLASSES", True),
        can_tile=getattr(run.task, "can_tile", False),
        has_packaged_start=bool(spec and spec.has_boxes) and _has_packaged_start(run, train),
        commands=Commands.of(run),
    )


def _has_packaged_start(run: Run, train: Mapping[str, object]) -> bool:
    is_built_in = hasattr(run.task.model, "load_rebuilt") and not (run.cfg.MODEL.BACKBONE or run.cfg.MODEL.get("GRAPH"))
    return is_built_in and bool(train["PRETRAINED"]) and not (train["FINE_TUNE"] or train["PRETRAINED_WEIGHT"])


def _can_mend_leaks(run: Run, leaks: Sequence[Mapping[str, str]]) -> bool:
    """Return False if we made the split and it parts no group. Two stretches of one video may still look the same."""
    if not (leaks and get_survey(run.test_set).made_split):
        return True
    whole = run.splits.open("all")
    groups = dict(zip(image_files(whole), get_grouping(whole).groups.tolist(), strict=True))
    return any(groups[leak["file"]] == groups[leak["twin"]] for leak in leaks)


def log_summary(run: Run) -> None:
    summary: EvalSummary = run.results.read_json(f"{EVAL}/{VERDICT}")
    if summary:
        figure = "{metric} is {value:.3f}".format(**summary)
        margin = f" +/- {summary['margin']:.3f}" if summary.get("margin") else ""
        split = run.results.root.name if run.splits.fold else "the test split"
        log.info(f"{figure}{margin}, given the size of {split}." if margin else f"{figure} on {split}.")
    for note in summary.get("notes", ()):
        is_about_method = note == CROSS_FITTED or note.endswith(MARGIN_BY_GROUP)  # the others qualify the figure
        log.log(STANDALONE if is_about_method else logging.INFO, note)
    if summary.get("steps"):
        log.info("Next steps (the report says why):")
    for number, step in enumerate(summary.get("steps", ()), 1):
        title, command = step["title"], step["command"]
        brief = f"  {number}. {title}: {command}"
        brief = brief if len(brief) <= COLUMNS else f"  {number}. {title}:\n     {command}"
        log_briefly(f"Next step {number}: {title}. {step['evidence']}\n  {command}", brief)


def rows_by_sample(run: Run) -> list[Row]:
    """Return a truth and a prediction for each test sample, or nothing if the task collects other rows."""
    return prediction_rows(run.logger.table) if len(run.logger.table) == len(run.test_set) else []


def _metric_function(run: Run, rows: Sequence[Row], metric: str, value: float) -> ComputeMetric | None:
    """Return what takes the metric of any rows, if it is a share from the decoder. An `eval` may do anything."""
    decoder = run.decoder()
    if not (rows and decoder and 0 <= value <= 1):
        return None

    def compute(kept: Sequence[Row]) -> float:
        return (decoder.metrics(kept, run.cfg) or {}).get(metric, math.nan)

    return compute if math.isclose(compute(rows), value) else None


def _add_margin(summary: EvalSummary, rows: Sequence[Row], grouping: Grouping, compute: ComputeMetric) -> None:
    result = jackknife(rows, grouping.at_least(MIN_GROUPS).groups, compute)
    if result is None:
        return
    summary["left_out"], summary["groups"], summary["used_share"], summary["parts_digest"] = result
    summary["margin"] = jackknife_margin(result.left_out, result.groups, result.used_share)
    if grouping.count < min(MIN_GROUPS, len(rows)):
        source = "one clip or scene" if grouping.count == 1 else "two clips or scenes"
        summary["notes"].append(f"All the test photos are from {source}, so the margin leaves out how others differ.")
    elif grouping.count < len(rows):
        summary["notes"].append(
            f"Going by {grouping.describe_evidence()}, the {len(rows)} test photos are {grouping.count} groups of "
            f"related ones. {MARGIN_BY_GROUP}"
        )


def _find_leaks(run: Run, provenance: Provenance) -> list[dict[str, str]]:
    """Return the test photos with a relative in the training split, if the model was trained on that."""
    train_set = open_train_set(run, provenance)
    if train_set is None or holds_photos(run.test_set, provenance["trained_on"]):
        return []
    learnt = filter(None, (train_set, get_examples(train_set)))
    try:
        whole = run.splits.open("all")
        leaks = [leak for photos in learnt for leak in find_leaks(whole, {"train": photos, "test": run.test_set})]
    except KeyError:  # the task has opened a test set of its own
        return []
    if getattr(whole, "TRAINS_ON_ALL_CLASSES", True):
        return leaks
    # A faulty part that looks like a good one in training makes the test harder, not easier.
    positions = {file: position for position, file in enumerate(image_files(whole))}
    return [
        leak
        for leak in leaks
        if whole.truth(positions[leak["file"]]).labels == whole.truth(positions[leak["twin"]]).labels
    ]


def open_train_set(run: Run, provenance: Provenance) -> LabelledDataset | None:
    """Return the data's training split, unaugmented, if it is what the model was trained on."""
    if not (provenance.get("trained_on") and is_built_in(run.test_set)):
        return None
    try:
        return run.splits.plain_train if holds_photos(run.splits.plain_train, provenance["trained_on"]) else None
    except UsageError:
        return None


def _add_unleaked(summary: EvalSummary, rows: Sequence[Row], leaked: set[str], compute: ComputeMetric | None) -> None:
    clean = [row for row in rows if row["truth"].file not in leaked]
    summary["leaked"] = len(leaked)
    note = f"Training holds a copy, or a frame of the same scene, for {len(leaked)} of the {len(rows)} test photos."
    if compute and clean and math.isfinite(value := compute(clean)):
        summary["unleaked_value"] = value
        note += f" On the other {len(clean)}, {summary['metric']} is {value:.3f}."
    summary["notes"].append(note)


def _class_stats(
    rows: Sequence[Row], metrics: Metrics, details: Details, trained: Mapping[str, int]
) -> dict[str, ClassStats]:
    """Return how often each class is in training and in the test, and its precision and recall where known."""
    tested = _count_labels(row["truth"] for row in rows)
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


def _validation_history(run: Run, metric: str) -> dict[int, float]:
    """Return each epoch's better of the model and its EMA, if the weights are this folder's and higher is better."""
    if run.options.weights or run.pipe.TRAIN.BEST_MODE != "max":
        return {}
    rows = (row for row in read_history(run.results) if metric in row and "epoch" in row)
    if not run.models.provenance.get("chosen_on"):  # then the average is the model
        return {int(row["epoch"]): row.get(f"ema/{metric}", row[metric]) for row in rows}
    return {int(row["epoch"]): max(row[metric], row.get(f"ema/{metric}", -math.inf)) for row in rows}
