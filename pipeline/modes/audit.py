"""The audit command: the labels that are likeliest to be wrong, and the photos that are in two splits."""

import copy
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from pipeline.config.load import WrittenConfig
from pipeline.config.resolve import set_key
from pipeline.data.folder.names import canonical_split
from pipeline.data.formats.review_file import Annotation, format_annotation
from pipeline.data.formats.shapes import BOX
from pipeline.data.groups.train_val_split import GAP
from pipeline.data.protocol import LabelledDataset, get_survey, has_method, image_files, take_subset
from pipeline.engine.answer import AnswerFormat
from pipeline.engine.leaks import distinct_splits, find_leaks
from pipeline.engine.tta import TtaPredictor
from pipeline.engine.weights import load_trained_model
from pipeline.errors import Stopped, UsageError
from pipeline.geometry import box_iou
from pipeline.imaging.images import load_pixels
from pipeline.log import log, progress_only
from pipeline.modes.check import log_training_data
from pipeline.modes.train import train_model
from pipeline.report.audit_page import describe_doubts, describe_strength, write_audit_page
from pipeline.results.checkpoint import hub_model_name, is_onnx
from pipeline.results.files import stream_json_list
from pipeline.results.folder import ResultsDir
from pipeline.results.names import AUDIT, AUDIT_PAGE, AUDITED_DATA, DUPLICATES, FAULTS, FOLD, HELD_OUT, PREDICTIONS
from pipeline.review.sources import AuditedData, LabelledFolder
from pipeline.run.kfold import make_folds
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides
from pipeline.tasks.boxes.audit import BAD_BOX, MISSING
from pipeline.tasks.boxes.decoder import SAME_OBJECT_IOU
from pipeline.tasks.decoder import Decoder, prediction_rows
from pipeline.tasks.registry import spec_for_decoder
from pipeline.types import Answer, Fault, ImageSource, Row

FOLD_COUNT = 3
MIN_PHOTOS = 4 * FOLD_COUNT
MIN_SCORE = 0.002  # even a faint answer tells a hard object from the background
BUDGET_IN_TRAININGS = 2  # what all the folds cost together
# A fold only trains: nothing is validated, and just the snapshot to resume from is kept.
FOLD_KEYS = {
    "DATA.TRAIN_SPLIT": "all",
    "DATA.UNLABELLED": "",
    "DATA.TEACHER": "",
    "TRAIN.KFOLD": -1,
    "TRAIN.EVAL_INTERVAL": -1,
    "TRAIN.EVAL_STEPS": -1,
    "TRAIN.EARLY_STOP_PATIENCE": -1,
    "TRAIN.KEEP_SNAPSHOTS": 1,
    "TRAIN.RESUME": True,
    "TRAIN.RESUME_EPOCH": 0,
    "TRAIN.WRITERS": ["terminal"],
    "TEST.TEST_EPOCH": -1,
    "DEPLOY.AFTER_TRAIN": False,
}


def audit(run: Run) -> list[dict[str, Any]]:
    """Judge each label by a model that didn't train on it, write audit/, and return what faults.json holds."""
    if run.options.weights:
        raise UsageError("`audit` trains its own models, since --weights may have learnt the very faults")
    results = run.results
    outputs = [f"{AUDIT}/{name}" for name in (FAULTS, DUPLICATES, PREDICTIONS, AUDITED_DATA, AUDIT_PAGE)]
    with run.lock_results_dir(), run.logging(*outputs):
        run.resolve_config()
        decoder = _require_auditable(run)
        log_training_data(run)
        splits = distinct_splits(run)
        all_photos = run.splits.open("all")
        audited = splits | _gap_split(all_photos)
        rows = _cross_validate(run, _drop_empty_drafts(all_photos), audited)
        answers = AnswerFormat.of(decoder)
        assert answers.spec and answers.spec.find_faults
        faults = answers.spec.find_faults(rows, answers.classes, run.pipe.SEED)
        entries = [_fault_to_json(fault, rows[fault["index"]], answers) for fault in faults]
        duplicates, confirmed = find_leaks(all_photos, splits), _confirmed_share(rows, answers.classes)

        results.clear(AUDIT)
        results.write(f"{AUDIT}/{FAULTS}", stream_json_list(entries))
        results.write(f"{AUDIT}/{DUPLICATES}", stream_json_list(duplicates))
        results.write(f"{AUDIT}/{PREDICTIONS}", stream_json_list(row["prediction"].to_json() for row in rows))
        data = AuditedData(_describe_data(run, answers.spec.name), confirmed)
        results.write_json(f"{AUDIT}/{AUDITED_DATA}", data.to_json())
        indices = {file: index for index, file in enumerate(image_files(all_photos))}
        write_audit_page(
            results, lambda file: load_pixels(all_photos.source(indices[file])), faults, confirmed, duplicates
        )
        _log_summary(run, len(rows), faults, confirmed, len(duplicates))
    return entries


def _require_auditable(run: Run) -> Decoder:
    decoder = run.decoder()
    spec = spec_for_decoder(decoder)
    is_trainable = overrides(run.task, "loss") and overrides(run.task, "eval_answer")
    if not (decoder and spec and spec.find_faults and is_trainable):
        raise UsageError("`audit` is for boxes, rotated boxes, instances, keypoints, classes and tags")
    if not all(has_method(run.splits.train, method) for method in ("view", "source", "truth")):
        raise UsageError(f"`audit` needs a built-in dataset, which {run.pipe.DATA.LOADER} is not")
    return decoder


def _gap_split(dataset: LabelledDataset) -> dict[str, LabelledDataset]:
    """Return the frames that a made split leaves unused. They are the user's labels too."""
    gap = set((get_survey(dataset).made_split or {}).get(GAP, ()))
    return {GAP: take_subset(dataset, [n for n, file in enumerate(image_files(dataset)) if file in gap])} if gap else {}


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
        raise UsageError(f"`audit` needs at least {MIN_PHOTOS} labelled photos, and there are {len(indices)}")
    answers = _predict_out_of_fold(run, dataset, indices)
    run.logger.table.clear()
    for index in indices:
        run.task.eval_answer(dataset.truth(index), answers[index])
    return prediction_rows(run.logger.table)


def _fault_to_json(fault: Fault, row: Row, answers: AnswerFormat) -> dict[str, object]:
    entry: dict[str, object] = {"file": row["truth"].file, "kind": fault["kind"]}
    entry.update(box=fault.get("box"), score=round(fault["score"], 4))
    entry |= {name: fault.get(name) for name in ("label", "suggestion", "suggested_box") if name in fault}
    if fault["kind"] in (MISSING, BAD_BOX) and "prediction_index" in fault:
        assert answers.spec and answers.spec.to_shapes
        columns = {name: values for name, values in row["prediction"].to_json().items() if name != "file"}
        answer = cast(
            Answer, {name: [cast(list, values)[fault["prediction_index"]]] for name, values in columns.items()}
        )
        for shape in answers.spec.to_shapes.convert(answer, row["truth"].size, answers.classes, answers.points):
            if shape.kind != BOX or shape.keypoints:
                entry["suggested_shape"] = format_annotation(Annotation(shape))
    return entry


def _confirmed_share(rows: Sequence[Row], classes: Sequence[str]) -> float:
    """Return the share of the labels that are among the best answers, of which a photo gets as many as labels."""
    confirmed = []
    for row in rows:
        truth, prediction = row["truth"], row["prediction"]
        counted = [index for index, label in enumerate(truth.labels) if label in classes and not truth.ignored[index]]
        best = slice(len(truth.labels))
        is_same = np.equal.outer(np.array(truth.labels, object), np.array(prediction.labels[best], object))
        if prediction.boxes is not None:
            is_same &= box_iou(truth.boxes[:, None], np.reshape(prediction.boxes[best], (1, -1, 4))) >= SAME_OBJECT_IOU
        confirmed += is_same.any(1)[counted].tolist()
    return float(np.mean(confirmed or [0]))


def _describe_data(run: Run, task: str) -> LabelledFolder:
    data = run.pipe.DATA
    splits = [canonical_split(name) for name in (data.TRAIN_SPLIT, data.VAL_SPLIT, data.TEST_SPLIT)]
    root = str(Path(run.splits.root).expanduser().absolute())
    label_format = data.FORMAT if task == "boxes" else ""
    return LabelledFolder(root, task, label_format, dict(data.COLUMNS), dict(data.CLASS_MAP), splits)


def _log_summary(run: Run, photos: int, faults: Sequence[Fault], confirmed: float, duplicates: int) -> None:
    folder = run.results.root / AUDIT
    log.info(f"In the labels of {photos} photos: {describe_doubts(faults)}")
    log.info(describe_strength(confirmed))
    pairs = f"{duplicates}, shown in {folder / AUDIT_PAGE}" if duplicates else "none."
    log.info(f"Photos with a copy or a frame of their scene in another split: {pairs}")
    log.info(f"To decide on the doubts, likeliest first:\n  edgepipe review {shlex.quote(str(folder))}")


def _predict_out_of_fold(run: Run, dataset: LabelledDataset, indices: Sequence[int]) -> dict[int, Answer]:
    """Return an answer for each of those indices into the dataset, from a model that didn't train on it."""
    folds = make_folds(take_subset(dataset, indices), FOLD_COUNT, run.pipe.SEED)
    config = _fold_config(run, len(indices))
    answers: dict[int, Answer] = {}
    folders = []
    for number, fold in enumerate(folds, 1):
        train, held_out = ([indices[position] for position in side] for side in fold)
        log.info(f"Fold {number} of {FOLD_COUNT}: training on {len(train)} photos, to judge the other {len(held_out)}")
        folder = _open_fold_folder(run, number, [dataset.truth(index).file for index in held_out])
        child = run.child(config, fold=(train, held_out), results=folder, mode="train")
        answers.update(zip(held_out, _train_and_predict(child, map(dataset.source, held_out)), strict=True))
        folders.append(folder)
    for folder in folders:
        folder.remove_all()
    return answers


def _fold_config(run: Run, photos: int) -> WrittenConfig:
    """Return the run's config, shortened so that all the folds together keep to the budget."""
    train = run.pipe.TRAIN
    training_photos = len(set(image_files(run.splits.plain_train)))
    share = min(BUDGET_IN_TRAININGS * training_photos / ((FOLD_COUNT - 1) * photos), 1)
    epochs = max(round(share * train.END_EPOCH), 1)
    keys = FOLD_KEYS | {"DATA.CLASSES": run.pipe.DATA.CLASSES, "TRAIN.END_EPOCH": epochs}
    if train.MAX_STEPS > 0:
        keys["TRAIN.MAX_STEPS"] = max(BUDGET_IN_TRAININGS * train.MAX_STEPS // FOLD_COUNT, 1)
    if train.FINE_TUNE and (is_onnx(train.FINE_TUNE_MODEL) or not hub_model_name(train.FINE_TUNE_MODEL)):
        log.info(f"The folds don't start from {train.FINE_TUNE_MODEL}, which may have learnt the very faults.")
        keys |= {"TRAIN.FINE_TUNE": False, "TRAIN.FINE_TUNE_MODEL": ""}
    if train.LR_SCHEDULE == "plateau":  # which would need validation
        keys["TRAIN.LR_SCHEDULE"] = "cosine"
    config = copy.deepcopy(run.written)
    for key, value in keys.items():
        set_key(config.cfg, f"PIPELINE.{key}", value)
    if config.cfg.MODEL.get("GRAPH"):  # which has no weights but its file's, so the packaged detector stands in
        log.info("The folds start from the packaged weights: the run's ONNX file may have learnt the very faults.")
        config.cfg.MODEL.update(GRAPH="", STARTED_FROM=[])
        config.cfg.PIPELINE.DATA.update(MEAN=[], STD=[], COLOR_ORDER="RGB")
        config.cfg.PIPELINE.TRAIN.PRETRAINED = True
        config.given -= {key for key in config.given - config.flagged if key.startswith("PIPELINE.TRAIN.")}
    return config


def _open_fold_folder(run: Run, number: int, held_out: list[str]) -> ResultsDir:
    """Return a fold's folder, which keeps a stopped audit's snapshots only if the same photos are held out."""
    folder = ResultsDir(run.results.root / AUDIT / FOLD.format(number))
    if not (run.pipe.TRAIN.RESUME and folder.read_json(HELD_OUT) == held_out):
        folder.remove_all()
        folder.refresh()
    folder.write_json(HELD_OUT, held_out)
    return folder


def _train_and_predict(run: Run, sources: Iterable[ImageSource]) -> list[Answer]:
    try:
        with progress_only():
            train_model(run)
            run.use_trained_weights()
            load_trained_model(run)
    except Stopped:
        log.info("Stopped and saved. Add --resume to go on.")
        raise
    decoder = run.decoder()
    spec = spec_for_decoder(decoder)
    assert decoder and spec and spec.fuse_views
    return list(TtaPredictor(run, decoder, spec.fuse_views, MIN_SCORE).answers(map(load_pixels, sources)))
