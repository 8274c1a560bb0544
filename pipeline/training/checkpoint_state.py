"""What every checkpoint holds, however its model was trained."""

from dataclasses import asdict
from typing import Any

from pipeline.config.load import to_plain
from pipeline.data.protocol import get_survey
from pipeline.engine.sampler import Position
from pipeline.run.run import Run
from pipeline.training.record import TrainingRecord


def checkpoint_state(run: Run, position: Position, record: TrainingRecord) -> dict[str, Any]:
    return {
        **asdict(position),
        "task": run.task.state_dict(),
        "labels": list(dict.fromkeys(run.labels)),
        "model": run.task.model.state_dict(),
        "models": {name: extra.model.state_dict() for name, extra in run.models.extra.items()},
        "record": asdict(record),
        "config": to_plain(run.cfg),
        "input_shape": run.models.input_shape,
        "data": get_survey(run.splits.train).fingerprint,
    }
