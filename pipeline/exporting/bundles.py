"""What the core calls to have a bundle made: the proof, put together with a target."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.exporting.proof import ladder
from pipeline.exporting.proof.build import Build
from pipeline.exporting.proof.job import Job
from pipeline.exporting.proof.stage import DECODER, SELF_TEST, VECTORS
from pipeline.exporting.targets import TARGETS


def require(target: str, converter: str) -> None:
    """Refuses a target whose converter or runtime isn't there."""
    TARGETS[target].require(converter)


def file_names(target: str, model: str, precision: str, own_decoder: bool) -> list[str]:
    """All that a bundle will hold."""
    names = [f"{model}.json", SELF_TEST, VECTORS, *TARGETS[target].file_names(model, precision)]
    return [*names, DECODER] if own_decoder else names


def targets_reading(routes: Sequence[str]) -> list[str]:
    """The targets whose converters take a model that can be exported by one of those routes."""
    return [name for name, target in TARGETS.items() if set(routes) & set(target.routes)]


def start_build(target: str, job: Job, scratch: Path) -> Build:
    return Build(job, TARGETS[target](job), scratch)


def add_rungs(target: str, job: Job, folder: Path) -> list[dict[str, Any]]:
    return ladder.add_rungs(job, TARGETS[target](job), folder)


def ladder_files(target: str) -> list[str]:
    """The script that times a ladder, and then the code that it runs."""
    return [TARGETS[target].timer.name, *TARGETS[target].runner_files]


def time_rungs(target: str, rungs: list[dict[str, Any]], folder: Path) -> list[dict[str, Any]]:
    return ladder.time_rungs(TARGETS[target], rungs, folder)
