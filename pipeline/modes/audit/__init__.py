"""--mode audit: the labels that are likeliest to be wrong, and the photos that are in two splits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pipeline.data.protocol import offers, subset, survey_of
from pipeline.engine.leaks import duplicates_across, files_of, used_splits
from pipeline.errors import UsageError
from pipeline.imaging.near_duplicates import pixels_of
from pipeline.log import log
from pipeline.modes.audit.corrected_copy import write_corrected
from pipeline.modes.audit.folds import FOLD_COUNT, held_out_answers
from pipeline.modes.check import announce
from pipeline.report.audit_page import write_audit_page
from pipeline.results.files import json_list
from pipeline.results.names import AUDIT, AUDIT_PAGE, DUPLICATES, FAULTS, PREDICTIONS
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides
from pipeline.tasks.auditing import Auditor, Fault
from pipeline.tasks.decoder import Decoder, answer_rows
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.user_decoder import decoder_of
from pipeline.types import Row

if TYPE_CHECKING:
    from pipeline.base import Pipeline

LIKELY = 0.5  # the score from which a fault is counted as likely, and is put right in a corrected copy
FEWEST = 4 * FOLD_COUNT  # photos


def audit(run: Run, task: Pipeline) -> list[dict[str, Any]]:
    if run.options.weights:
        raise UsageError("--mode audit trains its own models, since --weights may have learnt the very faults")
    results = run.results
    with (
        run.lock_results_dir(),
        run.logging(*(f"{AUDIT}/{name}" for name in (FAULTS, DUPLICATES, PREDICTIONS, AUDIT_PAGE))),
    ):
        run.settle(task)
        decoder, judge = _judging(run, task)
        announce(run, run.splits.train)
        splits, everything = used_splits(run), run.splits.open("all")
        whole = _without_empty_drafts(everything)
        audited = _places_of(splits, whole)
        dataset = subset(whole, audited)
        rows = _rows(run, task, dataset, held_out_answers(run, whole, audited))
        faults = judge.find_faults(rows, getattr(decoder, "classes", ()), run.pipe.SEED)
        listed = [_listed(fault, rows) for fault in faults]
        duplicates = duplicates_across(splits)
        results.clear(AUDIT)
        results.write(f"{AUDIT}/{FAULTS}", json_list(listed))
        results.write(f"{AUDIT}/{DUPLICATES}", json_list(duplicates))
        results.write(f"{AUDIT}/{PREDICTIONS}", json_list(row["prediction"].to_json() for row in rows))
        places = {file: place for place, file in enumerate(files_of(everything))}
        write_audit_page(results, lambda file: pixels_of(everything.source(places[file])), listed, duplicates, LIKELY)
        likely = [fault for fault in faults if fault["score"] >= LIKELY]
        _summarise(run, len(rows), likely, duplicates)
        if run.pipe.PREDICT.DRAFTS:
            write_corrected(run, decoder, judge, rows, likely, splits)
    return listed


def _judging(run: Run, task: Pipeline) -> tuple[Decoder, Auditor]:
    decoder = decoder_of(task)
    spec = spec_for_decoder(decoder)
    if not (
        decoder and spec and (judge := spec.auditor) and overrides(task, "loss") and overrides(task, "eval_answer")
    ):
        raise UsageError("--mode audit is for boxes, rotated boxes, instances, keypoints, classes and tags")
    if not all(offers(run.splits.train, method) for method in ("view", "source", "truth")):
        raise UsageError(f"--mode audit needs a built-in dataset, which {run.pipe.DATA.LOADER} is not")
    return decoder, judge


def _without_empty_drafts(dataset: Any) -> Any:
    """A fold's training set leaves those out, and its photos must have the same places here."""
    drafts, truths = survey_of(dataset).model_labelled, map(dataset.truth, range(len(dataset)))
    return subset(dataset, [place for place, truth in enumerate(truths) if truth.labels or truth.file not in drafts])


def _places_of(splits: dict[str, Any], whole: Any) -> list[int]:
    """Where the photos of those splits are among all."""
    used = {file for dataset in splits.values() for file in files_of(dataset)}
    places = [place for place, file in enumerate(files_of(whole)) if file in used]
    if len(places) < FEWEST:
        raise UsageError(f"--mode audit needs at least {FEWEST} labelled photos, and there are {len(places)}")
    return places


def _rows(run: Run, task: Pipeline, dataset: Any, answers: Sequence[Any]) -> list[Row]:
    run.logger.table.clear()
    for index, answer in enumerate(answers):
        task.eval_answer(dataset.truth(index), answer)
    return answer_rows(run.logger.table)


def _listed(fault: Fault, rows: Sequence[Row]) -> dict[str, Any]:
    """As faults.json has it."""
    head = {"file": rows[fault["index"]]["truth"].file, "kind": fault["kind"], "box": fault.get("box")}
    rest = {name: fault[name] for name in ("label", "suggestion", "suggested_box") if name in fault}
    return head | {"score": round(fault["score"], 4)} | rest


def _summarise(run: Run, photos: int, likely: Sequence[Fault], duplicates: Sequence[Any]) -> None:
    kinds = Counter(fault["kind"].replace("_", " ") for fault in likely)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    log.info(f"Likely faults in the labels of {photos} photos: {counts or 'none'}.")
    log.info(f"Near-duplicates across splits: {len(duplicates) or 'none'}.")
    log.info(f"Look through them, likeliest first, in {run.results.root / AUDIT / AUDIT_PAGE}")
