"""DATA.CLASS_MAP on a trained model. It becomes the network's last layer, so every decoder and bundle follows it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from textwrap import shorten
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.class_axes import ClassMerge
from pipeline.engine.evaluate import eval_mode
from pipeline.engine.loading import run_model
from pipeline.errors import UsageError, suggest
from pipeline.exporting.onnx_reference import OnnxModule
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.tasks.metrics import thresholds_by_class
from pipeline.tensors import flatten_tensors, unflatten_tensors
from pipeline.types import Metrics

ClassMap = Mapping[str, str | None]
MergingHook = Callable[[object, object, Any], Any]  # a forward hook: from a model, its inputs and its output


def map_class(class_map: ClassMap, name: str) -> str | None:
    """Return the new name of a model's class, or None if it is dropped. `*` doesn't cover one that the map leads to."""
    default = name if name in class_map.values() else class_map.get("*", name)
    return class_map.get(name, default)


class ClassMapping:
    """A loaded model's classes under DATA.CLASS_MAP. The map that it was trained with changes nothing."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.class_map: ClassMap = run.pipe.DATA.CLASS_MAP
        self.trained_with: ClassMap = (run.stored and run.stored.config["PIPELINE"]["DATA"].get("CLASS_MAP")) or {}
        self.groups = self._group_classes()  # each new class with the model's that it takes in; empty if all stay
        self.hook: MergingHook | None = None  # unless only the names change, or the graph itself merges
        self.keeps_thresholds = False  # even of merged classes
        if self.groups:
            self._plan_merges()
            log.info(self.describe())

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let the model, its thresholds and its data have the new classes for a while."""
        run = self.run
        if not self.groups:
            yield
            return
        fitted, run.models.validation = run.models.validation, self._thresholds
        try:
            with ExitStack() as stack:
                stack.enter_context(run.renamed_classes(list(self.groups), self._labels_map))
                if self.hook:
                    stack.enter_context(run.task.model.register_forward_hook(self.hook))
                yield
        finally:
            run.models.validation = fitted

    def describe(self) -> str:
        """Return a sentence on the new classes."""
        classes = self.run.pipe.DATA.CLASSES
        parts = {name: [classes[index] for index in group] for name, group in self.groups.items()}
        listed = [name if old == [name] else f"{name} ({shorten(' + '.join(old), 100)})" for name, old in parts.items()]
        num_dropped = len(classes) - sum(map(len, parts.values()))
        dropped = f", and drops {num_dropped} of the model's" if num_dropped else ""
        return f"DATA.CLASS_MAP gives the classes {shorten(', '.join(listed), 500)}{dropped}."

    def _group_classes(self) -> dict[str, list[int]]:
        classes = self.run.pipe.DATA.CLASSES
        if not self.run.task.has_classes or self.class_map in ({}, self.trained_with):
            return {}
        for name in self.class_map:
            if name not in (*classes, "*"):
                self._check_other_name(name)
        groups: dict[str, list[int]] = {}
        for index, name in enumerate(classes):
            if (new := map_class(self.class_map, name)) is not None:
                groups.setdefault(new, []).append(index)
        if not groups:
            raise UsageError(f"DATA.CLASS_MAP drops every class of the model: {shorten(', '.join(classes), 300)}")
        return {} if list(groups) == list(classes) else groups

    def _check_other_name(self, name: str) -> None:
        """Look at a name that is no class of the model's. It may be a label of the data."""
        learnt_as = self.trained_with.get(name)
        if learnt_as is None:
            hint = suggest(name, self.run.pipe.DATA.CLASSES)
            log.warning(f"DATA.CLASS_MAP: the model has no class {name}, so that entry changes no answer{hint}")
        elif map_class(self.class_map, learnt_as) != self.class_map[name]:
            raise UsageError(f"DATA.CLASS_MAP: the model has learnt {name} as {learnt_as}, so map it by that name")

    def _plan_merges(self) -> None:
        run, model = self.run, self.run.task.model
        with eval_mode(run):
            output = run_model(model, (run.preprocess()(np.zeros((8, 8, 3), np.uint8))[None], None), run.task.device)
        decoder = run.decoder()
        axes = decoder.class_axes([tensor.shape[1:] for tensor in flatten_tensors(output)]) if decoder else {}
        if not axes:
            raise UsageError(
                "DATA.CLASS_MAP can't change this model's answers, since it has no output for each class that "
                "edgepipe knows of. Leave the map out, or train with it"
            )
        groups = list(self.groups.values())
        self.keeps_thresholds = all(axis.cutoffs for axis in axes.values())
        if groups == [[index] for index in range(len(run.pipe.DATA.CLASSES))]:  # only the names change
            return
        merges = {number: ClassMerge.plan(axis, groups) for number, axis in axes.items()}
        if isinstance(model, OnnxModule):  # its bundle is made from the graph, which each mode loads anew
            model.onnx_model.merge_classes(merges)
        else:
            self.hook = _merging_hook(merges)

    @cached_property
    def _thresholds(self) -> Metrics:
        """The validation metrics, with each new class's threshold where it has one of its own."""
        fitted, classes = self.run.models.validation, self.run.pipe.DATA.CLASSES
        metrics = {name: value for name, value in fitted.items() if "/" not in name}
        if not any(name.endswith("/score_threshold") for name in fitted):
            return metrics
        thresholds = list(thresholds_by_class(fitted, classes, self.run.pipe.PREDICT.SCORE_THRESHOLD).values())
        for name, group in self.groups.items():
            if self.keeps_thresholds or len(group) == 1:
                metrics[f"{name}/score_threshold"] = max(thresholds[index] for index in group)
        return metrics

    @cached_property
    def _labels_map(self) -> ClassMap:
        """The map for the data, whose labels may still need the one that the model was trained with."""
        trained = {old: new and map_class(self.class_map, new) for old, new in self.trained_with.items()}
        classes = {name: map_class(self.class_map, name) for name in self.run.pipe.DATA.CLASSES}
        return {**(classes if "*" in trained | dict(self.class_map) else {}), **trained, **self.class_map}


def _merging_hook(merges: Mapping[int, ClassMerge]) -> MergingHook:
    # Made beforehand, since LiteRT's converter fails on a constant that a forward pass makes.
    offsets = {number: torch.tensor(merge.offsets) for number, merge in merges.items()}

    def merge_outputs(_model: object, _inputs: object, output: Any) -> Any:
        tensors = flatten_tensors(output)
        for number, merge in merges.items():
            tensors[number] = _merge(tensors[number], merge, offsets[number])
        return unflatten_tensors(output, tensors)

    return merge_outputs


def _merge(tensor: Tensor, merge: ClassMerge, offsets: Tensor) -> Tensor:
    def join(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), merge.axis) if len(parts) > 1 else parts[0]

    if merge.offsets:
        tensor = tensor + offsets.to(tensor.device).reshape(-1, *[1] * (tensor.ndim - merge.axis - 1))
    parts = []
    for spans, is_reduced in merge.pieces:
        part = join([tensor.narrow(merge.axis, start, end - start) for start, end in spans])
        if is_reduced:
            best = part.amax(merge.axis, keepdim=True)
            part = best + (part - best).exp().sum(merge.axis, keepdim=True).log() if merge.is_softmax else best
        parts.append(part)
    return join(parts)
