"""Object detection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pipeline import Key, Truth
from pipeline.decoders import Boxes

from ._image_task import ImageTask

if TYPE_CHECKING:
    from torch import Tensor

SILENT_LOGIT = -7.0  # a score just under TEST.MIN_SCORE's default


class Detection(ImageTask):
    """The model returns a map for each stride: four distances in strides, then a logit for each class."""

    best_metric = "AP"
    default_model = "detection", "detector", "Detector"
    data_defaults: ClassVar = {"INPUT_SIZE": [320, 320], "RESIZE": "letterbox"}

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        return {
            "SIZE": Key("small", "The built-in detector's size.", choices=("small", "large")),
            "BACKBONE": Key("", "A timm model to use as the backbone. '': the built-in one."),
            "NUM_CLASSES": Key(0, "Set from the classes.", low=0, inherit=False),
        }

    def loss(self, data: Any, output: Any) -> None:
        from ._detection_loss import detection_loss  # scoring needs no torch

        targets = data[1].to(self.device, non_blocking=True)
        for name, value in detection_loss(output, targets, data[0].shape[2]).items():
            self.add_loss(name, value)

    def decoder(self) -> Boxes:
        test, predict = self.pipe_cfg.TEST, self.pipe_cfg.PREDICT
        files = {"yolo_labels": predict.YOLO_LABELS, "formats": test.FORMATS}
        return Boxes(self.classes, predict.SCORE_THRESHOLD, test.NMS_IOU, test.MAX_DETECTIONS, **files)

    def truths(self, data: Any) -> list[Truth]:
        objects = [targets[targets[:, 0] >= 0].numpy() for targets in data[1]]
        size = data[0].shape[2], data[0].shape[3]
        return [Truth("", [self.classes[int(n)] for n in rows[:, 0]], rows[:, 1:5], size) for rows in objects]

    def fresh_rows(self, key: str, initial: Tensor) -> Tensor:
        # An added class starts silent, so that it crowds out none of the old classes' boxes.
        initial[-len(self.classes) :] = SILENT_LOGIT if key.endswith("bias") else 0.0
        return initial
