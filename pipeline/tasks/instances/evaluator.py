"""Reading result files of instance masks."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np

from pipeline.errors import UsageError
from pipeline.tasks.boxes.evaluator import BoxEvaluator
from pipeline.tasks.instances.decoder import Outlines
from pipeline.tasks.result_files import Further, read_results
from pipeline.types import Answer, Survey, Truth


class InstanceEvaluator(BoxEvaluator[Outlines]):
    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        further = Further("masks", _checked_mask)
        answers = read_results(source, truths, self.decoder.classes, survey.category_ids, "instances", further=further)
        for truth, answer in zip(truths, answers, strict=True):
            if any(tuple(mask["size"]) != truth.size for mask in answer["masks"]):
                raise UsageError(f"{source} has a mask for {truth.file} that is not of its size, {list(truth.size)}")
            around = np.reshape([hotcoco.mask.toBbox(mask) for mask in answer["masks"]], (-1, 2, 2)).cumsum(1)
            stated = np.reshape(answer["boxes"], (-1, 4))
            yield answer | {"boxes": np.where(stated.any(1, keepdims=True), stated, around.reshape(-1, 4))}


def _checked_mask(written: Any) -> Any:
    if not isinstance(written, dict):
        raise ValueError("a mask must be run lengths, with `size` and `counts`")
    height, width = map(int, written["size"])
    mask: Any = {"size": [height, width], "counts": written["counts"]}
    if not isinstance(mask["counts"], str):
        mask = hotcoco.mask.frPyObjects(mask, height, width)
    hotcoco.mask.area(mask)  # raises ValueError for text that is not run lengths
    return mask
