"""--mode latency: each target's time for a ladder of models, input sizes and precisions, before any training."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from pipeline.config.check import leaves
from pipeline.config.choices import NCNN
from pipeline.config.load import plain
from pipeline.config.resolve import assign
from pipeline.data.protocol import offers
from pipeline.data.source import Source
from pipeline.engine.evaluate import evaluating
from pipeline.engine.loading import load
from pipeline.engine.plan import BatchPlan
from pipeline.engine.weights import build
from pipeline.errors import UsageError
from pipeline.exporting import bundles
from pipeline.exporting.decoding import decode_with
from pipeline.exporting.proof.job import Evidence, Job
from pipeline.exporting.publish import checked_targets
from pipeline.exporting.torch_reference import TorchReference
from pipeline.log import log, progress_bar
from pipeline.modes.deploy.proof_data import model_call
from pipeline.modes.throughput import count_flops
from pipeline.results.files import as_json
from pipeline.results.names import LADDER, LATENCY, for_target
from pipeline.run.run import Run
from pipeline.runtime.latency import describe
from pipeline.runtime.tiles import tiles
from pipeline.tasks.boxes.decoder import TILE_OVERLAP
from pipeline.tasks.user_decoder import decoder_of

if TYPE_CHECKING:
    from pipeline.base import Pipeline

STAND_IN_CLASSES = 10
LOOKED_AT = 50  # photos or frames of --source


def latency(run: Run, task: Pipeline) -> dict[str, Any]:
    if run.options.budget is not None and not run.options.budget > 0:
        raise UsageError("--budget is a number of milliseconds above 0")
    targets = checked_targets(run.pipe.DEPLOY.TARGETS)
    needed = [f"{for_target(LATENCY, t)}/{name}" for t in targets for name in (LADDER, *bundles.ladder_files(t))]
    with run.logging(*needed):
        run.results.claim(*(name for target in targets for name in run.results.under(for_target(LATENCY, target))))
        shared = _classes(run, task)
        passes = _passes(run)
        ladders = {target: _time_ladder(run, task, target, shared, passes) for target in targets}
    first = ladders[targets[0]]
    return first | {"targets": ladders} if len(targets) > 1 else first


def _time_ladder(run: Run, task: Pipeline, target: str, shared: Mapping[str, Any], passes: int) -> dict[str, Any]:
    name, choices = for_target(LATENCY, target), list(task.ladder())
    rungs = []
    with run.results.staging(name) as folder, progress_bar("convert", len(choices)) as advance:
        for number, choice in enumerate(choices):
            rungs += _rungs(run, target, shared, choice, f"model{number}", folder)
            advance()
        rungs = bundles.time_rungs(target, rungs, folder)
        rungs = [rung | {"passes": passes} for rung in rungs] if passes > 1 else rungs
        result = {"runtime": target, "threads": 1, "rungs": rungs}
        (folder / LADDER).write_text(as_json(result, indent=1) + "\n")
        run.results.clear(name)
    log.info(describe(rungs, run.options.budget))
    script = bundles.ladder_files(target)[0]
    place = run.results.root / name
    log.info(f"That is one thread of this machine. On a board, run {script} in a copy of {place}")
    return result


def _classes(run: Run, task: Pipeline) -> dict[str, Any]:
    """Settle the run. Returns the keys that came from the data, or that stand in for it."""
    if task.has_classes and not (run.pipe.DATA.ROOT or run.pipe.DATA.CLASSES):
        log.info(f"With no --data, the models are timed with {STAND_IN_CLASSES} classes.")
        run.pipe.DATA.CLASSES = [f"class {number}" for number in range(STAND_IN_CLASSES)]
    run.settle(task)
    found = dict(leaves(plain(run.cfg)))
    return {key: value for key, value in found.items() if key.startswith(("PIPELINE.DATA.CLASSES", "MODEL.POINTS"))}


def _passes(run: Run) -> int:
    """How often the network runs for the photo that has the most tiles."""
    if not (tile := run.pipe.DATA.TILE):
        return 1
    if not (sizes := _photo_sizes(run)):
        unknown = "with DATA.TILE, a photo's time depends on its size; give --data, or --source with a photo"
        if run.options.budget is not None:
            raise UsageError(f"--budget: {unknown}")
        log.warning(f"these times are for one tile: {unknown}")
        return 1
    most = max(len(tiles(size, {"tile": tile, "tile_overlap": TILE_OVERLAP})) for size in sizes)
    return most + 1 if most > 1 else 1  # the whole photo has a pass too


def _photo_sizes(run: Run) -> set[tuple[int, ...]]:
    if run.options.source:
        source = Source(run.options.source, run.results.root, run.pipe.DATA.MAX_MEGAPIXELS)
        return {image.shape[:2] for _, image in islice(source, LOOKED_AT)}
    datasets = [run.splits.plain_train, run.splits.test] if run.pipe.DATA.ROOT else []
    return {data.truth(index).size for data in datasets if offers(data, "truth") for index in range(len(data))}


def _rungs(
    run: Run, target: str, shared: Mapping[str, Any], choice: Mapping[str, Any], name: str, folder: Path
) -> list[dict[str, Any]]:
    written = copy.deepcopy(run.written)
    for key, value in {**shared, **choice}.items():
        assign(written.cfg, key, value)
    child, task = run.child(written)
    child.settle(task)
    build(child, task)
    preprocess = child.preprocess() if child.pipe.DATA.INPUT_SIZE else None
    if preprocess and task.has_classes:
        batch: Any = torch.randn(1, preprocess.spec["shape"][2], *preprocess.size), None
    else:
        (batch,) = map(task.prepare_batch, load(child.splits.test, [BatchPlan([0])], child.pipe, workers=False))
    with evaluating(child):
        flops = count_flops(child, task, batch)
        reference = TorchReference(task.model.cpu(), model_call(task.model, batch))
        job = Job(reference, Evidence(lambda _: [reference.sample]), name)
        if decoder := decoder_of(task):
            decode_with(job, decoder, reference.sample, preprocess)
            job.image = preprocess.spec if preprocess else {}
        own = bundles.add_rungs(target, job, folder)
    words = {
        key: value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        for key, value in choice.items()
    }
    about = {"name": " ".join(words.values()) or "as configured", "flops": flops, "settings": dict(choice)}
    opts = [word for pair in words.items() for word in pair]
    if target != NCNN:
        opts += ["PIPELINE.DEPLOY.TARGETS", f"[{target}]"]
    return [about | rung | {"opts": [*opts, "PIPELINE.DEPLOY.PRECISION", rung["precision"]]} for rung in own]
