"""The check command: what the data holds and what is wrong with it, with no model."""

import logging
from dataclasses import replace
from textwrap import shorten
from typing import Any

import numpy as np

from pipeline.data.folder.parts import describe_folders
from pipeline.data.groups.train_val_split import GAP
from pipeline.data.protocol import LabelledDataset, get_survey, has_method
from pipeline.errors import MAX_LISTED, DataError, MissingSplitError
from pipeline.imaging.drawing import Picture, annotate, encode_jpeg, make_grid
from pipeline.log import COLUMNS, format_table, log, log_briefly, record_warnings
from pipeline.results.names import CHECK, CHECK_SHEET, SPLIT
from pipeline.run.run import Run
from pipeline.run.splits import warn_if_tiny
from pipeline.tasks.classes.decoder import paint_class
from pipeline.tasks.input_size import USUAL_SIZE, describe_input_size
from pipeline.tasks.keypoints.decoder import paint_keypoints
from pipeline.tasks.masks.decoder import paint_mask
from pipeline.tasks.registry import TASKS
from pipeline.training.fitting import trains_by_fit
from pipeline.types import Answer, Survey

SHEET_SAMPLES = 12
MAX_TRAINING_WARNINGS = 3  # on the screen


def check(run: Run) -> dict[str, Any]:
    """Read every label and photo, draw a sheet of samples, and return what check.json holds."""
    with run.logging(CHECK, CHECK_SHEET):
        with record_warnings() as opening_warnings:
            run.resolve_config(open_data=False)
            loader = run.splits.loader
            if run.pipe.DATA.FIT_INPUT_SIZE and hasattr(loader, "inspect"):  # some checks are of the size in training
                run.follow_survey(replace(loader.inspect(run.splits.root, run.cfg, "headers").survey, classes=[]))
            dataset = loader.inspect(run.splits.root, run.cfg, "pixels") if hasattr(loader, "inspect") else None
        survey = _survey_user_dataset(run) if dataset is None else dataset.survey
        problems = [{"file": p.file, "line": p.line, "message": p.message, "fatal": p.fatal} for p in survey.problems]
        result: dict[str, Any] = {"splits": survey.splits, "problems": problems}
        if survey.folders:
            result["folders"] = survey.folders
        run.results.write_json(CHECK, result)
        run.results.remove([CHECK_SHEET])
        _log_survey(run, survey, brief=False)
        if faults := [problem for problem in survey.problems if problem.fatal]:
            raise DataError(faults)

        with record_warnings() as split_warnings:
            if dataset is not None:
                _check_validation_split(run, dataset)
                _draw_sheet(run, dataset)
        if warnings := opening_warnings + split_warnings:
            result["other_warnings"] = warnings
            run.results.write_json(CHECK, result)
        questions = sum(problem.question for problem in survey.problems)
        plural = "s" if questions > 1 else ""
        outcome = f"{questions} open question{plural} to settle before training" if questions else "No faults"
        count = len(problems) + len(warnings)
        log.info(f"{outcome}, {count} warning{'' if count == 1 else 's'}. All are in {run.results.root / CHECK}")
    return result


def _log_survey(run: Run, survey: Survey, brief: bool) -> None:
    """Show the data's counts and warnings, and save the split that was made for it."""
    if survey.folders:
        log.info(f"The folders were taken for:{describe_folders(survey.folders)}")
    table = _count_table(survey)
    log_briefly(table, _describe_counts(survey) if brief else table)
    _log_warnings(survey, MAX_TRAINING_WARNINGS if brief else MAX_LISTED)
    if run.pipe.DATA.FIT_INPUT_SIZE and survey.sizes:
        usual = run.written.cfg.PIPELINE.DATA.INPUT_SIZE or USUAL_SIZE
        log.info(describe_input_size(survey.sizes, run.pipe.DATA.INPUT_SIZE, usual))
    if survey.made_split and run.world.rank == 0:
        run.results.require_free(SPLIT)
        made = "the stored one is kept; delete it to split anew" if run.results.read(SPLIT) else "a seeded one was made"
        run.results.write_json(SPLIT, survey.made_split)
        log.info(f"The data has no held-out split, so {made}: {run.results.root / SPLIT}")
        if gap := survey.made_split.get(GAP):
            log.info(f"{len(gap)} frames border the held-out ones, and are not used.")
    if survey.grouping and not run.splits.fold:
        remark = "Each group stays on one side; DATA.GROUP names others."
        shown = survey.grouping.partition(". ")[0] + "." if brief else survey.grouping
        log_briefly(f"{survey.grouping} {remark}", f"{shown} {remark}")


def _count_table(survey: Survey) -> str:
    splits = survey.splits.values()
    counted = [name for name in ("images", "model_labelled", "boxes") if any(split.get(name) for split in splits)]
    rows = [[name.replace("_", "-"), *(split.get(name, 0) for split in splits)] for name in counted]
    rows += [[name, *(split["classes"].get(name, 0) for split in splits)] for name in survey.classes[:MAX_LISTED]]
    return format_table(["", *survey.splits], rows)


def _describe_counts(survey: Survey) -> str:
    text = "Images: " + ", ".join(f"{split.get('images', 0)} {name}" for name, split in survey.splits.items())
    if drafts := sum(split.get("model_labelled", 0) for split in survey.splits.values()):
        text += f" ({drafts} model-labelled)"
    if survey.classes:
        text += "\n" + shorten(f"Classes ({len(survey.classes)}): {', '.join(survey.classes)}", COLUMNS)
    return text


def _log_warnings(survey: Survey, shown: int) -> None:
    """Log the data's warnings with the open questions first, and show only so many."""
    warnings = sorted((problem for problem in survey.problems if not problem.fatal), key=lambda one: not one.question)
    for number, problem in enumerate(warnings[:MAX_LISTED]):
        log_briefly(problem, str(problem) if number < shown else "", logging.WARNING)
    if len(warnings) > shown:
        more = "and {} more; `check` writes them all to check.json".format
        unlisted = len(warnings) - MAX_LISTED
        message = more(unlisted) if unlisted > 0 else f"those are {len(warnings)} warnings about the data"
        log_briefly(message, more(len(warnings) - shown), logging.WARNING)


def log_training_data(run: Run) -> None:
    """Show the survey of the training data, if it has one. Faults were refused when it was opened."""
    if (survey := get_survey(run.splits.train)).splits:
        _log_survey(run, survey, brief=True)


def _survey_user_dataset(run: Run) -> Survey:
    """Count a dataset that can't be inspected, and load its first and last sample to see that they load."""
    datasets = {"train": run.splits.train, "test": run.splits.test}
    for dataset in datasets.values():
        for index in (0, len(dataset) - 1):
            _ = dataset[index]
    if (survey := get_survey(run.splits.train)).splits:
        return survey
    return Survey([], {name: {"images": len(data), "boxes": 0, "classes": {}} for name, data in datasets.items()}, [])


def _check_validation_split(run: Run, dataset: LabelledDataset) -> None:
    if has_method(dataset, "view") and run.pipe.TRAIN.KFOLD <= 0 and not trains_by_fit(run.task):
        try:
            warn_if_tiny(run.splits.held_out("VAL_SPLIT", lambda name: dataset.view(name, train=False)))
        except MissingSplitError as error:
            log.warning(error)


def _draw_sheet(run: Run, all_splits: LabelledDataset) -> None:
    if not has_method(all_splits, "shown"):
        return
    try:
        dataset = all_splits.view(run.pipe.DATA.TRAIN_SPLIT, train=True)
    except MissingSplitError as error:
        log.warning(error)
        return
    np.random.seed(run.pipe.SEED)
    samples = map(dataset.shown, np.random.permutation(len(dataset))[:SHEET_SAMPLES])
    spec = TASKS.get(str(getattr(dataset, "task", "")))
    paint = spec.decoder.paint if spec else _paint_any_fields
    pictures = [annotate(paint, image, targets, dataset.classes, resize=True) for image, targets in samples]
    run.results.write(CHECK_SHEET, encode_jpeg(make_grid(pictures)))
    log.info(f"Augmented samples, as training sees them: {run.results.root / CHECK_SHEET}")


def _paint_any_fields(picture: Picture, answer: Answer) -> None:
    """Draw a sample of a user's dataset that names no task: its mask, boxes and keypoints, or else its class."""
    if "mask" in answer:
        paint_mask(picture, answer)
    elif "boxes" not in answer:
        paint_class(picture, answer)
    paint_keypoints(picture, answer)
