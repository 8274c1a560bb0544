"""A task's trained weights as a Model, and where that model's tests and bundles go."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from pipeline.config.schema import TRAIN
from pipeline.engine.answer import AnswerFormat
from pipeline.engine.class_map import ClassMapping
from pipeline.engine.evaluate import without_tf32
from pipeline.engine.model import Model
from pipeline.engine.pixels import size_and_mtime
from pipeline.engine.provenance import identify_weights
from pipeline.errors import UsageError
from pipeline.log import logging_to
from pipeline.modes.predict import inference
from pipeline.results.checkpoint import PRETRAINED_DETECTOR, find_best_snapshot, find_run_folder, hub_model_name
from pipeline.results.folder import ResultsDir
from pipeline.results.names import DEPLOY, EVAL, EVAL_RUN, HELD_OUT, METRICS, for_target
from pipeline.results.records import WeightsId, are_same_weights
from pipeline.run.choose_config import UNLABELLED
from pipeline.run.run import Run
from pipeline.run.trained_run import holds_a_run
from pipeline.tensors import tensor_names
from pipeline.training.validation import load_with_threshold
from pipeline.types import Answer, Metrics

if TYPE_CHECKING:
    from pipeline.base import Pipeline


class TaskModel(Model):
    """The weights that a run would predict with. A test or a deployment gets a new task, and leaves this one be."""

    def __init__(self, run: Run) -> None:
        with logging_to(None, speak=False):
            self._description = load_with_threshold(run)
            self._mapping = ClassMapping(run)
        for model in run.models.all():
            model.eval()
        with self._mapping.applied():
            self._decoder = decoder = run.decoder()
            spec, _, points = AnswerFormat.of(decoder)
            classes = getattr(inference.own_decoder(decoder), "classes", run.pipe.DATA.CLASSES)
            super().__init__(AnswerFormat(spec, classes, points), inference.class_thresholds(decoder))
        self._run, self._weights = run, _find_weights(run)
        self._stamp = size_and_mtime(Path(self._weights))
        self._name = str(_shortest(self._weights)) if self._weights != PRETRAINED_DETECTOR else "pretrained"
        self._max_megapixels, self._main_metric = run.pipe.DATA.MAX_MEGAPIXELS, run.best_metric
        self._object_fields = inference.object_fields(decoder)
        self.metrics, self.nms_iou = self._read_metrics(), run.pipe.TEST.NMS_IOU

    def _predict(self, image: np.ndarray, threshold: float | None) -> Answer:
        run = self._run
        inference.require_image_input(run)
        with torch.no_grad(), without_tf32(run.task.device), self._mapping.applied():
            output = inference.forward_image(run, run.preprocess(), image)
            if self._decoder and threshold is not None:
                return inference.decode_at_threshold(run, self._decoder, image, output, float(threshold))
            answer = run.task.predict_step(image, output)
        if answer is None:
            return {"outputs": dict(zip(tensor_names(output), inference.to_arrays(output), strict=True))}
        return answer

    def raw_answer(self, image: np.ndarray, floor: float) -> Mapping[str, object]:
        """Return an answer with every guess of at least that score, from which `label` can make any other."""
        run, decoder = self._run, self._decoder
        if not decoder or self._has_own_step:
            return self._predict(image, None)
        with torch.no_grad(), without_tf32(run.task.device), self._mapping.applied():
            output = inference.forward_image(run, run.preprocess(), image)
            shares = decoder.decode_softmax(inference.to_arrays(output), run.preprocess().frame(image.shape), floor)
            if shares is None:
                return inference.decode_at_threshold(run, decoder, image, output, floor)
        return {**shares, "is_softmax": True}

    @property
    def _has_own_step(self) -> bool:
        return not type(self._run.task).predict_step.__module__.startswith("pipeline.")

    def _check_threshold(self, threshold: float | None) -> None:
        super()._check_threshold(threshold)
        if threshold is not None and self._has_own_step:
            raise UsageError(
                f"{type(self._run.task).predict_step.__qualname__} makes the answers, and takes no threshold; "
                f'load the model with opts={{"PREDICT.SCORE_THRESHOLD": {threshold}}}'
            )

    def _draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return self._decoder.draw(image, answer) if self._decoder else None

    def _test(self, data: str | Path | None, output: str | Path | None) -> Metrics:
        if not data and UNLABELLED["SCRIPT"] == self._run.pipe.DATA.SCRIPT:
            raise UsageError("this model has no labelled photos of its own; name a folder of them, as in test(DIR)")
        return self._new_task("test", data, output, {}).test()

    def _deploy(self, data: str | Path | None, output: str | Path | None, flags: Mapping[str, object]) -> Path:
        task = self._new_task("deploy", data, output, flags)
        task.deploy()
        root = Path(task.pipe_cfg.TRAIN.RESULTS_ROOT).expanduser()
        return root / for_target(DEPLOY, task.pipe_cfg.DEPLOY.TARGETS[0])

    def _new_task(
        self, mode: str, data: str | Path | None, output: str | Path | None, flags: Mapping[str, object]
    ) -> "Pipeline":
        """Return a task for that mode, with these weights, that writes over no other model's results."""
        if not self._weights:
            raise UsageError(f"this model is not from a file, so call its task's own {mode}()")
        if size_and_mtime(Path(self._weights)) != self._stamp:
            raise UsageError(f"{self._name} has changed or gone since it was loaded; load it again")
        own_run = self._find_own_run()
        folder = Path(output).expanduser() if output else _shortest(own_run or self._spare_folder())
        is_own_run = own_run is not None and Path(folder).resolve() == own_run.resolve()
        if holds_a_run(Path(folder)) and not is_own_run:
            raise UsageError(f"{folder} holds the run of another model; choose another output")
        options, weights = self._run.options, None if is_own_run else _shortest(self._weights)
        return type(self._run.task).from_config(
            None, options.opts, mode=mode, data=data, weights=weights, output=folder, cuda=options.cuda, **flags
        )

    @cached_property
    def _identity(self) -> WeightsId:
        return identify_weights(self._run, self._description)

    def _find_own_run(self) -> Path | None:
        """Return the run whose report and bundles are about these weights. A fold's are about its held-out part."""
        folder = find_run_folder(self._weights)
        if not folder or (folder / HELD_OUT).exists() or self._run.pipe.TEST.TEST_EPOCH >= 0:
            return None
        return folder if find_best_snapshot(folder) == self._weights else None

    def _spare_folder(self) -> Path:
        """Return a folder in results/ that is named for these weights, and so for no others."""
        stem = "pretrained" if self._weights == PRETRAINED_DETECTOR else Path(self._weights).stem
        name = re.sub(r"[^\w.-]", "_", stem)
        return Path(TRAIN["RESULTS_ROOT"].default, f"{name}_{self._identity['weights_digest'][:8]}")

    def _read_metrics(self) -> Metrics:
        """Return the metrics in the weights' results folder, if its latest test was of them."""
        if folder := find_run_folder(self._weights):
            results = ResultsDir(folder)
            with suppress(OSError, ValueError):
                tested = results.read_json(f"{EVAL}/{EVAL_RUN}")
                if tested and are_same_weights(tested, self._identity):
                    stored = results.read_json(f"{EVAL}/{METRICS}")
                    return {name: math.nan if value is None else value for name, value in stored.items()}
        return {}


def _find_weights(run: Run) -> str | Path:
    """Return the hub's name of a run's weights, or their file in a form that outlasts a change of directory, or ''."""
    weights = run.options.weights
    if not weights and run.pipe.TEST.TEST_EPOCH < 0:
        weights = find_best_snapshot(run.results.root)
    if not weights or (hub_model_name(weights) and not Path(weights).expanduser().exists()):
        return str(weights or "")
    return Path(weights).expanduser().absolute()


def _shortest(path: str | Path) -> str | Path:
    """Return a path as from the working directory, if it lies there, since messages and the report show it."""
    is_below = isinstance(path, Path) and path != PRETRAINED_DETECTOR and path.is_relative_to(Path.cwd())
    return Path(path).relative_to(Path.cwd()) if is_below else path
