"""The Pipeline subclass of the task `boxes`, and the base of those that add a branch to its detector."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from easydict import EasyDict

from pipeline.config.key import Key
from pipeline.config.resolve import MAX_DETECTIONS
from pipeline.tasks.boxes.decoder import MAX_CANDIDATES, Boxes
from pipeline.tasks.boxes.heads import head_for
from pipeline.tasks.boxes.spec import DETECTION_KEYS, PYRAMID_KEYS, SPEC
from pipeline.tasks.metrics import thresholds_by_class
from pipeline.tasks.pyramid_task import PyramidTask
from pipeline.types import Survey, Truth

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.tasks.boxes.loss import Assignment

SILENT_LOGIT = -7.0  # a score just under TEST.MIN_SCORE's default
CROWD_ROOM = 1.5  # a new photo may hold more objects than the fullest labelled one


class Detection(PyramidTask):
    """Object detection: `--task boxes`.

    The model returns a map for each stride: four distances in strides, then a logit for each class. A sample's targets
    are rows of class, x1, y1, x2, y2 in the input's pixels.

    Example:
        >>> Detection.from_config("detection.yml", data="my_export").check()
    """

    best_metric = "AP"
    spec = SPEC
    default_model = SPEC.model_folder, "detector", "Detector"
    can_tile = True
    capturable = True

    def load_default_model_cfg(self) -> dict[str, Key]:
        return dict(DETECTION_KEYS)

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        super().complete_config(cfg, survey, given)
        test = cfg.PIPELINE.TEST
        if survey and survey.max_labels * CROWD_ROOM > test.MAX_DETECTIONS and MAX_DETECTIONS not in given:
            test.MAX_DETECTIONS = min(math.ceil(survey.max_labels * CROWD_ROOM / 100) * 100, MAX_CANDIDATES)
        head_for(cfg.MODEL).complete_config(cfg, given, self.mode)

    def setup(self) -> None:
        if hasattr(self.model, "select_classes"):
            self.model.select_classes(self.classes)

    def carry_over(self, weights: dict[str, Tensor], old_cfg: EasyDict | None) -> dict[str, Tensor]:
        carried = super().carry_over(weights, old_cfg)
        old_head = old_cfg and old_cfg.MODEL.get("HEAD_CLASSES")
        if old_head and hasattr(self.model, "remap_class_rows"):
            return self.model.remap_class_rows(carried, old_head)
        return carried

    def init_class_rows(self, key: str, initial: Tensor) -> Tensor:
        # An added class starts silent, so that it crowds out none of the old classes' boxes.
        initial[-len(self.classes) :] = SILENT_LOGIT if key.endswith("bias") else 0.0
        return initial

    def prepare_batch(self, data: Any) -> Any:
        return head_for(self.model_cfg).prepare_batch(data)

    def loss(self, data: Any, output: Any) -> None:
        targets = data[1].to(self.device, non_blocking=True)
        for name, value in head_for(self.model_cfg).losses(self.model, data[0], targets, output).items():
            self.add_loss(name, value)

    def decoder(self) -> Boxes:
        return head_for(self.model_cfg).decoder(self.classes, **self.decoder_settings())

    def decoder_settings(self) -> dict[str, Any]:
        """Return the arguments that the config gives any decoder of boxes."""
        test, predict = self.pipe_cfg.TEST, self.pipe_cfg.PREDICT
        fitted = self.checkpoint_metrics()
        if not predict.FIT_THRESHOLD and fitted.get("score_threshold") != predict.SCORE_THRESHOLD:
            fitted = {}  # the user's threshold replaces them all. An ONNX file's own comes as that key too
        shared = fitted.get("score_threshold", predict.SCORE_THRESHOLD)
        thresholds = thresholds_by_class(fitted, self.classes, shared)
        return {
            "score_threshold": shared,
            "class_thresholds": {name: threshold for name, threshold in thresholds.items() if threshold != shared},
            "nms_iou": test.NMS_IOU,
            "max_detections": test.MAX_DETECTIONS,
            "tile": self.pipe_cfg.DATA.TILE,
        }

    def truths(self, data: Any) -> list[Truth]:
        size = data[0].shape[2], data[0].shape[3]
        truths = []
        for targets in data[1]:
            rows = targets[targets[:, 0] >= 0].numpy()
            labels = [self.classes[int(class_id)] for class_id in rows[:, 0]]
            truths.append(Truth("", labels, rows[:, 1:5], size, self.target_details(rows[:, 5:])))
        return truths

    def target_details(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        """Return a Truth's `details`, from the columns of the targets that follow the box."""
        return {}


class DetectionWithBranch(Detection):
    """The base for a model that returns a detector's maps, then those of another branch, such as keypoints."""

    capturable = True

    def load_default_model_cfg(self) -> dict[str, Key]:
        return dict(PYRAMID_KEYS)  # its head is always maps

    def loss(self, data: Any, output: Any) -> None:
        from pipeline.tasks.boxes.loss import detection_loss

        targets = data[1].to(self.device, non_blocking=True)
        levels, input_size = len(output) // 2, data[0].shape[2:]
        losses, assignment = detection_loss(output[:levels], targets, input_size[0])
        losses |= self.branch_losses(output[levels:], targets, assignment, input_size)
        for name, value in losses.items():
            self.add_loss(name, value)

    def branch_losses(
        self, maps: Sequence[Tensor], targets: Tensor, assignment: Assignment, input_size: Sequence[int]
    ) -> dict[str, Tensor]:
        """Return the losses of the branch's maps, on the cells that were assigned to each true box."""
        raise NotImplementedError
