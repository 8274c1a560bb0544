"""--mode check: what the data holds and what is wrong with it, with no model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.protocol import offers, survey_of
from pipeline.errors import MOST_LISTED, DataError, MissingSplitError
from pipeline.imaging.drawing import Picture, annotate, as_jpeg, sheet
from pipeline.log import log, log_table, noting_warnings
from pipeline.results.names import CHECK, SHEET, SPLIT
from pipeline.run.run import Run
from pipeline.run.splits import warn_if_a_handful
from pipeline.tasks.classes.decoder import paint_class
from pipeline.tasks.keypoints.decoder import paint_points
from pipeline.tasks.masks.decoder import paint_mask
from pipeline.tasks.registry import TASKS
from pipeline.types import Answer, Survey, Truth

if TYPE_CHECKING:
    from pipeline.base import Pipeline

SHEET_SAMPLES = 12


def check(run: Run, task: Pipeline) -> dict[str, Any]:
    with run.logging(CHECK, SHEET):
        with noting_warnings() as others:
            run.settle(task, open_data=False)
            loader = run.splits.loader
            dataset = loader.inspect(run.splits.root, run.cfg, "pixels") if hasattr(loader, "inspect") else None
        survey = _sample(run) if dataset is None else dataset.survey
        problems = [{"file": p.file, "line": p.line, "message": p.message, "fatal": p.fatal} for p in survey.problems]
        result = {"splits": survey.splits, "problems": problems}
        run.results.write_json(CHECK, result)
        run.results.remove([SHEET])
        _show(run, survey)
        if faults := [problem for problem in survey.problems if problem.fatal]:
            raise DataError(faults)
        with noting_warnings() as later:
            _look_at_validation(run, dataset)
            if offers(dataset, "shown"):
                _draw_sheet(run, dataset)
        if others := others + later:
            result["other_warnings"] = others
            run.results.write_json(CHECK, result)
        log.info(f"{_verdict(survey)}, {len(problems) + len(others)} warnings. All are in {run.results.root / CHECK}")
    return result


def _verdict(survey: Survey) -> str:
    questions = sum(problem.question for problem in survey.problems)
    return f"{questions} open question{'s' * (questions > 1)} to settle before training" if questions else "No faults"


def _look_at_validation(run: Run, dataset: Any) -> None:
    if offers(dataset, "view") and run.pipe.TRAIN.KFOLD <= 0:
        try:
            validation = run.splits.held_out("VAL_SPLIT", lambda name: dataset.view(name, train=False))
        except MissingSplitError as error:
            log.warning(error)
        else:
            warn_if_a_handful(validation)


def _sample(run: Run) -> Survey:
    """A user's own dataset can only be opened and sampled."""
    opened = {"train": run.splits.train, "test": run.splits.test}
    for dataset in opened.values():
        dataset[0], dataset[len(dataset) - 1]
    return Survey([], {name: {"images": len(each), "boxes": 0, "classes": {}} for name, each in opened.items()}, [])


def announce(run: Run, dataset: Any) -> None:
    """The quick check's findings, before training. Faults were refused when the dataset was opened."""
    if (survey := survey_of(dataset)).splits:
        _show(run, survey)


def _show(run: Run, survey: Survey) -> None:
    splits = survey.splits.values()
    counted = [what for what in ("images", "model_labelled", "boxes") if any(split.get(what) for split in splits)]
    rows = [[what.replace("_", "-"), *(split.get(what, 0) for split in splits)] for what in counted]
    rows += [[name, *(split["classes"].get(name, 0) for split in splits)] for name in survey.classes[:MOST_LISTED]]
    log_table(["", *survey.splits], rows)
    warnings = sorted((p for p in survey.problems if not p.fatal), key=lambda problem: not problem.question)
    for problem in warnings[:MOST_LISTED]:
        log.warning(problem)
    if len(warnings) > MOST_LISTED:
        log.warning(f"and {len(warnings) - MOST_LISTED} more; --mode check writes them all to check.json")
    if survey.made_split and run.world.rank == 0:
        run.results.claim(SPLIT)
        run.results.write_json(SPLIT, survey.made_split)
        log.info(f"The data has no held-out split, so a seeded one was made: {run.results.root / SPLIT}")


def _draw_sheet(run: Run, data: Any) -> None:
    try:
        dataset = data.view(run.pipe.DATA.TRAIN_SPLIT, train=True)
    except MissingSplitError as error:
        return log.warning(error)
    np.random.seed(run.pipe.SEED)
    samples = map(dataset.shown, np.random.permutation(len(dataset))[:SHEET_SAMPLES])
    spec = TASKS.get(str(getattr(dataset, "task", "")))
    paint = spec.decoder.paint if spec else _paint_any_fields
    pictures = [annotate(paint, image, targets, dataset.classes, resize=True) for image, targets in samples]
    run.results.write(SHEET, as_jpeg(sheet(pictures)))
    return log.info(f"Augmented samples, as training sees them: {run.results.root / SHEET}")


def _paint_any_fields(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    """Draw a sample of a user's dataset that names no task: its mask, boxes and keypoints, or else its class."""
    if "mask" in answer:
        paint_mask(picture, answer, truth)
    elif "boxes" not in answer:
        paint_class(picture, answer, truth)
    paint_points(picture, answer, truth)
