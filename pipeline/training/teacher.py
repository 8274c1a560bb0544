"""DATA.TEACHER: another model, which labels the unlabelled photos in place of the one that is being trained."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from textwrap import shorten
from typing import Any, cast

import numpy as np

from pipeline.engine.class_map import map_class
from pipeline.engine.tta import TtaPredictor
from pipeline.engine.weights import load_trained_model
from pipeline.errors import OtherTaskError, UsageError
from pipeline.log import log, logging_to
from pipeline.networks.hub import find_onnx_file
from pipeline.results.checkpoint import find_best_snapshot, is_onnx
from pipeline.run.run import Run
from pipeline.tasks.spec import FuseViews
from pipeline.types import Answer


class Teacher:
    """A model of the student's task, with its own preprocessing, whose answers have the student's classes."""

    def __init__(self, student: Run, fuse: FuseViews, min_score: float) -> None:
        name, data = student.pipe.DATA.TEACHER, student.pipe.DATA
        run = _load(student, name)
        self.names = {old: map_class(data.CLASS_MAP, old) for old in run.pipe.DATA.CLASSES}
        # The student would learn that the objects of such a class are background.
        if unknown := [name for name in data.CLASSES if name not in self.names.values()]:
            raise UsageError(
                f"the teacher {name} has no class {shorten(', '.join(unknown), 200)}. Its classes are "
                f"{shorten(', '.join(self.names), 200)}. Match the names with --classes, as in boat=ship, or "
                "first fine-tune it on your labels"
            )
        if run.cfg.MODEL.get("POINTS") != student.cfg.MODEL.get("POINTS"):
            raise UsageError(f"the teacher {name} has other keypoints than the data")
        self.names = {old: new for old, new in self.names.items() if new in data.CLASSES}
        decoder = run.decoder()
        assert decoder
        self.predictor = TtaPredictor(run, decoder, fuse, min_score)
        log.info(f"The teacher is {name}.")

    def answers(self, photos: Iterable[np.ndarray]) -> Iterator[Answer]:
        for answer in self.predictor.answers(photos):
            columns: dict[str, Any] = dict(answer)
            rows = [row for row, label in enumerate(answer["labels"]) if label in self.names]
            columns["labels"] = list(map(self.names.get, answer["labels"]))
            yield cast(Answer, {field: [column[row] for row in rows] for field, column in columns.items()})


def _load(student: Run, name: str) -> Run:
    """Return a run that holds the teacher, on which none of the student's settings is forced."""
    written = replace(copy.deepcopy(student.written), given=set(), flagged=set())
    written.cfg.PIPELINE.DATA.update(CLASSES=[], CLASS_MAP={}, TILE=[])
    weights = find_onnx_file(name) if is_onnx(name) else find_best_snapshot(Path(name).expanduser()) or name
    run = student.child(written, mode="test", weights=weights)
    try:
        with logging_to(None, speak=False), run.single_process():
            load_trained_model(run)
    except OtherTaskError as error:
        raise UsageError(f"{name} can't be the teacher of this task: it is a {error.task} model") from None
    except UsageError as error:
        raise UsageError(f"{name} can't be the teacher of this task: {error}") from None
    return run
