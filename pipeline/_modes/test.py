"""--mode test: each test set through the trained model."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._engine import result_cache
from .._engine.evaluate import collect, measure
from .._files import write_json
from .._log import log, logging_to
from .._report.metrics import save_metrics, show_metrics

if TYPE_CHECKING:
    from .._base import Pipeline


def run(task: Pipeline) -> dict[str, float]:
    task._require("eval_step")
    with logging_to(task._results, speak=task.rank == 0):
        source, metrics = task._load_trained(), dict[str, float]()
        log.info(f"Testing {source}")
        for name, dataset in task._test_sets():
            found = _test_set(task, dataset, task._results / "eval" / name, source)
            metrics |= {f"{name}/{key}" if name else key: value for key, value in found.items()}
        task._world.on_main(lambda: save_metrics(task, metrics))
    return metrics


def _test_set(task: Pipeline, dataset: Any, folder: Path, source: str) -> dict[str, float]:
    test, cache, times = task.pipe_cfg.TEST, folder / "cache.pth", {}
    if not (test.EVAL_USE_CACHE and result_cache.restore(task, dataset, cache)):
        fingerprint = result_cache.Fingerprint(task) if test.WRITE_CACHE else None
        seconds = collect(task, dataset, watch=fingerprint.add if fingerprint else None)
        times = {part: 1000 * seconds[part] / len(dataset) for part in ("data", "network", "post-processing")}
        log.info(f"{len(dataset)} samples; ms for each: " + ", ".join(f"{part} {ms:.2f}" for part, ms in times.items()))
        if fingerprint and (key := fingerprint.key()) and task.rank == 0:
            result_cache.write(cache, key, task.eval_table())
    metrics = measure(task)
    if task.rank == 0:
        show_metrics(metrics, "" if folder.name == "eval" else folder.name)
        write_json(folder / "run.json", {"weights": source, "samples": len(dataset), "ms_per_sample": times})
        task._write_results(folder, dataset)
        if test.VIS:
            shutil.rmtree(folder / "vis", ignore_errors=True)
            (folder / "vis").mkdir()
            task.visualize(folder / "vis")
    return metrics
