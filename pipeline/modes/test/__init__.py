"""The test command: each test set through the trained model."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from pipeline.config.schema import DATA, TEST
from pipeline.data.protocol import LabelledDataset, get_survey, image_files
from pipeline.engine import result_cache
from pipeline.engine.evaluate import collect_rows, evaluate_rows
from pipeline.engine.fingerprint import Fingerprint
from pipeline.engine.labels_digest import digest_test_labels
from pipeline.engine.outside import warn_if_near_chance
from pipeline.engine.provenance import holds_photos, identify_weights, resolve_provenance
from pipeline.errors import UsageError
from pipeline.imaging.drawing import encode_jpeg
from pipeline.imaging.figures import rasterise
from pipeline.log import STANDALONE, log
from pipeline.modes.test.answers import EvalAnswers
from pipeline.modes.test.cross_fitting import CROSS_FITTED, cross_fit_thresholds
from pipeline.modes.test.summary import log_summary, open_train_set, rows_by_sample, write_summary
from pipeline.report.metrics import log_metrics
from pipeline.report.page import write_report
from pipeline.results import names
from pipeline.results.files import non_finite_to_none, stream_json_list
from pipeline.results.names import CACHE, DETAILS, EVAL, EVAL_RUN, METRICS, PREDICTIONS, REPORT, VIS, WORST
from pipeline.results.records import EvalRun
from pipeline.run.run import Run
from pipeline.run.table import Table
from pipeline.run.task_hooks import overrides
from pipeline.training.validation import load_with_threshold
from pipeline.types import Metrics, Provenance, StoredPanel

WORST_IMAGE_SIDE = 1000  # pixels; the report holds these pictures
OUTPUTS = [f"{EVAL}/{name}" for name in (METRICS, EVAL_RUN, PREDICTIONS, DETAILS)]


def test(run: Run) -> Metrics:
    """Evaluate on each test set, write eval/ and the report, and return the metrics of all the sets."""
    run.require("eval_step")
    with run.logging(REPORT, *OUTPUTS):
        weights = load_with_threshold(run)
        log.log(STANDALONE, f"Testing {weights}")
        all_metrics: Metrics = {}
        for number, (name, dataset) in enumerate(run.test_sets()):
            if getattr(dataset, "labelled", True) is False:
                raise UsageError("there are no labels to test on; name a folder of labelled photos, in one format")
            if not name and get_survey(dataset).made_split:
                dataset = _widen_made_split(run, dataset)
            folder = f"{EVAL}/{name}" if name else EVAL
            run.start_test(dataset)
            times = _collect_rows(run, f"{folder}/{CACHE}")
            provenance, rows = resolve_provenance(run), rows_by_sample(run)
            judged = run.world.on_main(partial(cross_fit_thresholds, run, rows, provenance))
            if judged:
                _replace_rows(run.logger.table, judged)
            metrics = evaluate_rows(run)
            all_metrics |= {f"{name}/{key}" if name else key: value for key, value in metrics.items()}
            if run.world.rank != 0:
                continue
            log_metrics(metrics, name, logging.INFO if name or _has_own_metrics(run) else STANDALONE)
            warn_if_near_chance(run, run.task.best_metric, metrics)
            if number == 0:  # nothing of an earlier test may pass for this one's
                run.results.remove(file for file in run.results.files_under(EVAL) if not file.endswith(f"/{CACHE}"))
            digest = digest_test_labels(run, dataset)
            record = EvalRun(
                **identify_weights(run, weights), samples=len(dataset), ms_per_sample=times, labels_digest=digest
            )
            run.results.write_json(f"{folder}/{EVAL_RUN}", record)
            if rows and (decoder := run.decoder()):
                _write_predictions(EvalAnswers(run, decoder, dataset, rows), folder)
                _write_details(EvalAnswers(run, decoder, dataset, judged or rows), folder, provenance)
            if run.pipe.TEST.VIS:
                with run.results.staging(f"{folder}/{VIS}") as scratch:
                    run.task.visualize(scratch)
            if not name:
                write_summary(run, metrics, provenance, [CROSS_FITTED] if judged else [])
        run.world.on_main(lambda: _report(run, all_metrics))
    return all_metrics


def draw_test_set(run: Run, folder: Path) -> None:
    """Draw each test image into the folder, through the task's decoder."""
    decoder = run.decoder()
    answers = EvalAnswers(run, decoder, run.test_set, rows_by_sample(run)) if decoder else None
    for index in range(len(run.test_set)):
        if answers is None or (figure := answers.figure(index)) is None:
            log.warning(f"TEST.VIS draws nothing: {type(run.task).__name__} needs visualize(), or a decoder that draws")
            return
        file = answers.rows[index]["truth"].file if answers.rows else None
        (folder / names.vis_image_name(index, file)).write_bytes(encode_jpeg(rasterise(figure)))


def _widen_made_split(run: Run, part: LabelledDataset) -> LabelledDataset:
    """Return all the photos of a folder with no splits if they are known to be new to the model, and else that part."""
    trained_on = run.models.provenance.get("trained_on")
    is_default = DATA["TEST_SPLIT"].default == run.pipe.DATA.TEST_SPLIT
    if run.splits.fold or not is_default or part is not run.splits.test:
        return part
    whole = run.splits.open("all")
    if trained_on and not holds_photos(whole, trained_on):
        log.info(f"The folder has no splits and is new to the model, so all {len(whole)} photos are tested.")
        return whole
    advice = "" if trained_on else "; --opts DATA.TEST_SPLIT=all tests them all"
    log.log(
        STANDALONE, f"The folder has no splits, so a seeded {len(part)} of its {len(whole)} photos are tested{advice}."
    )
    return part


def _has_own_metrics(run: Run) -> bool:
    """Return whether the user has chosen the metrics, and so wants to see them all at the end of training."""
    has_script = TEST["EVAL_SCRIPT"].default != run.pipe.TEST.EVAL_SCRIPT
    is_own = has_script or overrides(run.task, "eval") or not hasattr(run.task, "spec")
    return is_own and not run.splits.fold


def _collect_rows(run: Run, cache: str) -> dict[str, float]:
    """Fill the table, and return the milliseconds that each stage took for a sample, unless the cache served."""
    settings, dataset = run.pipe.TEST, run.test_set
    if settings.EVAL_USE_CACHE and result_cache.load_rows(run, dataset, cache):
        return {}
    fingerprint = Fingerprint(run) if settings.WRITE_CACHE else None
    seconds = collect_rows(run, dataset, watch=fingerprint.add if fingerprint else None)
    times = {stage: 1000 * seconds[stage] / len(dataset) for stage in ("data", "network", "post-processing")}
    stages = ", ".join(f"{name} {ms:.2f}" for name, ms in times.items())
    log.log(STANDALONE, f"{len(dataset)} samples; ms for each: {stages}")
    if fingerprint and (key := fingerprint.key()) and run.world.rank == 0:
        result_cache.save_rows(run, cache, key)
    return times


def _replace_rows(table: Table, rows: Sequence[Mapping[str, object]]) -> None:
    table.clear()
    for row in rows:
        table.add({name: row[name] for name in table.field_names or ()})


def _write_predictions(answers: EvalAnswers, folder: str) -> None:
    """Write predictions.json, and the task's own result files."""

    def save(name: str, content: str | bytes | Iterable[str]) -> str:
        return answers.run.results.write(f"{folder}/{name}", content).removeprefix(f"{folder}/")

    save(PREDICTIONS, stream_json_list(answers.to_json(save)))
    answers.evaluator.write_results(answers.rows, get_survey(answers.dataset), save)


def _write_details(answers: EvalAnswers, folder: str, provenance: Provenance) -> None:
    """Write details.json and the worst images: each once with all drawn in, and its panels bare, for the report."""
    run, details = answers.run, answers.details()
    worst = details.get("worst", [])
    train_set = open_train_set(run, provenance) if any(entry.get("in_training") for entry in worst) else None
    trained = {file: index for index, file in enumerate(image_files(train_set))} if train_set else {}
    for number, entry in enumerate(worst):
        if not entry.get("in_training"):
            figure = answers.figure(entry["index"])
        elif train_set and entry["file"] in trained:
            figure = EvalAnswers(run, answers.decoder, train_set).figure(trained[entry["file"]])
        else:
            continue
        if figure is None:
            continue
        run.results.write(f"{folder}/{WORST}/{number}.jpg", encode_jpeg(rasterise(figure), WORST_IMAGE_SIDE))
        entry["key"], entry["panels"] = list(figure.key), []
        for place, (pixels, marks, title) in enumerate(figure.panels):
            entry["panels"].append(StoredPanel(size=list(pixels.shape[:2]), marks=list(marks), title=title))
            run.results.write(f"{folder}/{names.panel_name(number, place)}", encode_jpeg(pixels, WORST_IMAGE_SIDE))
    run.results.write_json(f"{folder}/{DETAILS}", details)


def _report(run: Run, metrics: Metrics) -> None:
    run.results.write_json(f"{EVAL}/{METRICS}", non_finite_to_none(metrics))
    write_report(run)
    log_summary(run)
    run.log_locations(Report=REPORT, Metrics=f"{EVAL}/{METRICS}")
