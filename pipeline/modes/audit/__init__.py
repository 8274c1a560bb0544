"""--mode audit: the labels that are likeliest to be wrong, and the photos that are in two splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.data.protocol import LabelledDataset, get_survey, has_method, take_subset
from pipeline.engine.leaks import distinct_splits, find_leaked_duplicates, image_files
from pipeline.errors import UsageError
from pipeline.imaging.images import load_pixels
from pipeline.log import log
from pipeline.modes.audit.corrected_copy import write_corrected_copy
from pipeline.modes.audit.folds import FOLD_COUNT, predict_out_of_fold
from pipeline.modes.check import log_training_data
from pipeline.report.audit_page import write_audit_page
from pipeline.results.files import stream_json_list
from pipeline.results.names import AUDIT, AUDIT_PAGE, DUPLICATES, FAULTS, PREDICTIONS
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides
from pipeline.tasks.decoder import Decoder, prediction_rows
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.spec import Auditor
from pipeline.tasks.user_decoder import get_decoder
from pipeline.types import Fault, Row

LIKELY_SCORE = 0.5  # from which a fault is counted as likely, and is put right in a corrected copy
MIN_PHOTOS = 4 * FOLD_COUNT


def audit(run: Run) -> list[dict[str, Any]]:
    """Judge each label by a model that didn't train on it, write audit/, and return what faults.json holds."""
    if run.options.weights:
        raise UsageError("--mode audit trains its own models, since --weights may have learnt the very faults")
    results = run.results
    outputs = [f"{AUDIT}/{name}" for name in (FAULTS, DUPLICATES, PREDICTIONS, AUDIT_PAGE)]
    with run.lock_results_dir(), run.logging(*outputs):
        run.resolve_config()
        decoder, auditor = _require_auditor(run)
        log_training_data(run)
        splits = distinct_splits(run)
        all_photos = run.splits.open("all")
        rows = _cross_validate(run, _drop_empty_drafts(all_photos), splits)
        faults = auditor.find_faults(rows, getattr(decoder, "classes", ()), run.pipe.SEED)
        entries = [_fault_to_json(fault, rows) for fault in faults]
        duplicates = find_leaked_duplicates(splits)

        results.clear(AUDIT)
        results.write(f"{AUDIT}/{FAULTS}", stream_json_list(entries))
        results.write(f"{AUDIT}/{DUPLICATES}", stream_json_list(duplicates))
        results.write(f"{AUDIT}/{PREDICTIONS}", stream_json_list(row["prediction"].to_json() for row in rows))
        indices = {file: index for index, file in enumerate(image_files(all_photos))}
        write_audit_page(
            results, lambda file: load_pixels(all_photos.source(indices[file])), entries, duplicates, LIKELY_SCORE
        )
        likely = [fault for fault in faults if fault["score"] >= LIKELY_SCORE]
        _log_summary(run, len(rows), likely, len(duplicates))
        if run.pipe.PREDICT.DRAFTS:
            write_corrected_copy(run, decoder, auditor, rows, likely, splits)
    return entries


def _require_auditor(run: Run) -> tuple[Decoder, Auditor]:
    decoder = get_decoder(run.task)
    spec = spec_for_decoder(decoder)
    if not (decoder and spec and spec.auditor and overrides(run.task, "loss") and overrides(run.task, "eval_answer")):
        raise UsageError("--mode audit is for boxes, rotated boxes, instances, keypoints, classes and tags")
    if not all(has_method(run.splits.train, method) for method in ("view", "source", "truth")):
        raise UsageError(f"--mode audit needs a built-in dataset, which {run.pipe.DATA.LOADER} is not")
    return decoder, spec.auditor


def _drop_empty_drafts(dataset: LabelledDataset) -> LabelledDataset:
    """Leave out model-labelled photos with no labels, as a fold's training set does, so that the indices match."""
    drafts = get_survey(dataset).model_labelled
    truths = map(dataset.truth, range(len(dataset)))
    return take_subset(
        dataset, [index for index, truth in enumerate(truths) if truth.labels or truth.file not in drafts]
    )


def _cross_validate(run: Run, dataset: LabelledDataset, splits: Mapping[str, LabelledDataset]) -> list[Row]:
    """Return a row with the out-of-fold prediction for each of the dataset's photos that is in one of the splits."""
    files = {file for split in splits.values() for file in image_files(split)}
    indices = [index for index, file in enumerate(image_files(dataset)) if file in files]
    if len(indices) < MIN_PHOTOS:
        raise UsageError(f"--mode audit needs at least {MIN_PHOTOS} labelled photos, and there are {len(indices)}")
    answers = predict_out_of_fold(run, dataset, indices)
    run.logger.table.clear()
    for index in indices:
        run.task.eval_answer(dataset.truth(index), answers[index])
    return prediction_rows(run.logger.table)


def _fault_to_json(fault: Fault, rows: Sequence[Row]) -> dict[str, object]:
    entry: dict[str, object] = {"file": rows[fault["index"]]["truth"].file, "kind": fault["kind"]}
    entry.update(box=fault.get("box"), score=round(fault["score"], 4))
    return entry | {name: fault.get(name) for name in ("label", "suggestion", "suggested_box") if name in fault}


def _log_summary(run: Run, photos: int, likely: Sequence[Fault], duplicates: int) -> None:
    kinds = Counter(fault["kind"].replace("_", " ") for fault in likely)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    log.info(f"Likely faults in the labels of {photos} photos: {counts or 'none'}.")
    log.info(f"Near-duplicates across splits: {duplicates or 'none'}.")
    log.info(f"Look through them, likeliest first, in {run.results.root / AUDIT / AUDIT_PAGE}")
