"""--mode score: anyone's results against the test split, with no model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import DataError, UsageError
from .._files import finite, write_json
from .._log import log, logging_to
from .._report.metrics import show_metrics
from ..tasks._detection import Detection
from ..tasks._image_task import ImageTask
from ..tasks._result_files import read_results

if TYPE_CHECKING:
    from .._base import Pipeline


def run(task: Pipeline) -> dict[str, float]:
    splits, data = task._splits, task.pipe_cfg.DATA
    if not (isinstance(task, ImageTask) and hasattr(splits.loader, "inspect")):
        raise UsageError("--mode score is for the built-in tasks and datasets, whose results have a known format")
    if not task._options.source:
        raise UsageError("--mode score needs --source: a JSON file of results, or a folder of KITTI result files")
    source = Path(task._options.source).expanduser()
    if not source.exists():
        raise UsageError(f"there is no {source}")
    with logging_to(task._results):
        whole = splits.loader.inspect(splits.root, task.cfg, "labels")
        if faults := [problem for problem in whole.survey.problems if problem.fatal]:
            raise DataError(faults)
        if whole.survey.made_split and data.TEST_SPLIT != "all":
            log.info("The data names no split, so a seeded part is scored; PIPELINE.DATA.TEST_SPLIT all scores it all.")
        truths = list(splits.held_out("TEST_SPLIT", lambda name: whole.view(name, train=False)).truths())
        data.CLASSES = whole.classes
        predictions = read_results(source, truths, task.classes, whole.survey.category_ids, isinstance(task, Detection))
        task._table.clear()
        for truth, prediction in zip(truths, predictions, strict=True):
            task.add_eval(task._scored_row(truth, prediction))
        task._metrics = {}
        task.eval()
        show_metrics(task._metrics)
        write_json(task._results / "eval" / "metrics.json", finite(task._metrics))
        # What an earlier test left would no longer match these metrics in the report.
        (task._results / "eval" / "details.json").unlink(missing_ok=True)
        write_json(task._results / "eval" / "run.json", {"weights": f"the results in {source}", "samples": len(truths)})
    return task._metrics
