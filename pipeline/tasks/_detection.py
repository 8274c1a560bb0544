"""Object detection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .._config.key import Key
from .._records import Prediction, Truth
from .._scripts import load_builtin
from ._image_task import ImageTask
from ._result_files import write_coco_results, write_kitti_results

if TYPE_CHECKING:
    from torch import Tensor

MAX_CANDIDATES = 3000  # the most boxes that go into NMS
SILENT_LOGIT = -7.0  # a score just under TEST.MIN_SCORE's default


class Detection(ImageTask):
    """The model returns a map for each stride: four distances in strides, then a logit for each class."""

    best_metric = "AP"
    _MODEL = "detection", "detector", "Detector"
    _DATA_DEFAULTS: ClassVar = {"INPUT_SIZE": [320, 320], "RESIZE": "letterbox"}

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        return {
            "SIZE": Key("small", "The built-in detector's size.", choices=("small", "large")),
            "BACKBONE": Key("", "A timm model to use as the backbone. '': the built-in one."),
            "NUM_CLASSES": Key(0, "Set from the classes.", low=0),
        }

    def loss(self, data: Any, output: Any) -> None:
        from ._detection_loss import detection_loss

        targets = data[1].to(self.device, non_blocking=True)
        for name, value in detection_loss(output, targets, data[0].shape[2]).items():
            self.add_loss(name, value)

    def _postprocess(self) -> dict[str, Any]:
        test = self.pipe_cfg.TEST
        return {
            "task": "detection",
            "classes": self.classes,
            "score_threshold": self.pipe_cfg.PREDICT.SCORE_THRESHOLD,
            "nms_iou": test.NMS_IOU,
            "max_candidates": MAX_CANDIDATES,
            "max_detections": test.MAX_DETECTIONS,
        }

    def _decode(self, outputs: list[np.ndarray], size: Sequence[int], post: dict[str, Any]) -> dict[str, Any]:
        strides = [self.pipe_cfg.DATA.INPUT_SIZE[0] / level.shape[1] for level in outputs]
        return super()._decode(outputs, size, post | {"strides": strides})

    def _row(self, truth: Truth, outputs: list[np.ndarray]) -> dict[str, Any]:
        post = self._postprocess() | {"score_threshold": self.pipe_cfg.TEST.MIN_SCORE}
        answer = self._decode(outputs, truth.size, post)
        return {"truth": truth, "prediction": Prediction.from_json({"file": truth.file, **answer})}

    def _truths(self, data: Any) -> list[Truth]:
        if len(data) > 2 and isinstance(data[2], list) and isinstance(data[2][0], Truth):
            return data[2]
        # A user's dataset may give no more than images and targets.
        objects = [targets[targets[:, 0] >= 0].numpy() for targets in data[1]]
        size = data[0].shape[2], data[0].shape[3]
        return [Truth("", [self.classes[int(n)] for n in rows[:, 0]], rows[:, 1:], size) for rows in objects]

    def _details(self, truths: list[Truth], predictions: list[Prediction]) -> dict[str, Any]:
        return load_builtin("eval._details").detection_details(truths, predictions, self.classes)

    def _class_rows(self, classes: Sequence[str], old: Sequence[str]) -> tuple[list[int], list[int]]:
        new_rows, old_rows = super()._class_rows(classes, old)
        return [0, 1, 2, 3, *(4 + row for row in new_rows)], [0, 1, 2, 3, *(4 + row for row in old_rows)]

    def _fresh_rows(self, key: str, initial: Tensor) -> Tensor:
        # An added class starts silent, so that it crowds out none of the old classes' boxes.
        return initial.fill_(SILENT_LOGIT if key.endswith("bias") else 0.0)

    def _write_results(self, folder: Path, dataset: Any) -> None:
        super()._write_results(folder, dataset)
        if "coco" in self.pipe_cfg.TEST.FORMATS:
            ids = dataset.survey.category_ids if hasattr(dataset, "survey") else {}
            write_coco_results(folder / "coco_results.json", self.eval_table(), self.classes, ids)
        if "kitti" in self.pipe_cfg.TEST.FORMATS:
            write_kitti_results(folder / "kitti_results", self.eval_table())
