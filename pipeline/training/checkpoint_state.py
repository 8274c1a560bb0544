"""What every checkpoint holds, however its model was trained."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from pipeline.config.load import to_plain
from pipeline.data.protocol import get_survey
from pipeline.engine.sampler import Position
from pipeline.run.run import Run
from pipeline.training.record import TrainingRecord

if TYPE_CHECKING:
    from pipeline.base import Pipeline


def checkpoint_state(run: Run, task: Pipeline, position: Position, record: TrainingRecord) -> dict[str, Any]:
    return {
        **asdict(position),
        "task": task.state_dict(),
        "labels": list(dict.fromkeys(run.labels)),
        "model": task.model.state_dict(),
        "models": {name: further.model.state_dict() for name, further in run.models.further.items()},
        "record": asdict(record),
        "config": to_plain(run.cfg),
        "input_shape": run.models.input_shape,
        "data": get_survey(run.splits.train).fingerprint,
    }
