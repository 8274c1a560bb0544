"""The config that a mode runs with, from what was written, the data's survey and a checkpoint."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import TYPE_CHECKING, Any, Literal

from easydict import EasyDict

from pipeline.config.check import ConfigChecker, Schema, flatten_keys
from pipeline.config.load import PRETRAINED, WrittenConfig, dotted_key_layer, flat_values
from pipeline.config.nodes import from_value
from pipeline.config.retired import unchosen_keys
from pipeline.config.schema import PREDICT, PREPROCESSING_KEYS
from pipeline.errors import DataError, OtherTaskError, Problem, UsageError, suggest
from pipeline.types import Survey

if TYPE_CHECKING:
    from pipeline.base import Pipeline

CLASSES, CLASS_MAP = "PIPELINE.DATA.CLASSES", "PIPELINE.DATA.CLASS_MAP"
THRESHOLD, FIT_THRESHOLD_KEY = "PIPELINE.PREDICT.SCORE_THRESHOLD", "PIPELINE.PREDICT.FIT_THRESHOLD"
INPUT_SIZE, MAX_DETECTIONS = "PIPELINE.DATA.INPUT_SIZE", "PIPELINE.TEST.MAX_DETECTIONS"
PREPROCESSING = [f"PIPELINE.DATA.{key}" for key in PREPROCESSING_KEYS]
MODEL_NAMES = [f"PIPELINE.MODEL.{key}" for key in ("TASK", "SCRIPT", "NAME")]
READER = [f"PIPELINE.DATA.{key}" for key in ("ROOT", "SCRIPT", "LOADER")]
FOLDER_KEYS = [f"PIPELINE.DATA.{key}" for key in ("GOOD", "DEFECTS", "COLUMNS", "GROUP")]  # how to read one dataset
START_KEYS = [PRETRAINED, "PIPELINE.TRAIN.FINE_TUNE", "PIPELINE.TRAIN.FINE_TUNE_MODEL"]
SPLITTING = ["PIPELINE.SEED", "PIPELINE.DATA.VAL_FRACTION"]  # what a made split depends on
LOWER_IS_BETTER = re.compile(
    r"(?i)(loss|(?<![a-z])(err|error|r?mse|mae|dist|distance))(?![a-z])[^/]*$"
)  # but not a class's name


@dataclass(frozen=True)
class StoredConfig:
    """What a checkpoint says of its model, and what it is wanted for."""

    use: Literal["evaluate", "resume", "fine_tune", "outside"]  # the last: what little an outside file tells
    config: Mapping[str, Any]
    labels: list[str]  # every label that its training data had, learnt or not
    is_rebuilt: bool = False  # from an ONNX file, whose network no config file can have been written for

    @property
    def classes(self) -> list[str]:
        return self.config["PIPELINE"]["DATA"]["CLASSES"]


def resolve_config(
    written: WrittenConfig, survey: Survey | None, stored: StoredConfig | None, task: Pipeline
) -> EasyDict:
    """Return the config as written, completed by the checkpoint, the data and the task's `complete_config`."""
    cfg = copy.deepcopy(written.cfg)
    _use_default_model(cfg.PIPELINE.MODEL, task.default_model)
    inherited = _inherited_keys(written, stored, task) if stored and _is_same_task(cfg, stored, task) else {}
    overlay(cfg, inherited, written.schema)
    if task.has_classes:
        cfg.PIPELINE.DATA.CLASSES = _resolve_classes(written, survey, stored)
    # A resumed run's PRETRAINED counts as the user's, so that the task's own default doesn't replace it.
    set_by_user, fixed_by_checkpoint = written.given - inherited.keys(), inherited.keys() & {PRETRAINED}
    given = (set_by_user | fixed_by_checkpoint) - (unchosen_keys(written.cfg.PIPELINE) - written.flagged)
    if written.offers_weights and PRETRAINED not in given and not task.has_classes:
        cfg.PIPELINE.TRAIN.PRETRAINED = False
    if _threshold_is_set(written):
        cfg.PIPELINE.PREDICT.FIT_THRESHOLD = ""
    if INPUT_SIZE in written.given or INPUT_SIZE in inherited or not task.can_fit_input_size:
        cfg.PIPELINE.DATA.FIT_INPUT_SIZE = False
    train = cfg.PIPELINE.TRAIN
    if "PIPELINE.TRAIN.BEST_MODE" not in given and LOWER_IS_BETTER.search(train.BEST_METRIC or task.best_metric):
        train.BEST_MODE = "min"
    task.complete_config(cfg, survey, given)
    return cfg


def _threshold_is_set(written: WrittenConfig) -> bool:
    """Return whether the user has chosen the score threshold, so that none is to be fitted."""
    if {THRESHOLD, FIT_THRESHOLD_KEY} & written.flagged:
        return THRESHOLD in written.flagged
    # A config that a run wrote has every key, so there the default beside a FIT_THRESHOLD is no one's choice.
    is_default = PREDICT["SCORE_THRESHOLD"].default == written.cfg.PIPELINE.PREDICT.SCORE_THRESHOLD
    return THRESHOLD in written.given and not (is_default and FIT_THRESHOLD_KEY in written.given)


def refuse_classes(lacking: list[str], classes: list[str]) -> None:
    """Raise UsageError if any classes are `lacking` from a checkpoint that has those `classes`."""
    if lacking:
        raise UsageError(
            f"the checkpoint has no class {', '.join(lacking)}"
            f"{suggest(lacking[0], classes) or '.'} Its classes are {', '.join(classes)}. "
            "To add classes, fine-tune: edgepipe train --weights FILE --output NEW_DIR. "
            "For one that it knows by another name, set PIPELINE.DATA.CLASS_MAP, which in a test renames only labels"
        )


def set_key(cfg: EasyDict, key: str, value: object) -> None:
    """Set a key by its dotted name."""
    *sections, name = key.split(".")
    reduce(getitem, sections, cfg)[name] = value


def _use_default_model(names: EasyDict, default: tuple[str, str, str] | None) -> None:
    if default and not names.SCRIPT:
        names.TASK, names.SCRIPT, names.NAME = default
    elif default and names.TASK == "detection":  # that key's own default
        names.TASK = default[0]


def _is_same_task(cfg: EasyDict, stored: StoredConfig, task: Pipeline) -> bool:
    if stored.use == "outside":
        return True
    stored_task = stored.config["PIPELINE"]["MODEL"]["TASK"]
    if stored_task != cfg.PIPELINE.MODEL.TASK and task.has_classes and stored.use != "fine_tune":
        raise OtherTaskError(stored_task)
    return stored_task == cfg.PIPELINE.MODEL.TASK


def _inherited_keys(written: WrittenConfig, stored: StoredConfig, task: Pipeline) -> dict[str, object]:
    """Return the keys that the checkpoint's weights depend on, but for those that the user overrules."""
    if stored.use == "outside":
        stated = {key: value for key, value in flatten_keys(stored.config) if key != CLASSES}
        return {key: value for key, value in stated.items() if key in READER or key not in written.given}
    # Whichever file a trained model is tested with, it is the checkpoint that knows its classes' model.
    adopts = stored.use == "evaluate" and task.has_classes
    model = flatten_keys(written.schema["MODEL"], "MODEL.")
    keys = [*PREPROCESSING, *MODEL_NAMES, *(name for name, key in model if key.inherit or stored.use != "fine_tune")]
    if adopts:
        keys += SPLITTING
    if stored.use != "fine_tune":
        keys += [key for key in (CLASS_MAP, MAX_DETECTIONS) if key not in written.given]
        if stored.config["PIPELINE"]["DATA"].get("ROOT") == written.cfg.PIPELINE.DATA.ROOT:
            keys += [key for key in FOLDER_KEYS if key not in written.given]
    overruled = written.flagged if adopts or stored.is_rebuilt else written.given
    if stored.use == "resume":  # how a run began can't change
        keys += START_KEYS
        overruled = overruled - set(START_KEYS)
    values = dict(flatten_keys(stored.config))
    return {key: values[key] for key in keys if key in values and key not in overruled}


def overlay(cfg: EasyDict, values: Mapping[str, object], schema: Schema) -> None:
    """Set those keys through the checker, which gives a stored list back its declared type."""
    problems: list[Problem] = []
    now, checker = flat_values(cfg), ConfigChecker(schema, problems)
    for key, value in values.items():
        if value != now.get(key):
            checker.merge(cfg, dotted_key_layer(key, from_value(value, "the checkpoint")), schema)
    if problems:
        raise DataError(problems)


def _resolve_classes(written: WrittenConfig, survey: Survey | None, stored: StoredConfig | None) -> list[str]:
    asked = list(written.cfg.PIPELINE.DATA.CLASSES)
    if stored is None or stored.use == "fine_tune":
        return asked or (list(survey.classes) if survey else [])
    if stored.use == "outside":
        return asked or stored.classes or (list(survey.classes) if survey else [])
    refuse_classes([name for name in asked if name not in stored.classes], stored.classes)
    return asked if asked and stored.use == "evaluate" and CLASSES in written.flagged else list(stored.classes)


class LiveConfig:
    """The config that a task and its datasets hold, which is changed in place, and which a user's script may edit."""

    def __init__(self, written: WrittenConfig) -> None:
        self.written, self.cfg = written, copy.deepcopy(written.cfg)
        self.last_resolved = flat_values(self.cfg)

    def update(self, resolved: EasyDict) -> None:
        """Take the values of a config that was resolved anew."""
        present, self.last_resolved = flat_values(self.cfg), flat_values(resolved)
        for key, value in flatten_keys(resolved):
            if self.last_resolved[key] != present.get(key):
                set_key(self.cfg, key, value)

    def differs(self, earlier: Mapping[str, object], prefixes: tuple[str, ...]) -> bool:
        """Return whether a key with one of those prefixes was last resolved otherwise than in `earlier`."""
        return any(earlier.get(key) != value for key, value in self.last_resolved.items() if key.startswith(prefixes))

    def keep_edits(self) -> None:
        """Count what a script or a notebook has assigned since the last resolving as set by a flag."""
        present = flat_values(self.cfg)
        for key, value in flatten_keys(self.cfg):
            if key not in self.last_resolved or present[key] != self.last_resolved[key]:
                set_key(self.written.cfg, key, value)
                self.written.given.add(key)
                self.written.flagged.add(key)
