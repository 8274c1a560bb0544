"""Semantic segmentation: a class for each pixel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.tasks.masks.decoder import Masks
from pipeline.tasks.masks.spec import SPEC
from pipeline.tasks.pyramid_task import PyramidTask
from pipeline.types import Prediction, Truth


class Segmentation(PyramidTask):
    """The model returns a logit for each class, at any stride. A target is an image of class numbers, or 255."""

    best_metric = "mIoU"
    spec = SPEC
    default_model = SPEC.model_folder, "segmenter", "Segmenter"
    capturable = True

    def loss(self, data: Any, output: Any) -> None:
        from pipeline.tasks.masks.loss import segmentation_loss

        for name, value in segmentation_loss(output, data[1].to(self.device, non_blocking=True)).items():
            self.add_loss(name, value)

    def decoder(self) -> Masks:
        return Masks(self.classes)

    def truths(self, data: Any) -> list[Truth]:
        return [Truth("", [], size=tuple(mask.shape), mask=mask.numpy()) for mask in data[1]]

    def eval_answer(self, truth: Truth, answer: Mapping[str, Any]) -> None:
        """A row keeps no mask, only `confusion`: rows of true class, predicted class and count."""
        assert truth.mask is not None
        pairs = (truth.mask.astype(np.uint16) << 8 | answer["mask"]).ravel()
        counts = np.bincount(pairs)[: len(self.classes) << 8]
        found = np.flatnonzero(counts)
        self.add_eval({
            "truth": replace(truth, mask=None),
            "prediction": Prediction(truth.file, list(answer["labels"]), np.array(answer["scores"])),
            "confusion": np.column_stack([found >> 8, found & 255, counts[found]]),
        })  # fmt: skip
