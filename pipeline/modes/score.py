"""The score command: anyone's results against the test split, with no model."""

from pathlib import Path

from pipeline.data.protocol import LabelledDataset
from pipeline.engine.labels_digest import digest_test_labels
from pipeline.errors import DataError, UsageError
from pipeline.log import log
from pipeline.report.metrics import log_metrics
from pipeline.results.files import non_finite_to_none
from pipeline.results.names import DETAILS, EVAL, EVAL_RUN, METRICS, VERDICT, WORST
from pipeline.results.records import EvalRun
from pipeline.run.run import Run
from pipeline.run.splits import is_steered_by_validation
from pipeline.run.task_hooks import overrides
from pipeline.tasks.boxes import mot
from pipeline.tasks.registry import evaluator_for
from pipeline.types import Metrics

OUTPUTS = (f"{EVAL}/{METRICS}", f"{EVAL}/{EVAL_RUN}")


def score(run: Run) -> Metrics:
    """Return the metrics of the results in --source: of tracks if the data has MOTChallenge's, else of answers."""
    task = run.task
    root = run.pipe.DATA.ROOT
    sequences = mot.find_sequences(Path(root).expanduser()) if root else None
    if sequences:
        with run.logging(*OUTPUTS):
            run.logger.reset_metrics()
            run.logger.metrics.update(mot.track_metrics(sequences, _require_source(run)))
            _write_metrics(run, len(sequences))
        return run.logger.metrics
    if not (overrides(task, "eval_answer") and hasattr(run.splits.loader, "inspect")):
        raise UsageError("`score` is for the built-in tasks and datasets, whose results have a known format")
    source = _require_source(run)
    with run.logging(*OUTPUTS):
        dataset = run.splits.loader.inspect(run.splits.root, run.cfg, "labels")
        test_set = _open_test_set(run, dataset)
        truths = [test_set.truth(index) for index in range(len(test_set))]
        run.resolve_classes(list(dataset.classes))
        if (decoder := run.decoder()) is None:
            raise UsageError(f"`score` needs {type(task).__name__}.decoder()")
        run.logger.table.clear()
        answers = evaluator_for(decoder, run.cfg).read_results(source, truths, dataset.survey)
        for truth, answer in zip(truths, answers, strict=True):
            task.eval_answer(truth, answer)
        run.logger.reset_metrics()
        run.logger.table.decoder = decoder
        task.eval()
        _write_metrics(run, len(truths), digest_test_labels(run, test_set))
    return run.logger.metrics


def _open_test_set(run: Run, dataset: LabelledDataset) -> LabelledDataset:
    if faults := [problem for problem in dataset.survey.problems if problem.fatal]:
        raise DataError(faults)
    if dataset.survey.made_split and run.pipe.DATA.TEST_SPLIT != "all":
        log.info("The data names no split, so a seeded part is scored; --opts DATA.TEST_SPLIT=all scores all.")
    test_set = run.splits.held_out("TEST_SPLIT", lambda name: dataset.view(name, train=False))
    if is_steered_by_validation(run.cfg) and dataset.survey.has_images:
        test_set = run.splits.test  # of which half may have steered training
    return test_set


def _require_source(run: Run) -> Path:
    if not run.options.source:
        raise UsageError("`score` needs --source: a JSON file of results, or KITTI's or MOTChallenge's files")
    source = Path(run.options.source).expanduser()
    if not source.exists():
        raise UsageError(f"there is no {source}")
    return source


def _write_metrics(run: Run, samples: int, labels_digest: str = "") -> None:
    results = run.results
    log_metrics(run.logger.metrics)
    results.write_json(f"{EVAL}/{METRICS}", non_finite_to_none(run.logger.metrics))
    origin = f"the results in {_require_source(run).name}"
    results.write_json(f"{EVAL}/{EVAL_RUN}", EvalRun(weights=origin, samples=samples, labels_digest=labels_digest))
    # What an earlier test left would no longer match these metrics in the report.
    results.remove([f"{EVAL}/{DETAILS}", f"{EVAL}/{VERDICT}", *results.files_under(f"{EVAL}/{WORST}")])
    run.log_locations(Metrics=f"{EVAL}/{METRICS}")
