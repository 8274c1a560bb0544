"""The model that drafts labels. It is loaded, and asked, only for what no earlier run has stored."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple, cast

import numpy as np

from pipeline.config.load import flat_values
from pipeline.config.schema import PREPROCESSING_KEYS, TEST
from pipeline.engine.class_map import map_class
from pipeline.engine.model import Model
from pipeline.errors import UsageError, suggest
from pipeline.log import log
from pipeline.modes.label.cache import AnswerCache, identify_model
from pipeline.modes.label.raw_answers import NewNames, select_by_score, select_by_softmax
from pipeline.modes.predict.task_model import TaskModel
from pipeline.results.checkpoint import resolve_weights
from pipeline.run.run import Run
from pipeline.tasks.registry import TASKS
from pipeline.types import Answer

# The settings that change a teacher's raw answers.
TEACHER_KEYS = (
    *(f"PIPELINE.DATA.{key}" for key in (*PREPROCESSING_KEYS, "CLASSES")),
    *(f"PIPELINE.TEST.{key}" for key in ("NMS_IOU", "MAX_DETECTIONS", "TEST_EPOCH")),
)
CLASS_MAP, THRESHOLD = "PIPELINE.DATA.CLASS_MAP", "PIPELINE.PREDICT.SCORE_THRESHOLD"
RAW_SCORE = 0.01  # the least in a raw answer, unless a threshold is lower still
WEAKER_SHARE = 0.5  # of the threshold, from which a find is counted as a near miss


class Findings(NamedTuple):
    """What the teacher makes of one photo."""

    draft: Answer
    found: Answer  # under its own classes
    with_weaker: Answer  # likewise, at lower thresholds


class Teacher:
    def __init__(self, run: Run, name: str | Path, load: Callable[..., Model], cuda: bool, cache: AnswerCache) -> None:
        given = {key: value for key, value in flat_values(run.written.cfg).items() if key in run.written.given}
        weights, self._cache = resolve_weights(name), cache
        self._opts = {key: value for key, value in given.items() if key in TEACHER_KEYS}
        self._load = lambda opts: load(name, opts=opts or None, cuda=cuda and weights is not None)
        self._key = [identify_model(name, Path(weights or name).expanduser()), self._opts]
        self._class_map = cast(Mapping[str, str | None], given.get(CLASS_MAP, {}))

        about = cache.get(self._key, b"", self._describe)
        spec = TASKS.get(about["task"])
        if not (spec and spec.to_shapes):
            raise UsageError(f"{name} gives answers that no label format holds")
        self.spec, self.to_shapes, self.points = spec, spec.to_shapes, about["points"]
        self._nms_iou, self.thresholds = about["nms_iou"], cast(dict[str, float], about["thresholds"])
        if run.options.threshold is not None and not self.thresholds:
            raise UsageError(f"--threshold does nothing for the task {spec.name}: {spec.instead_of_threshold}")
        if THRESHOLD in given:
            self.thresholds = dict.fromkeys(self.thresholds, cast(float, given[THRESHOLD]))
        self.new_names = self._map_classes(about["classes"])
        self.classes = [name for name in dict.fromkeys(self.new_names.values()) if name]

    @cached_property
    def _model(self) -> Model:
        return self._load(self._opts)

    @cached_property
    def _mapped_model(self) -> Model:
        return self._load(self._opts | {CLASS_MAP: self._class_map}) if self._class_map else self._model

    def _describe(self) -> dict[str, object]:
        about = {name: getattr(self._model, name) for name in ("task", "classes", "points", "thresholds")}
        return about | {"nms_iou": getattr(self._model, "nms_iou", TEST["NMS_IOU"].default)}

    def _map_classes(self, classes: list[str]) -> NewNames:
        for name in self._class_map.keys() - {*classes, "*"}:
            hint = suggest(name, classes)
            log.warning(f"--classes: the teacher has no class {name}, so that entry changes no answer{hint}")
        new_names = {name: map_class(self._class_map, name) for name in classes}
        if not any(new_names.values()):
            raise UsageError(f"--classes drops every class of the teacher: {shorten(', '.join(classes), 300)}")
        return new_names

    def ask(self, pixels: np.ndarray, content: bytes) -> Findings:
        """Return the findings for a photo, whose file holds `content`."""
        if self.spec.kinds[0].image_fields:  # a mask has no scores to merge by, and is quick to make again
            answer = cast(Answer, self._mapped_model(pixels))
            return Findings(answer, answer, answer)
        floor = min([RAW_SCORE, *self.thresholds.values()])
        raw = self._cache.get([self._key, floor], content, lambda: self._ask_model(pixels, floor))
        own_names = {name: name for name in self.new_names}
        return Findings(
            self._select(raw, self.new_names, 1),
            self._select(raw, own_names, 1),
            self._select(raw, own_names, WEAKER_SHARE),
        )

    def _ask_model(self, pixels: np.ndarray, floor: float) -> Mapping[str, Any]:
        model = self._model
        if isinstance(model, TaskModel):
            return model.raw_answer(pixels, floor)
        return model(pixels, threshold=floor if model.thresholds else None)

    def _select(self, raw: Any, names: NewNames, share: float) -> Answer:
        thresholds = {name: share * threshold for name, threshold in self.thresholds.items()}
        if raw.get("is_softmax") or not thresholds:
            return select_by_softmax(raw, names, max(thresholds.values(), default=0))
        return select_by_score(raw, names, thresholds, self._nms_iou)
