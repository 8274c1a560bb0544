"""Rotated boxes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pipeline.tasks.boxes.task import Detection
from pipeline.tasks.pyramid_task import PyramidTask
from pipeline.tasks.rotated.decoder import Corners
from pipeline.tasks.rotated.spec import SPEC
from pipeline.types import Truth


class RotatedBoxes(Detection):
    """The model returns a detector's maps for the upright boxes, then a map for each stride that turns them.

    A target's row goes on with the four corners.
    """

    best_metric = "rotated_AP"
    spec = SPEC
    default_model = SPEC.model_folder, "rotated", "RotatedDetector"
    capturable = True

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        return PyramidTask.load_default_model_cfg(self)  # it has only maps

    def loss(self, data: Any, output: Any) -> None:
        from pipeline.tasks.boxes.loss import detection_loss
        from pipeline.tasks.rotated.loss import turn_loss

        targets, levels = data[1].to(self.device, non_blocking=True), len(output) // 2
        losses, won = detection_loss(output[:levels], targets, data[0].shape[2])
        for name, value in (losses | turn_loss(output[levels:], targets, won)).items():
            self.add_loss(name, value)

    def decoder(self) -> Corners:
        return Corners(self.classes, **self.box_settings(), tile=self.pipe_cfg.DATA.TILE)

    def truths(self, data: Any) -> list[Truth]:
        corners = [targets[targets[:, 0] >= 0, 5:].reshape(-1, 4, 2).numpy() for targets in data[1]]
        pairs = zip(super().truths(data), corners, strict=True)
        return [replace(truth, details={"corners": own}) for truth, own in pairs]
