"""--mode test: each test set through the trained model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .._datasets import offers, survey_of
from .._drawing import as_jpeg
from .._engine import result_cache
from .._engine.evaluate import collect, evaluating, measure
from .._engine.loading import forward, load
from .._engine.plan import BatchPlan
from .._engine.weights import load_trained
from .._files import finite, json_list
from .._images import read_image
from .._log import log
from .._report.metrics import show_metrics
from .._report.page import write_report
from .._results import CACHE, DETAILS, EVAL, METRICS, PICTURES, PREDICTIONS, REPORT, TESTED, WORST
from .._run import Run
from .._task import Task
from ..decoders import Decoder, each_sample
from ..decoders._own import decoder_of

NEEDED = [f"{EVAL}/{name}" for name in (METRICS, TESTED, PREDICTIONS, DETAILS)]


def test(run: Run, task: Task) -> dict[str, float]:
    run.require(task, "eval_step")
    with run.logging(REPORT, *NEEDED):
        weights, metrics = load_trained(run, task), dict[str, float]()
        log.info(f"Testing {weights}")
        for number, (name, dataset) in enumerate(run.test_sets(task)):
            folder, run.tested = f"{EVAL}/{name}" if name else EVAL, dataset
            times = _collect(run, task, f"{folder}/{CACHE}")
            found = measure(run, task)
            metrics |= {f"{name}/{key}" if name else key: value for key, value in found.items()}
            if run.world.rank == 0:
                show_metrics(found, name)
                if not number:  # nothing of an earlier test may pass for this one's
                    run.results.remove(file for file in run.results.under(EVAL) if not file.endswith(f"/{CACHE}"))
                _write(run, task, folder, {"weights": weights, "samples": len(dataset), "ms_per_sample": times})
        run.world.on_main(lambda: _finish(run, task, metrics))
    return metrics


def _collect(run: Run, task: Task, cache: str) -> dict[str, float]:
    """Fill the table. Returns the milliseconds that each part took for a sample, if the model was run."""
    settings, dataset = run.pipe.TEST, run.tested
    if settings.EVAL_USE_CACHE and result_cache.restore(run, task, dataset, cache):
        return {}
    fingerprint = result_cache.Fingerprint(run, task) if settings.WRITE_CACHE else None
    seconds = collect(run, task, dataset, watch=fingerprint.add if fingerprint else None)
    times = {part: 1000 * seconds[part] / len(dataset) for part in ("data", "network", "post-processing")}
    log.info(f"{len(dataset)} samples; ms for each: " + ", ".join(f"{part} {ms:.2f}" for part, ms in times.items()))
    if fingerprint and (key := fingerprint.key()) and run.world.rank == 0:
        result_cache.write(run, cache, key)
    return times


def _write(run: Run, task: Task, folder: str, about: dict[str, Any]) -> None:
    def save(name: str, content: str | bytes | Iterable[str]) -> str:
        return run.results.write(f"{folder}/{name}", content).removeprefix(f"{folder}/")

    run.results.write_json(f"{folder}/{TESTED}", about)
    if (decoder := decoder_of(task)) and (rows := _answer_rows(run)):
        save(PREDICTIONS, json_list(row["prediction"].to_json() for row in rows))
        details = decoder.write_test(rows, survey_of(run.tested), save)
        for number, entry in enumerate(details.get("worst", [])):
            picture = decoder.draw_test(_image(run, entry["index"]), rows[entry["index"]], details.get("threshold"))
            if picture is not None:
                save(f"{WORST}/{number}.jpg", as_jpeg(picture))
        run.results.write_json(f"{folder}/{DETAILS}", details)
    if run.pipe.TEST.VIS:
        with run.results.staging(f"{folder}/{PICTURES}") as scratch:
            task.visualize(scratch)


def _finish(run: Run, task: Task, metrics: dict[str, float]) -> None:
    run.results.write_json(f"{EVAL}/{METRICS}", finite(metrics))
    write_report(run, task.best_metric)


def _answer_rows(run: Run) -> list[dict[str, Any]]:
    """The table, unless the task collects rows of its own kind."""
    rows = list(run.table)
    has_answers = len(rows) == len(run.tested) and "truth" in rows[0] and hasattr(rows[0].get("prediction"), "to_json")
    return rows if has_answers else []


def _image(run: Run, index: int) -> np.ndarray:
    if not offers(run.tested, "source"):
        pixels = run.preprocess().denormalize(run.tested[index][0])
        return np.repeat(pixels, 3 // pixels.shape[2], 2)
    source = run.tested.source(index)
    return source if isinstance(source, np.ndarray) else read_image(source)


def draw_all(run: Run, task: Task, folder: Path) -> None:
    """What `visualize` does by default."""
    decoder, rows = decoder_of(task), _answer_rows(run)
    for index in range(len(run.tested)):
        if decoder is None or (picture := _picture(run, task, decoder, index, rows)) is None:
            return log.warning(
                f"TEST.VIS draws nothing: {type(task).__name__} needs visualize(), or a decoder that draws"
            )
        name = f"_{Path(rows[index]['truth'].file).stem[:50]}" if rows else ""
        (folder / f"{index:05}{name}.jpg").write_bytes(as_jpeg(picture))
    return None


def _picture(run: Run, task: Task, decoder: Decoder, index: int, rows: list[dict[str, Any]]) -> np.ndarray | None:
    image = _image(run, index)
    if rows:
        return decoder.draw_test(image, rows[index])
    (data,) = load(run.tested, [BatchPlan([index])], run.pipe, workers=False)
    with evaluating(run):
        outputs = next(each_sample(forward(task.model, task.prepare_batch(data), task.device)))
    return decoder.draw(image, decoder.decode(outputs, run.preprocess().frame(image.shape)))
