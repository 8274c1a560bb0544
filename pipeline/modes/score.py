"""--mode score: anyone's results against the test split, with no model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import DataError, UsageError
from pipeline.log import log
from pipeline.report.metrics import show_metrics
from pipeline.results.files import finite
from pipeline.results.names import DETAILS, EVAL, METRICS, TESTED, VERDICT, WORST
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides
from pipeline.tasks.boxes import mot
from pipeline.tasks.registry import evaluator_for
from pipeline.tasks.user_decoder import decoder_of

if TYPE_CHECKING:
    from pipeline.base import Pipeline


def score(run: Run, task: Pipeline) -> dict[str, float]:
    if run.pipe.DATA.ROOT and (sequences := mot.sequences(Path(run.pipe.DATA.ROOT).expanduser())):
        with run.logging(f"{EVAL}/{METRICS}", f"{EVAL}/{TESTED}"):
            run.logger.reset_metrics()
            run.logger.metrics.update(mot.track_metrics(sequences, _source(run)))
            _save(run, len(sequences))
        return run.logger.metrics
    splits = run.splits
    if not (overrides(task, "eval_answer") and hasattr(splits.loader, "inspect")):
        raise UsageError("--mode score is for the built-in tasks and datasets, whose results have a known format")
    source = _source(run)
    with run.logging(f"{EVAL}/{METRICS}", f"{EVAL}/{TESTED}"):
        whole = splits.loader.inspect(splits.root, run.cfg, "labels")
        if faults := [problem for problem in whole.survey.problems if problem.fatal]:
            raise DataError(faults)
        if whole.survey.made_split and run.pipe.DATA.TEST_SPLIT != "all":
            log.info("The data names no split, so a seeded part is scored; PIPELINE.DATA.TEST_SPLIT all scores it all.")
        dataset = splits.held_out("TEST_SPLIT", lambda name: whole.view(name, train=False))
        truths = [dataset.truth(index) for index in range(len(dataset))]
        run.settle_classes(list(whole.classes))
        if (decoder := decoder_of(task)) is None:
            raise UsageError(f"--mode score needs {type(task).__name__}.decoder()")
        run.logger.table.clear()
        for truth, answer in zip(
            truths, evaluator_for(decoder, run.cfg).read_results(source, truths, whole.survey), strict=True
        ):
            task.eval_answer(truth, answer)
        run.logger.reset_metrics()
        run.logger.table.decoder = decoder
        task.eval()
        _save(run, len(truths))
    return run.logger.metrics


def _source(run: Run) -> Path:
    if not run.options.source:
        raise UsageError("--mode score needs --source: a JSON file of results, or KITTI's or MOTChallenge's files")
    source = Path(run.options.source).expanduser()
    if not source.exists():
        raise UsageError(f"there is no {source}")
    return source


def _save(run: Run, samples: int) -> None:
    results = run.results
    show_metrics(run.logger.metrics)
    results.write_json(f"{EVAL}/{METRICS}", finite(run.logger.metrics))
    results.write_json(f"{EVAL}/{TESTED}", {"weights": f"the results in {_source(run)}", "samples": samples})
    # What an earlier test left would no longer match these metrics in the report.
    results.remove([f"{EVAL}/{DETAILS}", f"{EVAL}/{VERDICT}", *results.under(f"{EVAL}/{WORST}")])
