"""What the core calls to have a bundle made: the proof, put together with a target."""

from pathlib import Path
from typing import Any

from pipeline.proof import Job

from ._proof import ladder
from ._proof.build import Build
from ._proof.stage import DECODER, INFER, SELF_TEST, VECTORS
from ._targets import TARGETS


def file_names(target: str, converter: str, model: str, precision: str, own_decoder: bool) -> list[str]:
    """All that a bundle will hold. Refuses a converter that isn't there."""
    names = [f"{model}.json", INFER, SELF_TEST, VECTORS, *TARGETS[target](converter).file_names(model, precision)]
    return [*names, DECODER] if own_decoder else names


def start_build(target: str, job: Job, scratch: Path) -> Build:
    return Build(job, TARGETS[target](job.onnx2ncnn), scratch)


def add_rungs(target: str, job: Job, folder: Path) -> list[dict[str, Any]]:
    return ladder.add_rungs(job, TARGETS[target](job.onnx2ncnn), folder)


def time_rungs(rungs: list[dict[str, Any]], folder: Path) -> list[dict[str, Any]]:
    return ladder.time_rungs(rungs, folder)
