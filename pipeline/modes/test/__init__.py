"""--mode test: each test set through the trained model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from pipeline.data.protocol import get_survey, has_method
from pipeline.engine import result_cache
from pipeline.engine.evaluate import collect_rows, eval_mode, evaluate_rows
from pipeline.engine.fingerprint import Fingerprint
from pipeline.engine.loading import load_batches, run_model
from pipeline.engine.outside import warn_if_near_chance
from pipeline.engine.sampler import BatchPlan
from pipeline.imaging.drawing import encode_jpeg
from pipeline.imaging.images import load_pixels
from pipeline.log import log
from pipeline.modes.test.summary import digest_test_labels, log_summary, rows_by_sample, write_summary
from pipeline.report.metrics import log_metrics
from pipeline.report.page import write_report
from pipeline.results import names
from pipeline.results.files import non_finite_to_none, stream_json_list
from pipeline.results.names import CACHE, DETAILS, EVAL, EVAL_RUN, METRICS, PREDICTIONS, REPORT, VIS, WORST
from pipeline.results.records import EvalRun
from pipeline.run.run import Run
from pipeline.tasks.decoder import Decoder, PredictedImage, unbatch_outputs
from pipeline.tasks.registry import evaluator_for
from pipeline.training.validation import load_with_threshold
from pipeline.types import Answer, Metrics, Prediction, Save

WORST_IMAGE_SIDE = 1000  # pixels; the report holds these pictures
OUTPUTS = [f"{EVAL}/{name}" for name in (METRICS, EVAL_RUN, PREDICTIONS, DETAILS)]


def test(run: Run) -> Metrics:
    """Evaluate on each test set, write eval/ and the report, and return the metrics of all the sets."""
    run.require("eval_step")
    with run.logging(REPORT, *OUTPUTS):
        weights = load_with_threshold(run)
        log.info(f"Testing {weights}")
        all_metrics: Metrics = {}
        for number, (name, dataset) in enumerate(run.test_sets()):
            folder = f"{EVAL}/{name}" if name else EVAL
            run.start_test(dataset)
            times = _collect_rows(run, f"{folder}/{CACHE}")
            metrics = evaluate_rows(run)
            all_metrics |= {f"{name}/{key}" if name else key: value for key, value in metrics.items()}
            if run.world.rank != 0:
                continue
            log_metrics(metrics, name)
            warn_if_near_chance(run, run.task.best_metric, metrics)
            if number == 0:  # nothing of an earlier test may pass for this one's
                run.results.remove(file for file in run.results.files_under(EVAL) if not file.endswith(f"/{CACHE}"))
            digest = digest_test_labels(run)
            record = EvalRun(weights=weights, samples=len(dataset), ms_per_sample=times, labels_digest=digest)
            run.results.write_json(f"{folder}/{EVAL_RUN}", record)
            _write_predictions(run, folder)
            if run.pipe.TEST.VIS:
                with run.results.staging(f"{folder}/{VIS}") as scratch:
                    run.task.visualize(scratch)
            if not name:
                write_summary(run, metrics)
        run.world.on_main(lambda: _report(run, all_metrics))
    return all_metrics


def draw_test_set(run: Run, folder: Path) -> None:
    """Draw each test image into the folder, through the task's decoder."""
    decoder = run.decoder()
    answers = EvalAnswers(run, decoder) if decoder else None
    for index in range(len(run.test_set)):
        if answers is None or (picture := answers.draw(index)) is None:
            log.warning(f"TEST.VIS draws nothing: {type(run.task).__name__} needs visualize(), or a decoder that draws")
            return
        file = answers.rows[index]["truth"].file if answers.rows else None
        (folder / names.vis_image_name(index, file)).write_bytes(encode_jpeg(picture))


def _collect_rows(run: Run, cache: str) -> dict[str, float]:
    """Fill the table, and return the milliseconds that each stage took for a sample, unless the cache served."""
    settings, dataset = run.pipe.TEST, run.test_set
    if settings.EVAL_USE_CACHE and result_cache.load_rows(run, dataset, cache):
        return {}
    fingerprint = Fingerprint(run) if settings.WRITE_CACHE else None
    seconds = collect_rows(run, dataset, watch=fingerprint.add if fingerprint else None)
    times = {stage: 1000 * seconds[stage] / len(dataset) for stage in ("data", "network", "post-processing")}
    log.info(f"{len(dataset)} samples; ms for each: " + ", ".join(f"{name} {ms:.2f}" for name, ms in times.items()))
    if fingerprint and (key := fingerprint.key()) and run.world.rank == 0:
        result_cache.save_rows(run, cache, key)
    return times


def _write_predictions(run: Run, folder: str) -> None:
    """Write predictions.json, the task's own result files, details.json and the worst images."""

    def save(name: str, content: str | bytes | Iterable[str]) -> str:
        return run.results.write(f"{folder}/{name}", content).removeprefix(f"{folder}/")

    if (decoder := run.decoder()) is None:
        return
    answers = EvalAnswers(run, decoder)
    if not answers.rows:
        return
    save(PREDICTIONS, stream_json_list(answers.to_json(save)))
    answers.evaluator.write_results(answers.rows, get_survey(run.test_set), save)
    details = answers.evaluator.details(answers.rows)
    for number, entry in enumerate(details.get("worst", [])):
        if (picture := answers.draw(entry["index"])) is not None:
            save(f"{WORST}/{number}.jpg", encode_jpeg(picture, WORST_IMAGE_SIDE))
    run.results.write_json(f"{folder}/{DETAILS}", details)


def _report(run: Run, metrics: Metrics) -> None:
    run.results.write_json(f"{EVAL}/{METRICS}", non_finite_to_none(metrics))
    write_report(run)
    log_summary(run)


class EvalAnswers:
    """The test set's answers and pictures: from the table's rows or, where those don't hold them, from the model."""

    def __init__(self, run: Run, decoder: Decoder) -> None:
        self.run, self.task, self.decoder, self.dataset = run, run.task, decoder, run.test_set
        self.evaluator = evaluator_for(decoder, run.cfg)
        self.rows = rows_by_sample(run)

    def to_json(self, save: Save) -> Iterator[Mapping[str, object]]:
        """Yield each image's entry for predictions.json, and save the files that it names."""
        if self.decoder.rows_hold_answers:
            yield from (row["prediction"].to_json() for row in self.rows)
            return
        stem_counts = Counter(Path(row["truth"].file).stem.casefold() for row in self.rows)
        for index, row in enumerate(self.rows):
            file, size = row["truth"].file, row["truth"].size
            stem = Path(file).stem if file and stem_counts[Path(file).stem.casefold()] == 1 else f"{index:05}"
            answer = self.decoder.write(self._predict(index, size), PredictedImage(file, stem, size, []), save)
            yield {"file": file, **answer}

    def draw(self, index: int) -> np.ndarray | None:
        """Return a test image with its answer drawn on it, or None if the decoder draws nothing."""
        image = self._read_image(index)
        if not self.rows:
            return self.decoder.draw(image, self._predict(index, image.shape))
        row = self.rows[index].copy()
        if not self.decoder.rows_hold_answers:
            row["prediction"] = Prediction.from_json({"file": "", **self._predict(index, image.shape)})
            if has_method(self.dataset, "truth"):
                row["truth"] = self.dataset.truth(index)
        return self.evaluator.draw(image, row)

    def _read_image(self, index: int) -> np.ndarray:
        if not has_method(self.dataset, "source"):
            pixels = self.run.preprocess().denormalize(self.dataset[index][0])
            return np.repeat(pixels, 3 // pixels.shape[2], 2)
        return load_pixels(self.dataset.source(index))

    def _predict(self, index: int, size: Sequence[int]) -> Answer:
        (data,) = load_batches(self.dataset, [BatchPlan([index])], self.run.pipe, workers=False)
        with eval_mode(self.run):
            outputs = next(unbatch_outputs(run_model(self.task.model, self.task.prepare_batch(data), self.task.device)))
        return self.decoder.decode(outputs, self.run.preprocess().frame(size))
