"""The Pipeline subclass of the task `masks`."""

from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.tasks.masks.decoder import Masks
from pipeline.tasks.masks.metrics import count_pixels
from pipeline.tasks.masks.spec import SPEC
from pipeline.tasks.pyramid_task import PyramidTask
from pipeline.types import Answer, Prediction, Truth


class Segmentation(PyramidTask):
    """Semantic segmentation: `--task masks`.

    The model returns a logit for each class, at any stride. A target is an image of class indices, with 255 to ignore.
    """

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

    def eval_answer(self, truth: Truth, answer: Answer) -> None:
        """Add a row that keeps only the pixel counts, since a test set's masks would not fit in memory."""
        assert truth.mask is not None
        confusion = count_pixels(truth.mask, answer["mask"], len(self.classes))
        prediction = Prediction(truth.file, list(answer["labels"]), np.array(answer["scores"]))
        self.add_eval({"truth": replace(truth, mask=None), "prediction": prediction, "confusion": confusion})
