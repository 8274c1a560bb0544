"""Boxes, each with a mask."""

from collections.abc import Mapping
from typing import Any

from pipeline.errors import UsageError
from pipeline.tasks.boxes.task import Detection
from pipeline.tasks.instances.decoder import Outlines
from pipeline.tasks.instances.spec import SPEC
from pipeline.tasks.pyramid_task import PyramidTask
from pipeline.types import Truth


class Instances(Detection):
    """The model returns a detector's maps, a map of weights for each stride, and the prototypes that those weigh.

    A target's row goes on with points in and around its object: x, y, and 1 inside, 0 outside or -1 to leave it out.
    """

    best_metric = "mask_AP"
    spec = SPEC
    default_model = SPEC.model_folder, "instances", "InstanceSegmenter"
    can_tile = False
    capturable = True

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        return PyramidTask.load_default_model_cfg(self)  # it has only maps

    def loss(self, data: Any, output: Any) -> None:
        from pipeline.tasks.boxes.loss import detection_loss
        from pipeline.tasks.instances.loss import mask_loss

        targets, levels = data[1].to(self.device, non_blocking=True), len(output) // 2
        losses, won = detection_loss(output[:levels], targets[..., :5], data[0].shape[2])
        losses["mask"] = mask_loss(output[levels:-1], output[-1], targets, won, data[0].shape[2:])
        for name, value in losses.items():
            self.add_loss(name, value)

    def decoder(self) -> Outlines:
        return Outlines(self.classes, **self.box_settings())

    def truths(self, data: Any) -> list[Truth]:
        raise UsageError("to be tested, a dataset of instances gives a Truth as its meta, with `masks` in its details")
