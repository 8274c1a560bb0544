"""The Pipeline subclass of the task `instances`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pipeline.errors import UsageError
from pipeline.tasks.boxes.task import DetectionWithBranch
from pipeline.tasks.instances.decoder import Outlines
from pipeline.tasks.instances.spec import SPEC
from pipeline.types import Truth

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.tasks.boxes.loss import Assignment


class Instances(DetectionWithBranch):
    """Instance segmentation: `--task instances`.

    The model returns a detector's maps, a map of mask coefficients for each stride, and the masks' prototypes.
    A target's row goes on with points in and around its object: x, y, and 1 inside, 0 outside or -1 to leave it out.
    """

    best_metric = "mask_AP"
    spec = SPEC
    default_model = SPEC.model_folder, "instances", "InstanceSegmenter"
    can_tile = False

    def branch_losses(
        self, maps: Sequence[Tensor], targets: Tensor, assignment: Assignment, input_size: Sequence[int]
    ) -> dict[str, Tensor]:
        from pipeline.tasks.instances.loss import mask_loss

        return {"mask": mask_loss(maps[:-1], maps[-1], targets, assignment, input_size)}

    def decoder(self) -> Outlines:
        return Outlines(self.classes, **self.decoder_settings())

    def truths(self, data: Any) -> list[Truth]:
        raise UsageError("to be tested, a dataset of instances gives a Truth as its meta, with `masks` in its details")
