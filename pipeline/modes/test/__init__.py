"""--mode test: each test set through the trained model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.protocol import offers, survey_of
from pipeline.engine import result_cache
from pipeline.engine.evaluate import collect, evaluating, measure
from pipeline.engine.loading import forward, load
from pipeline.engine.outside import warn_if_near_chance
from pipeline.engine.plan import BatchPlan
from pipeline.imaging.drawing import as_jpeg
from pipeline.imaging.near_duplicates import pixels_of
from pipeline.log import log
from pipeline.modes.test.digests import digests
from pipeline.modes.test.summary import show_verdict, write_verdict
from pipeline.report.metrics import show_metrics
from pipeline.report.page import write_report
from pipeline.results.files import finite, json_list
from pipeline.results.names import CACHE, DETAILS, EVAL, METRICS, PICTURES, PREDICTIONS, REPORT, TESTED, WORST
from pipeline.run.run import Run
from pipeline.tasks.decoder import Decoder, PredictedImage, answer_rows, each_sample
from pipeline.tasks.registry import evaluator_for
from pipeline.tasks.user_decoder import decoder_of
from pipeline.training.threshold import load_fitted
from pipeline.types import Answer, Prediction, Save

if TYPE_CHECKING:
    from pipeline.base import Pipeline

WORST_SIDE = 1000  # pixels; the report holds these pictures
NEEDED = [f"{EVAL}/{name}" for name in (METRICS, TESTED, PREDICTIONS, DETAILS)]


def test(run: Run, task: Pipeline) -> dict[str, float]:
    run.require(task, "eval_step")
    with run.logging(REPORT, *NEEDED):
        weights, metrics = load_fitted(run, task), dict[str, float]()
        log.info(f"Testing {weights}")
        for number, (name, dataset) in enumerate(run.test_sets(task)):
            folder = f"{EVAL}/{name}" if name else EVAL
            run.start_test(dataset)
            times = _collect(run, task, f"{folder}/{CACHE}")
            found = measure(run, task)
            metrics |= {f"{name}/{key}" if name else key: value for key, value in found.items()}
            if run.world.rank == 0:
                show_metrics(found, name)
                warn_if_near_chance(run, task.best_metric, found)
                if not number:  # nothing of an earlier test may pass for this one's
                    run.results.remove(file for file in run.results.under(EVAL) if not file.endswith(f"/{CACHE}"))
                about = {"weights": weights, "samples": len(dataset), "ms_per_sample": times}
                _write(run, task, folder, about | digests(run))
                if not name:
                    write_verdict(run, task, found)
        run.world.on_main(lambda: _finish(run, task, metrics))
    return metrics


def _collect(run: Run, task: Pipeline, cache: str) -> dict[str, float]:
    """Fill the table. Returns the milliseconds that each part took for a sample, if the model was run."""
    settings, dataset = run.pipe.TEST, run.test_set
    if settings.EVAL_USE_CACHE and result_cache.restore(run, task, dataset, cache):
        return {}
    fingerprint = result_cache.Fingerprint(run, task) if settings.WRITE_CACHE else None
    seconds = collect(run, task, dataset, watch=fingerprint.add if fingerprint else None)
    times = {part: 1000 * seconds[part] / len(dataset) for part in ("data", "network", "post-processing")}
    log.info(f"{len(dataset)} samples; ms for each: " + ", ".join(f"{part} {ms:.2f}" for part, ms in times.items()))
    if fingerprint and (key := fingerprint.key()) and run.world.rank == 0:
        result_cache.write(run, cache, key)
    return times


def _write(run: Run, task: Pipeline, folder: str, about: dict[str, Any]) -> None:
    def save(name: str, content: str | bytes | Iterable[str]) -> str:
        return run.results.write(f"{folder}/{name}", content).removeprefix(f"{folder}/")

    run.results.write_json(f"{folder}/{TESTED}", about)
    if (decoder := decoder_of(task)) and (tested := Tested(run, task, decoder)).rows:
        save(PREDICTIONS, json_list(tested.written_answers(save)))
        tested.evaluator.write_results(tested.rows, survey_of(run.test_set), save)
        details = tested.evaluator.details(tested.rows)
        for number, entry in enumerate(details.get("worst", [])):
            if (picture := tested.picture(entry["index"])) is not None:
                save(f"{WORST}/{number}.jpg", as_jpeg(picture, WORST_SIDE))
        run.results.write_json(f"{folder}/{DETAILS}", details)
    if run.pipe.TEST.VIS:
        with run.results.staging(f"{folder}/{PICTURES}") as scratch:
            task.visualize(scratch)


def _finish(run: Run, task: Pipeline, metrics: dict[str, float]) -> None:
    run.results.write_json(f"{EVAL}/{METRICS}", finite(metrics))
    write_report(run, task.best_metric)
    show_verdict(run)


def draw_all(run: Run, task: Pipeline, folder: Path) -> None:
    """What `visualize` does by default."""
    tested = Tested(run, task, decoder) if (decoder := decoder_of(task)) else None
    for index in range(len(run.test_set)):
        if tested is None or (picture := tested.picture(index)) is None:
            return log.warning(
                f"TEST.VIS draws nothing: {type(task).__name__} needs visualize(), or a decoder that draws"
            )
        name = f"_{Path(tested.rows[index]['truth'].file).stem[:50]}" if tested.rows else ""
        (folder / f"{index:05}{name}.jpg").write_bytes(as_jpeg(picture))
    return None


class Tested:
    """The test set's answers and pictures: from the table's rows or, where those don't hold them, from the model."""

    def __init__(self, run: Run, task: Pipeline, decoder: Decoder) -> None:
        self.run, self.task, self.decoder, self.dataset = run, task, decoder, run.test_set
        self.evaluator = evaluator_for(decoder, run.cfg)
        self.rows = answer_rows(run.logger.table) if len(run.logger.table) == len(self.dataset) else []

    def written_answers(self, save: Save) -> Iterator[Answer]:
        stems = Counter(Path(row["truth"].file).stem.casefold() for row in self.rows)
        for index, row in enumerate(self.rows):
            if self.decoder.rows_hold_answers:
                yield row["prediction"].to_json()
                continue
            file, size = row["truth"].file, row["truth"].size
            stem = Path(file).stem if file and stems[Path(file).stem.casefold()] == 1 else f"{index:05}"
            yield {
                "file": file,
                **self.decoder.write(self._answer(index, size), PredictedImage(file, stem, size, []), save),
            }

    def picture(self, index: int) -> np.ndarray | None:
        image = self._image(index)
        if not self.rows:
            return self.decoder.draw(image, self._answer(index, image.shape))
        row = dict(self.rows[index])
        if not self.decoder.rows_hold_answers:
            row["prediction"] = Prediction.from_json({"file": "", **self._answer(index, image.shape)})
            row["truth"] = self.dataset.truth(index) if offers(self.dataset, "truth") else row["truth"]
        return self.evaluator.draw(image, row)

    def _image(self, index: int) -> np.ndarray:
        if not offers(self.dataset, "source"):
            pixels = self.run.preprocess().denormalize(self.dataset[index][0])
            return np.repeat(pixels, 3 // pixels.shape[2], 2)
        return pixels_of(self.dataset.source(index))

    def _answer(self, index: int, size: Sequence[int]) -> Answer:
        (data,) = load(self.dataset, [BatchPlan([index])], self.run.pipe, workers=False)
        with evaluating(self.run):
            outputs = next(each_sample(forward(self.task.model, self.task.prepare_batch(data), self.task.device)))
        return self.decoder.decode(outputs, self.run.preprocess().frame(size))
