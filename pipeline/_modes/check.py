"""--mode check: what the data holds and what is wrong with it, with no model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import MOST_LISTED, DataError, MissingSplitError
from .._files import write_json
from .._log import log, log_table, logging_to
from .._records import Prediction, Survey

if TYPE_CHECKING:
    from .._base import Pipeline

SHEET_SAMPLES = 12


def run(task: Pipeline) -> dict[str, Any]:
    with logging_to(task._results):
        splits = task._splits
        if hasattr(splits.loader, "inspect"):
            if hasattr(task, "_settle_data"):
                task._settle_data()
            dataset = splits.loader.inspect(splits.root, task.cfg, "pixels")
            survey = dataset.survey
        else:  # a user's own dataset can only be opened and sampled
            opened = {"train": splits.train, "test": splits.test}
            for each in opened.values():
                each[0], each[len(each) - 1]
            counts = {name: {"images": len(each), "boxes": 0, "classes": {}} for name, each in opened.items()}
            dataset, survey = None, Survey([], counts, [])
        problems = [{"file": p.file, "line": p.line, "message": p.message, "fatal": p.fatal} for p in survey.problems]
        result = {"splits": survey.splits, "problems": problems}
        write_json(task._results / "check.json", result)
        _show(task, survey)
        if faults := [problem for problem in survey.problems if problem.fatal]:
            raise DataError(faults)
        if dataset is not None:
            _draw_sheet(task, dataset)
        log.info(f"No faults, {len(problems)} warnings. All are in {task._results / 'check.json'}")
    return result


def announce(task: Pipeline, dataset: Any) -> None:
    """The quick check's findings, before training. Faults were refused when the dataset was opened."""
    if isinstance(getattr(dataset, "survey", None), Survey):
        _show(task, dataset.survey)


def _show(task: Pipeline, survey: Survey) -> None:
    splits = survey.splits.values()
    rows = [[what, *(split[what] for split in splits)] for what in ("images", "boxes") if any(s[what] for s in splits)]
    rows += [[name, *(split["classes"].get(name, 0) for split in splits)] for name in survey.classes[:MOST_LISTED]]
    log_table(["", *survey.splits], rows)
    warnings = [problem for problem in survey.problems if not problem.fatal]
    for problem in warnings[:MOST_LISTED]:
        log.warning(problem)
    if len(warnings) > MOST_LISTED:
        log.warning(f"and {len(warnings) - MOST_LISTED} more; --mode check writes them all to check.json")
    if survey.made_split and task.rank == 0:
        write_json(task._results / "split.json", survey.made_split)
        log.info(f"The data has no held-out split, so a seeded one was made: {task._results / 'split.json'}")


def _draw_sheet(task: Pipeline, data: Any) -> None:
    from .._report.drawing import annotate, save_picture, sheet

    try:
        dataset = data.view(task.pipe_cfg.DATA.TRAIN_SPLIT, train=True)
    except MissingSplitError as error:
        return log.warning(error)
    np.random.seed(task.pipe_cfg.SEED)
    pictures = []
    for index in np.random.permutation(len(dataset))[:SHEET_SAMPLES]:
        image, target = dataset[index]
        if isinstance(target, int):
            labels, boxes = [target], None
        else:
            objects = target[target[:, 0] >= 0].numpy()
            labels, boxes = objects[:, 0].astype(int), objects[:, 1:]
        shown = Prediction("", [dataset.classes[label] for label in labels], np.full(len(labels), np.nan), boxes)
        pictures.append(annotate(dataset.preprocess.denormalize(image), shown, None, dataset.classes))
    save_picture(task._results / "check.jpg", sheet(pictures))
    return log.info(f"Augmented samples, as training sees them: {task._results / 'check.jpg'}")
