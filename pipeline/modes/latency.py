"""The latency command: each target's time for a ladder of models, input sizes and precisions, before any training."""

import copy
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from pipeline.config.choices import NCNN
from pipeline.config.load import flat_values
from pipeline.config.resolve import CLASSES, set_key
from pipeline.data.protocol import has_method
from pipeline.data.source import MediaSource
from pipeline.engine.evaluate import eval_mode
from pipeline.engine.loading import load_batches
from pipeline.engine.onnx_start import resolve_for_onnx_start
from pipeline.engine.sampler import BatchPlan
from pipeline.engine.weights import resolve_and_build_model
from pipeline.errors import UsageError
from pipeline.exporting.decoding import attach_decoder
from pipeline.exporting.ladder import Rung, add_rungs, ladder_files, time_rungs
from pipeline.exporting.proof.job import ExportJob, ProofSplit
from pipeline.exporting.publish import check_targets, opts_value, opts_words
from pipeline.exporting.torch_reference import TorchReference
from pipeline.log import log
from pipeline.modes.deploy.proof_data import model_call
from pipeline.modes.throughput import count_flops
from pipeline.progress import progress_bar
from pipeline.results.files import as_json
from pipeline.results.names import LATENCY, LATENCY_TIMES, for_target
from pipeline.run.run import Run
from pipeline.runtime.latency import format_latency_table
from pipeline.runtime.tiles import tile_rectangles
from pipeline.tasks.boxes.decoder import TILE_OVERLAP

DEFAULT_CLASS_COUNT = 10
MAX_SIZED_IMAGES = 50  # photos or frames of --source


def latency(run: Run) -> dict[str, Any]:
    """Convert and time the task's ladder for each target, and return what latency.json holds."""
    if run.options.budget is not None and not run.options.budget > 0:
        raise UsageError("--budget is a number of milliseconds above 0")
    targets = check_targets(run.pipe.DEPLOY.TARGETS)
    folders = {target: for_target(LATENCY, target) for target in targets}
    outputs = [f"{folders[t]}/{name}" for t in targets for name in (LATENCY_TIMES, *ladder_files(t))]
    with run.logging(*outputs):
        run.results.require_free(*(name for folder in folders.values() for name in run.results.files_under(folder)))
        data_keys = _resolve_data_keys(run)
        passes = _count_passes(run)
        ladders = {target: _time_ladder(run, target, data_keys, passes) for target in targets}
    first = ladders[targets[0]]
    return first | {"targets": ladders} if len(targets) > 1 else first


def _time_ladder(run: Run, target: str, data_keys: Mapping[str, object], passes: int) -> dict[str, object]:
    name = for_target(LATENCY, target)
    models = list(run.task.ladder())
    rungs: list[Rung] = []
    with run.results.staging(name) as folder, progress_bar("convert", len(models)) as advance:
        for number, model_keys in enumerate(models):
            rungs += _convert_model(run, target, data_keys, model_keys, f"model{number}", folder)
            advance()
        rungs = time_rungs(target, rungs, folder)
        if passes > 1:
            rungs = [rung | {"passes": passes} for rung in rungs]
        result = {"runtime": target, "threads": 1, "rungs": rungs}
        (folder / LATENCY_TIMES).write_text(as_json(result, indent=1) + "\n")
        run.results.clear(name)
    log.info(format_latency_table(rungs, run.options.budget))
    script = ladder_files(target)[0]
    log.info(f"That is one thread of this machine. On a board, run {script} in a copy of {run.results.root / name}")
    return result


def _resolve_data_keys(run: Run) -> dict[str, object]:
    """Resolve the config, and return the keys that came from the data or that stand in for it."""
    if run.task.has_classes and not (run.pipe.DATA.ROOT or run.pipe.DATA.CLASSES):
        log.info(f"With no --data, the models are timed with {DEFAULT_CLASS_COUNT} classes.")
        run.pipe.DATA.CLASSES = [f"class {number}" for number in range(DEFAULT_CLASS_COUNT)]
    resolve_for_onnx_start(run)
    config = flat_values(run.cfg).items()
    return {key: value for key, value in config if key in (CLASSES, "MODEL.POINTS", "MODEL.GRAPH")}


def _count_passes(run: Run) -> int:
    """Return how often the network runs for the photo that has the most tiles."""
    if not (tile := run.pipe.DATA.TILE):
        return 1
    if not (sizes := _photo_sizes(run)):
        unknown = "with DATA.TILE, a photo's time depends on its size; give --data, or --source with a photo"
        if run.options.budget is not None:
            raise UsageError(f"--budget: {unknown}")
        log.warning(f"these times are for one tile: {unknown}")
        return 1
    max_tiles = max(len(tile_rectangles(size, {"tile": tile, "tile_overlap": TILE_OVERLAP})) for size in sizes)
    return max_tiles + 1 if max_tiles > 1 else 1  # the whole photo has a pass too


def _photo_sizes(run: Run) -> set[tuple[int, ...]]:
    if run.options.source:
        source = MediaSource(run.options.source, run.results.root, run.pipe.DATA.MAX_MEGAPIXELS)
        return {image.shape[:2] for _, image in islice(source, MAX_SIZED_IMAGES)}
    datasets = [run.splits.plain_train, run.splits.test] if run.pipe.DATA.ROOT else []
    return {data.truth(index).size for data in datasets if has_method(data, "truth") for index in range(len(data))}


def _convert_model(
    run: Run, target: str, data_keys: Mapping[str, object], model_keys: Mapping[str, object], name: str, folder: Path
) -> list[Rung]:
    """Build one untrained model, convert it into the folder, and return a rung for each precision."""
    written = copy.deepcopy(run.written)
    for key, value in {**data_keys, **model_keys}.items():
        set_key(written.cfg, key, value)
    child = run.child(written)
    resolve_and_build_model(child)
    task = child.task
    preprocess = child.preprocess() if child.pipe.DATA.INPUT_SIZE else None
    if preprocess and task.has_classes:
        batch: Any = torch.randn(1, preprocess.spec["shape"][2], *preprocess.size), None
    else:
        (batch,) = map(task.prepare_batch, load_batches(child.splits.test, [BatchPlan([0])], child.pipe, workers=False))
    with eval_mode(child):
        flops = count_flops(child, batch)
        reference = TorchReference(task.model.cpu(), model_call(task.model, batch))
        job = ExportJob(reference, ProofSplit(lambda _: [reference.sample]), name)
        if decoder := child.decoder():
            attach_decoder(job, decoder, reference.sample, preprocess)
            job.image = preprocess.spec if preprocess else {}
        rungs = add_rungs(target, job, folder)
    about = Rung(name=" ".join(map(opts_value, model_keys.values())) or "as configured", flops=flops)
    about["settings"] = dict(model_keys)
    keys = {**model_keys, **({} if target == NCNN else {"DEPLOY.TARGETS": f"[{target}]"})}
    return [about | rung | {"opts": opts_words(keys | {"DEPLOY.PRECISION": rung["precision"]})} for rung in rungs]
