"""DATA.CLASS_MAP while predicting: for a while, the model has the mapped classes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from pipeline.errors import UsageError, suggest
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.tasks.decoder import unbatch_outputs
from pipeline.tasks.user_decoder import get_decoder
from pipeline.tensors import map_tensors

ClassGroups = dict[str, list[int]]  # each new class, with the indices of the model's classes that it takes in


def group_classes(run: Run) -> ClassGroups:
    """Return the mapped classes, or nothing if the model's stay, as they do under the map that it was trained with."""
    class_map, classes = run.pipe.DATA.CLASS_MAP, run.pipe.DATA.CLASSES
    trained_with = run.stored.config["PIPELINE"]["DATA"].get("CLASS_MAP") if run.stored else None
    if not run.task.has_classes or not class_map or class_map == trained_with:
        return {}
    for name in class_map.keys() - {*classes, "*"}:
        log.warning(f"DATA.CLASS_MAP: the model has no class {name}{suggest(name, classes)}")
    groups: ClassGroups = {}
    for index, name in enumerate(classes):
        if (mapped := _map_class(name, class_map)) is not None:
            groups.setdefault(mapped, []).append(index)
    if not groups:
        raise UsageError("DATA.CLASS_MAP drops every class of the model")
    if list(groups) == list(classes):
        return {}
    if getattr(get_decoder(run.task), "merge_classes", None) is None:
        log.warning("DATA.CLASS_MAP is not applied to the answers, since this task's decoder has no merge_classes")
        return {}
    return groups


def _map_class(name: str, class_map: Mapping[str, str | None]) -> str | None:
    """Return a class's new name, or None if it is dropped. `*` doesn't cover a class that the map leads to."""
    default = name if name in class_map.values() else class_map.get("*", name)
    return class_map.get(name, default)


@contextmanager
def merging_classes(run: Run, groups: ClassGroups) -> Iterator[None]:
    """Merge the model's outputs before they are decoded, so that NMS, tiles and drafts know only the new classes."""
    if not groups:
        yield
        return
    decoder: Any = get_decoder(run.task)

    def merge(_model: object, _inputs: object, output: Any) -> Any:
        (outputs,) = unbatch_outputs(output)
        merged = iter(decoder.merge_classes(outputs, list(groups.values())))
        return map_tensors(lambda _: torch.from_numpy(next(merged))[None], output)

    model_classes = run.pipe.DATA.CLASSES
    run.pipe.DATA.CLASSES = list(groups)
    try:
        with run.task.model.register_forward_hook(merge):
            yield
    finally:
        run.pipe.DATA.CLASSES = model_classes
